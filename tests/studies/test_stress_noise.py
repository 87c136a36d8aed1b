"""The lab under noise: noisy validation, sifting, and no training that is not needed."""

import numpy as np
import pytest
from scipy import stats

import rcf_jax as rcf
from rcf_jax.corruption import threat_of
from rcf_jax.studies.lab import fits

LEAN = {"epsilons": [], "seeds": 1, "k": 10, "floor": False, "retune": True, "progress": False}
LEAN |= {"threats": ["false_positives:level=0.5"]}


def run_of(done, model, level):
    runs = done.runs[(done.runs["model"] == model) & (done.runs["level"] == level)]
    return runs[runs["kind"] == "noise"].set_index("measure")["value"]


def test_validation_is_as_noisy_as_training(data):
    split = rcf.split(data, "holdout", negatives=9)
    noisy = threat_of("false_positives").apply(split.train_and_validation)
    held, added = fits.validation_among(noisy.data, split, 0), noisy.data.take(noisy.changed)
    assert held.has_pairs(split.validation).all() and held.history.has_pairs(split.train).all()
    assert len(held) + len(held.history) == len(noisy.data)
    shares = [added.has_pairs(part).mean() for part in (held, held.history)]
    assert shares[0] == pytest.approx(shares[1], abs=0.03)
    assert held.negatives is split.validation.negatives


def test_the_clean_retuned_run_is_a_refitted_comparison(data, tmp_path):
    options = {"protocol": "leave_one_out", "negatives": 20}
    found = run_of(rcf.stress(["ease"], data, tmp_path, **LEAN, **options), "ease", 0)
    split = rcf.split(data, **options)
    model = rcf.fit("ease", split.train, validation=split.validation, refit=True)
    for name in ("hr@10", "ndcg@10"):
        assert found[name] == pytest.approx(rcf.evaluate(model, split).summary[name])


@pytest.mark.parametrize("threat", ["false_positives", "shared_accounts"])
def test_a_sifting_model_is_scored_against_the_truth(threat, rarity, data, tmp_path):
    done = rcf.stress(["rarity", "popular"], data, tmp_path, **LEAN | {"threats": [threat]})
    noisy = threat_of(threat).apply(rcf.split(data, "holdout").train_and_validation)
    rows = noisy.data.to_frame().assign(true=noisy.changed)
    rows["found"] = 10 / (10 + rows.groupby("item")["user"].transform("size"))
    added, real = rows["found"][rows["true"]], rows["found"][~rows["true"]]
    levels = rows.groupby("user")[["found", "true"]].mean()
    expected = {
        "row_auc": stats.mannwhitneyu(added, real).statistic / (len(added) * len(real)),
        "level_correlation": levels["found"].corr(levels["true"]),
        "level_ratio": levels["found"].sum() / levels["true"].sum(),
    }
    assert run_of(done, "rarity", 0.5)[[*expected]].to_dict() == pytest.approx(expected, 1e-4)
    assert "row_auc" not in run_of(done, "popular", 0.5)
    page = (done.folder / "report.html").read_text()
    assert page.index("Row AUC") < page.index(f"{expected['row_auc']:.4f}")


def test_a_blends_members_are_trained_once_and_subsets_add_up(data, tmp_path, trainings):
    models = {"ease": "ease", "blend": "blend:members=ease+itemknn", "knn": "itemknn"}
    subsets = ["ease", "knn"], ["blend"], None
    counts = []
    for variants in subsets:
        apart = rcf.stress(models, data, tmp_path / "apart", variants=variants, **LEAN)
        assert set(apart.runs["model"]) == set(variants or models)
        counts.append(len(trainings))
    together = rcf.stress(models, data, tmp_path / "together", **LEAN)
    assert [*counts, len(trainings)] == [counts[0] * times for times in (1, 2, 2, 3)]
    np.testing.assert_array_equal(together.runs["value"], apart.runs["value"])
    assert "retrain" not in set(together.runs["kind"])
