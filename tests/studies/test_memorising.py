import numpy as np
import pytest

import rcf_jax as rcf
from rcf_jax.studies.memorising import losses_by_label


def test_the_last_point_is_the_fitted_models_loss_by_label(data):
    labelled, method = data.replace(label=data.rating > 2), rcf.METHODS["gmf"](dim=8, epochs=4)
    losses, rows = losses_by_label(method, labelled), labelled.to_frame()
    scores = rcf.fit(method, labelled, validation=False).predict(rows["user"], rows["item"])
    expected = rows.assign(loss=np.log1p(np.exp(-scores))).groupby("label")["loss"].mean()
    assert losses.index.tolist() == [1, 2, 3, 4]
    assert losses.loc[4].tolist() == pytest.approx([expected[True], expected[False]], rel=1e-3)
    with pytest.raises(rcf.InputError, match="labelled"):
        losses_by_label(method, data)
