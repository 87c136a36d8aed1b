import logging

import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf

ROWS = pd.DataFrame({"user": ["a", "a", "b"], "item": ["x", "y", "x"]})


@pytest.mark.parametrize("unit", [0.001, 600])
def test_rows_without_weights_join_at_the_mean_weight(unit):
    train = ROWS.assign(weight=unit * np.array([1, 0, 3]))
    later = pd.DataFrame({"user": ["b"], "item": ["y"]})
    data = rcf.load(train, validation=later, test=later, columns={"weight": "weight"})
    known = rcf.split(data).train_and_validation
    np.testing.assert_allclose(known.weighted.toarray(), [[0.5, 0], [1.5, 1]], 1e-6)


@pytest.mark.parametrize(("heaviest", "warns"), [(5, False), (1e4, True)])
def test_very_uneven_weights_get_a_warning(heaviest, warns, caplog):
    rows = pd.DataFrame({"user": range(100), "item": 1, "weight": [heaviest] * 2 + [1] * 98})
    with caplog.at_level(logging.WARNING, "rcf_jax"):
        rcf.load(rows, columns={"weight": "weight"})
    assert ("the 100 rows count as 2 of equal weight" in caplog.text) == warns
    assert len(caplog.records) == warns
