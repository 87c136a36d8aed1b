import jax
import numpy as np
import pytest

import rcf_jax as rcf

SMALL = {"latent": 16, "epochs": 25, "batch_size": 32}


def test_without_validation_the_model_ends_up_learning_from_every_row(data):
    model = rcf.fit("ease", data)
    assert len(model.training["trials"]) >= 3
    direct = rcf.fit("ease", data, validation=False, penalty=model.method.penalty)
    np.testing.assert_array_equal(model.params["weights"], direct.params["weights"])
    assert len(model.history) == len(data)


def test_the_search_ends_on_a_peak_of_validation(split):
    model = rcf.fit("ease", split.train, validation=split.validation)

    def validation_score(penalty):
        other = rcf.fit("ease", split.train, validation=False, penalty=penalty)
        return rcf.evaluate(other, split, 100, on="validation").summary["ndcg@100"]

    lower, chosen, higher = (validation_score(model.method.penalty * f) for f in (0.5, 1, 2))
    assert lower < chosen > higher
    assert model.training["validation"] == pytest.approx(chosen)


def test_validation_false_runs_exactly_the_epochs(split):
    training = rcf.fit("multvae", split.train, validation=False, **SMALL).training
    assert [point["epoch"] for point in training["curve"]] == list(range(1, 26))
    assert training["validation"] is None


def test_a_refit_learns_from_validation_but_not_from_the_test(split):
    model = rcf.fit("popular", split.train, validation=split.validation, refit=True)
    expected = np.bincount(np.r_[split.train.item, split.validation.item])
    np.testing.assert_array_equal(model.params["counts"], expected)


@pytest.mark.parametrize("negatives", [None, 20])
def test_another_test_file_leaves_the_weights_as_they_were(split, negatives, same_weights):
    known, test = split.train_and_validation.to_frame(), split.test.to_frame()
    models = []
    for rows in (test, test[:50].assign(item=["new", "3"] * 25)):
        own = rcf.split(rcf.load(known, test=rows), negatives=negatives)
        models.append(rcf.fit("multvae", own.train, validation=own.validation, refit=True, **SMALL))
    same_weights(models[0].params, models[1].params)


def test_validation_rows_may_be_loaded_apart(split):
    apart = rcf.load(split.validation.to_frame())
    first, second = (rcf.fit("ease", split.train, validation=v) for v in (apart, split.validation))
    assert first.training == second.training


def test_a_new_seed_or_rate_changes_the_weights_without_recompiling(split, caplog):
    first = rcf.fit("multvae", split.train, validation=False, **SMALL)
    for change in ({"seed": 1}, {"learning_rate": 0.02}, {"beta": 0.9}):
        with jax.log_compiles():
            other = rcf.fit("multvae", split.train, validation=False, **SMALL, **change)
        biases = (each.params["decoder"]["output"]["bias"] for each in (first, other))
        assert not np.array_equal(*biases)
    assert "Compiling" not in caplog.text


def test_mistakes_are_refused(data, split):
    with pytest.raises(rcf.InputError, match="Did you mean 'multvae'"):
        rcf.fit("mult-vae", data)
    with pytest.raises(rcf.InputError, match="among the training rows"):
        rcf.fit("ease", data, validation=split.validation)
    with pytest.raises(rcf.InputError, match="on the test rows"):
        rcf.fit("ease", split.train, validation=split.test)
    with pytest.raises(rcf.InputError, match=r"rcf\.load first"):
        rcf.fit("ease", data.to_frame())
    with pytest.raises(rcf.DivergenceError, match="step"):
        rcf.fit("multvae", split.train, validation=False, learning_rate=1e4, **SMALL)
