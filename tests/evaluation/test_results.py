import ir_measures
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import rcf_jax as rcf
from rcf_jax.kernels.scoring import BlockScorer, FactorScorer


class Fixed(rcf.Method):
    factored: bool = False

    def phases(self, data):
        return []

    def scorer(self, params):
        scores = params["scores"]
        if self.factored:
            return FactorScorer(lambda rows: scores[rows.user], np.eye(scores.shape[1], dtype="f"))
        return BlockScorer(lambda rows: scores[rows.user], scores.shape[1])


def model_of(scores, split, **settings):
    return rcf.Model(Fixed(**settings), {"scores": np.float32(scores)}, split.train, {})


@pytest.mark.parametrize("negatives", [None, 30])
@pytest.mark.parametrize("protocol", ["leave_one_out", "random", "held_out_users"])
def test_metrics_agree_with_ir_measures(data, protocol, negatives):
    split = rcf.split(data, protocol, negatives=negatives)
    scores = (
        np.random.default_rng(0).permutation(300 * 160).reshape(data.shape)
        + 9000.5 * data.seen.toarray()
    )
    result = rcf.evaluate(model_of(scores, split), split, [3, 10])

    test = split.test
    targets, seen = test.seen.toarray() > 0, test.history.seen.toarray() > 0
    competing = ~seen if negatives is None else targets | (test.negatives.seen.toarray() > 0)
    users = np.flatnonzero(targets.any(axis=1) & seen.any(axis=1))
    qrels = {str(u + 1): {str(i): 1 for i in np.flatnonzero(targets[u])} for u in users}
    run = {str(u + 1): {str(i): scores[u, i] for i in np.flatnonzero(competing[u])} for u in users}
    names = {
        "hr": "Success",
        "recall": "R",
        "precision": "P",
        "ndcg": "nDCG",
        "map": "AP",
        "mrr": "RR",
    }
    for ours, theirs in names.items():
        for k in (3, 10):
            measure = ir_measures.parse_measure(f"{theirs}@{k}")
            values = {
                each.query_id: each.value for each in ir_measures.iter_calc([measure], qrels, run)
            }
            expected = result.per_user["user"].map(values)
            np.testing.assert_allclose(result.per_user[f"{ours}@{k}"], expected, atol=1e-9)
            assert result.summary[f"{ours}@{k}"] == pytest.approx(np.mean(list(values.values())))
            assert result.standard_error[f"{ours}@{k}"] == pytest.approx(stats.sem(expected))
    listed = {item for scored in run.values() for item in sorted(scored, key=scored.get)[-3:]}
    assert result.summary["coverage@3"] == len(listed) / 160


@pytest.mark.parametrize("factored", [False, True])
@pytest.mark.parametrize("constant", [0, 1, -3.5])
@pytest.mark.parametrize("negatives", [None, 20])
def test_scoring_everything_alike_finds_nothing(data, factored, constant, negatives):
    split = rcf.split(data, negatives=negatives)
    model = model_of(np.full(data.shape, constant), split, factored=factored)
    assert rcf.evaluate(model, split, 10).summary["hr@10"] == 0


def test_training_and_validation_items_do_not_compete(data, split):
    scores = 2 * split.train_and_validation.seen + split.test.seen
    assert rcf.evaluate(model_of(scores.toarray(), split), split, 1).summary["hr@1"] == 1


def test_block_size_changes_nothing(split):
    model = rcf.fit("itemknn", split.train, validation=False)
    first, second = (rcf.evaluate(model, split, block_size=size).per_user for size in (7, None))
    pd.testing.assert_frame_equal(first, second)


def test_awkward_test_rows_are_counted(pairs):
    split = rcf.split(pairs("a:x b:x,y c:z", validation="c:y", test="a:y,new b:x stranger:y"))
    result = rcf.evaluate(rcf.fit("popular", split.train), split, 5)
    assert result.per_user[["user", "recall@5"]].to_numpy().tolist() == [["a", 0.5], ["b", 0]]
    assert result.counts == {
        "users": 2,
        "users_without_target": 1,
        "users_without_history": 1,
        "targets": 3,
        "targets_outside_catalogue": 1,
        "targets_already_seen": 1,
    }


def test_false_positives_are_not_test_targets(data):
    split = rcf.split(data.replace(label=data.rating >= 4))
    result = rcf.evaluate(rcf.fit("popular", split.train), split)
    assert result.counts["targets"] == (split.test.rating >= 4).sum() < len(split.test)


def test_a_model_that_knows_the_targets_is_refused(data, split):
    with pytest.raises(rcf.InputError, match="already knows"):
        rcf.evaluate(rcf.fit("popular", data), split)
    with pytest.raises(rcf.InputError, match="already knows"):
        rcf.evaluate(rcf.fit("popular", split.train_and_validation), split, on="validation")


def test_a_model_of_other_data_is_refused(split, pairs):
    with pytest.raises(rcf.InputError, match="other data"):
        rcf.evaluate(rcf.fit("popular", pairs("a:x,y")), split)


def test_a_split_with_no_target_is_an_error(pairs):
    split = rcf.split(pairs("a:x b:y"))
    with pytest.raises(rcf.InputError, match="No user has both"):
        rcf.evaluate(rcf.fit("popular", split.train), split)


def test_a_test_set_that_nothing_could_hit_is_an_error(pairs):
    split = rcf.split(pairs("a:x,y b:x,z", test="a:x b:new"))
    with pytest.raises(rcf.InputError, match="none can be found"):
        rcf.evaluate(rcf.fit("popular", split.train), split)


def test_a_hundred_thousand_users_by_as_many_items():
    size = 100_000
    user, rng = np.arange(size), np.random.default_rng(0)
    favourite = size - 1 - user % 2
    cells = np.r_[user, user], np.r_[favourite, rng.integers(size - 2, size=size)]
    split = rcf.split(rcf.load(sparse.csr_array((np.ones(2 * size), cells), (size, size))))
    result = rcf.evaluate(rcf.fit("popular", split.train), split, 2)
    assert result.summary["hr@2"] == pytest.approx(np.mean(split.test.item >= size - 2), abs=1e-4)


@pytest.mark.parametrize(
    ("method", "settings", "published"),
    [("popular", {}, (0.453, 0.254)), ("ease", {"penalty": 1320}, (0.719, 0.449))],
)
def test_published_figures_on_the_ncf_split(data_dir, method, settings, published):
    split = rcf.split(rcf.load("ml-1m-ncf", data_dir=data_dir))
    model = rcf.fit(method, split.train, validation=split.validation, refit=True, **settings)
    summary = rcf.evaluate(model, split, 10).summary
    assert (summary["hr@10"], summary["ndcg@10"]) == pytest.approx(published, abs=5e-4)
