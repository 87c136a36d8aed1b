import json

import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.metrics import rating


@pytest.fixture(scope="module")
def holdout(data):
    return rcf.split(data, "holdout")


def test_holdout_is_eight_to_two_with_a_fifth_for_validation(holdout):
    assert [len(holdout.train), len(holdout.validation), len(holdout.test)] == [3200, 800, 1000]


def test_folds_partition_the_rows(data):
    by_fold = [rcf.split(data, "k_fold", folds=4, fold=fold, seed=1) for fold in range(4)]
    by_seed = [rcf.split(data, "k_fold", folds=4, seed=seed) for seed in range(4, 8)]
    tested = np.concatenate([split.test.pair_keys for split in by_fold])
    np.testing.assert_array_equal(np.sort(tested), data.pair_keys)
    np.testing.assert_array_equal(tested, np.concatenate([s.test.pair_keys for s in by_seed]))
    assert not any(split.train_and_validation.has_pairs(split.test).any() for split in by_fold)
    for protocol, options in (
        ("k_fold", {"fold": 5}),
        ("k_fold", {"folds": 1}),
        ("random", {"fold": 0}),
    ):
        with pytest.raises(rcf.InputError, match="fold"):
            rcf.split(data, protocol, **options)


def test_errors_are_over_all_rows_even_of_unknown_ids(data):
    frame = data.to_frame()[["user", "item", "rating"]]
    strange = pd.DataFrame({"user": ["1", "new"], "item": ["new", "1"], "rating": [1.0, 2.0]})
    fresh = pd.concat([frame[::5], strange])
    split = rcf.split(rcf.load(frame.drop(frame.index[::5]), test=pd.concat([fresh, frame[1:3]])))
    model = rcf.fit("mf", split.train_and_validation, validation=False)
    result, errors = (
        rcf.evaluate(model, split),
        model.predict(fresh["user"], fresh["item"]) - fresh["rating"],
    )
    assert result.summary == pytest.approx(
        {"rmse": (errors**2).mean() ** 0.5, "mae": errors.abs().mean()}, 1e-5
    )
    assert result.counts["ratings"] == 1002
    assert result.counts["ratings_already_seen"] == 2
    assert result.counts["ratings_of_unknown_ids"] >= 2
    assert "ranking" not in result.protocol
    by_user = errors.abs().groupby(fresh["user"].to_numpy()).mean()
    np.testing.assert_allclose(result.per_user["mae"], by_user[result.per_user["user"]], 1e-4, 1e-6)
    assert {"rmse", "ndcg@5"} < rcf.evaluate(model, split, 5).summary.keys()


@pytest.mark.parametrize("name", ["rmse", "mae"])
def test_the_standard_error_is_that_of_resampling_users(name):
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 40, 400)
    errors = [rng.normal(0, rng.uniform(0.5, 1.5), count) for count in counts]
    values = rating.influences(name, rating.by_user(name, np.concatenate(errors), counts), counts)
    assert values.mean() == pytest.approx(rating.overall(name, np.concatenate(errors)))
    samples = (np.concatenate([errors[u] for u in rng.integers(400, size=400)]) for _ in range(500))
    spread = np.std([rating.overall(name, sample) for sample in samples])
    assert values.std() / 20 == pytest.approx(spread, rel=0.12)


def test_compare_shows_errors_and_takes_the_lowest_as_best(data, holdout, tmp_path):
    poor = rcf.METHODS["bias"](shrinkage=1000)
    done = rcf.compare({"good": "bias", "poor": poor}, data, tmp_path, seeds=1, clean="omahony")
    rows = done.results.set_index(["variant", "metric"])
    model = rcf.fit("bias", holdout.train, validation=holdout.validation)
    for name, figure in rcf.evaluate(model, holdout).summary.items():
        assert rows.loc[("good", name), "mean"] == pytest.approx(figure)
        assert rows.loc[("good + omahony", name), "mean"] != pytest.approx(figure)
        assert rows.loc[("poor", name), "against"].startswith("good")
        assert rows.loc[("poor", name), "p_holm"] < 0.01


def test_compare_ranks_a_mixed_list(data, tmp_path):
    done = rcf.compare(["bias", "popular"], data, tmp_path, seeds=1, cutoffs=[10])
    assert done.results["metric"].tolist() == ["ndcg@10"] * 2 + ["recall@10"] * 2
    with pytest.raises(rcf.InputError, match="popular ranks items"):
        rcf.compare(["bias", "popular"], data, tmp_path, metrics=["rmse"])


def test_compare_runs_through_the_folds(data, tmp_path):
    [row, _] = rcf.compare(
        ["bias"], data, tmp_path, protocol="k_fold", folds=3
    ).results.itertuples()
    assert (row.seeds, row.protocol) == (3, "3 folds of 3, 53.3/13.3/33.3")
    with pytest.raises(rcf.InputError, match="needs ratings"):
        rcf.compare(["bias"], data.replace(rating=None), tmp_path)


def test_tune_lowers_the_error(holdout, tmp_path):
    done = rcf.tune("bias", holdout, tmp_path, trials=10)
    scores = [trial.validation for trial in done.trials]
    assert done.preset.found["validation"] == min(scores) < max(scores)
    assert done.preset.found["metric"] == "rmse"


def test_the_commands(binary, tmp_path):
    data = "--dataset=synthetic:users=300,items=160,rows=5000"
    done = binary(
        "run", "--model=mf", data, "--clean=toledo:predictor=bias", f"--workdir={tmp_path}"
    )
    record = json.loads((tmp_path / "metrics.json").read_text())
    assert record["protocol"] == "cleaned by toledo:predictor=bias; random 64/16/20"
    assert f"{record['test']['rmse']:.4f}" in done.stdout
    assert "RMSE" in (tmp_path / "report.html").read_text()
    lines = binary("recommend", f"--workdir={tmp_path}", "--users=1").stdout.splitlines()
    assert all(1 <= float(line.split(",")[3]) <= 5 for line in lines[1:11])
    assert len(lines) == 11
