import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.corruption import threat_of
from rcf_jax.studies import detecting, sifted_rows


def by_hand(frame):
    """What the `rarity` fixture makes of these rows."""
    return frame.assign(chance=10 / (10 + frame.groupby("item")["user"].transform("size")))


@pytest.mark.parametrize("given", ["model", "name", "model of fewer rows"])
def test_the_audit_gives_the_models_probabilities_and_levels(given, rarity, data, trainings):
    rows = data.take(slice(1, None)) if "fewer" in given else data
    model = "rarity" if given == "name" else rcf.fit(rarity, rows).with_history(data)
    trainings.clear()
    found, expected = rcf.audit(data, model), by_hand(data.to_frame())
    assert [len(rows) for rows in trainings] == [len(data)] * (given != "model")
    both = found.rows.merge(expected, on=["user", "item"])
    np.testing.assert_allclose(both["suspicion"], both["chance"], 1e-6)
    assert both["flagged"].any() and both["flagged"].equals(both["chance"] > 0.5)
    levels = expected.groupby("user")["chance"].mean()
    np.testing.assert_allclose(found.users["noise"], levels[found.users["user"]], 1e-6)
    top = both.iloc[0]
    assert f"a {100 * top['chance']:.0f} % chance" in top["reason"]
    assert f"expects {100 * levels[top['user']]:.0f} %" in top["reason"]


def test_rows_are_matched_by_id_and_not_by_number(rarity, data):
    expected = by_hand(data.to_frame())[1000:1200]
    part = rcf.load(
        pd.concat([expected, pd.DataFrame({"user": ["new"], "item": ["7"]})])[["user", "item"]]
    )
    found = sifted_rows.held_by(rcf.fit(rarity, data), part)
    both = part.to_frame().assign(found=found.rows).merge(expected, "left")
    np.testing.assert_allclose(both["found"], both["chance"], 1e-6)
    assert np.isnan(found.users).tolist() == [user == "new" for user in part.user_ids.tolist()]


def test_a_changed_rating_is_a_new_row_to_a_rating_method(rarity, data):
    class Rated(rarity):
        predicts_ratings = True

    data = data.replace(rating=data.rating - 1)  # zeros are stored as tiny numbers
    other = data.replace(rating=data.rating + np.float32(np.arange(len(data)) == 5))
    found = sifted_rows.held_by(rcf.fit(Rated, data), other)
    assert np.flatnonzero(np.isnan(found.rows)).tolist() == [5]


def test_rows_that_are_not_positives_are_not_judged(rarity, data, trainings):
    model = rcf.fit(rarity, data.replace(min_rating=4))
    rows = rcf.audit(data, model).rows
    assert len(trainings) == 1 and len(rows) == len(data)
    assert (rows["suspicion"] == 0).equals(rows["rating"] < 4)
    assert rows["reason"].str.startswith("Not judged").tolist() == (rows["rating"] < 4).tolist()


def test_a_planted_accounts_rows_keep_their_probabilities(rarity):
    town = rcf.generate(users=600, items=600, rows=18_000)
    rows = rcf.audit(threat_of("average", {"level": 0.04}).apply(town).data, "rarity").rows
    planted = rows[rows["planted"]]
    assert len(planted) and (planted["suspicion"] > 0).all()
    assert planted["reason"].str.endswith("looks planted.").all()


def test_the_command_takes_a_saved_model(rarity, data, binary, tmp_path):
    rcf.fit(rarity, data, power=2).save(tmp_path / "model")
    data.to_frame().to_csv(tmp_path / "rows.csv", index=False)
    plugin = (
        "import rcf_jax as rcf\nfrom tests.conftest import Rarity\nrcf.register('rarity')(Rarity)"
    )
    (tmp_path / "mine.py").write_text(plugin)
    flags = "--dataset=rows.csv", "--plugin=mine.py", "--model=model", "--rows_output=out.csv"
    assert "except that of a row" in binary("audit", *flags, cwd=tmp_path).stdout
    rows = pd.read_csv(tmp_path / "out.csv")
    counts = rows.groupby("item")["user"].transform("size")
    np.testing.assert_allclose(rows["suspicion"], 10 / (10 + counts**2), 1e-5)


def test_real_labels_are_ranked_by_each_model(rarity, data, monkeypatch, trainings):
    monkeypatch.setattr(detecting, "_DENOISED", ["cdae:latent=4:epochs=3"])
    counts = np.bincount(data.item)[data.item]
    found = detecting.on_labels(data.replace(label=counts > np.median(counts)), ["rarity"], 1)
    assert found.loc["audit with rarity", ["AUC", "precision"]].tolist() == [1, 1]
    assert len(found) == 5 and (found["AUC"] > 0.5).all()
    assert all(rows.label is None and rows.rating is None for rows in trainings)
