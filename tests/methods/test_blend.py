import itertools

import numpy as np
import pytest

import rcf_jax as rcf
from rcf_jax.fitting import Trainer
from rcf_jax.methods import blend
from rcf_jax.methods.method import method_of
from rcf_jax.studies import jobs
from rcf_jax.studies.presets import with_preset

MEMBERS = ["ease", "multvae:latent=16:epochs=25", "popular"]
EVERY_PAIR = np.indices((300, 160)).reshape(2, -1) + 1


class Mine(rcf.METHODS["ease"]):
    pass


def fitted(method, split, **options):
    return rcf.fit(method, split.train, validation=split.validation, progress=False, **options)


def all_scores(model):
    return model.predict(*EVERY_PAIR).reshape(300, 160)


@pytest.mark.parametrize("refit", [False, True])
def test_it_sums_the_standardised_scores_of_members_fitted_alone(
    refit, split, trainings, same_weights
):
    model = fitted("blend", split, members=MEMBERS, weights=np.array([3, 2, 1]), refit=refit)
    count = len(trainings)
    alone = [fitted(name, split, refit=refit) for name in MEMBERS]
    assert count <= len(trainings) - count + refit  # alone, popular has nothing to validate
    assert model.method.members == tuple(each.method for each in alone)
    assert model.training["stops"] == [at for each in alone for at in each.training["stops"]]
    same_weights(model.params, {each.method.name: each.params for each in alone})
    standard = [(x - x.mean(1)[:, None]) / x.std(1)[:, None] for x in map(all_scores, alone)]
    expected = np.average(standard, axis=0, weights=[3, 2, 1])
    np.testing.assert_allclose(all_scores(model), expected, atol=1e-4)


@pytest.mark.parametrize("negatives", [None, 30])
def test_the_weights_validate_as_well_as_the_best_of_a_grid(negatives, data):
    split = rcf.split(data, "holdout", negatives=negatives)
    model = fitted("blend", split, members="popular+ease")

    def score(weights):
        other = rcf.Model(model.method.replace(weights=weights), model.params, split.train, {})
        return rcf.evaluate(other, split, 100, on="validation").summary["ndcg@100"]

    grid = [score((share, 8 - share)) for share in range(9)]
    assert model.training["validation"] == pytest.approx(score(model.method.weights))
    assert model.training["validation"] > max(grid) - 1e-3 > grid[4]


def test_ratings_are_averaged_with_the_weights_of_least_error(data, tmp_path):
    split, members = rcf.split(data, "holdout"), ["bias", "user_pearson"]
    model, held = fitted("blend", split, members=members), split.validation.to_frame()
    assert model.method.predicts_ratings and not rcf.METHODS["blend"].predicts_ratings
    alone = np.array([fitted(name, split).predict(held["user"], held["item"]) for name in members])
    found, inside = model.predict(held["user"], held["item"]), (abs(alone - 3) < 2).all(axis=0)
    np.testing.assert_allclose(found[inside], (model.method.weights @ alone)[inside], 1e-4)
    shares = np.linspace(0, 1, 17)
    errors = np.outer(shares, alone[0]) + np.outer(1 - shares, alone[1]) - split.validation.rating
    best = np.sqrt((errors**2).mean(axis=1)).min()
    assert model.training["validation"] == pytest.approx(best, abs=1e-3)
    lists = model.recommend(history=[1, 2], k=3)
    model.save(tmp_path)
    assert rcf.restore(tmp_path).recommend(history=[1, 2], k=3).equals(lists)
    assert np.isfinite(model.predict("nobody", ["nothing", "1"])).all()


def test_without_validation_the_weights_are_equal(split):
    model = rcf.fit("blend", split.train, validation=False, members="ease+ease:penalty=3")
    assert model.method.weights == (0.5, 0.5)
    assert list(model.params) == ["ease-1", "ease-2"]


def test_a_large_catalogue_does_without_ease(split, monkeypatch):
    assert "ease" in method_of("blend", {}).suited_to(split.train).by_label
    monkeypatch.setattr(blend, "_MAX_ITEMS_FOR_EASE", 159)
    assert "ease" not in method_of("blend", {}).suited_to(split.train).by_label


@pytest.mark.parametrize(
    "members",
    [
        "ease:penalty=1e+2+multvae:hidden=8,4:latent=2",
        "ease:penalty=100, multvae:latent=2,hidden=8,4",
        [rcf.METHODS["ease"](penalty=100), {"model": "multvae", "hidden": [8, 4], "latent": 2}],
    ],
)
def test_ways_to_write_members(members):
    expected = rcf.METHODS["ease"](penalty=100), rcf.METHODS["multvae"](hidden=(8, 4), latent=2)
    assert method_of("blend", {"members": members}).members == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members": "ease+mf"}, "mf predicts ratings and ease ranks items"),
        ({"members": "ease"}, "two or more"),
        ({"members": 3}, "two or more"),
        ({"members": [3, 4]}, "3 is not a method"),
        ({"members": "ease+ails"}, "Did you mean 'ials'"),
        ({"members": "ease+ials:dimm=3"}, "Did you mean 'dim'"),
        ({"members": "ease+blend"}, "cannot be a member"),
        ({"members": ["ease", {"dim": 3}]}, "names no model"),
        ({"members": ["ease", Mine]}, "Register"),
        ({"members": "ease+ials", "weights": "0,0"}, "above 0"),
        ({"weights": "1,2"}, "one for each"),
    ],
)
def test_mistakes_are_refused(settings, message, split):
    with pytest.raises(rcf.InputError, match=message):
        fitted("blend", split, **settings)


def test_an_interrupted_fit_resumes(split, tmp_path, trainings, same_weights):
    method, epochs = method_of("blend", {"members": MEMBERS[:2]}), itertools.count()
    unbroken = fitted(method, split, refit=True)
    whole = len(trainings)

    def interrupt(epoch):
        if epoch.phase == "train" and next(epochs) == 3:
            raise KeyboardInterrupt

    trainer = Trainer(folder=tmp_path, progress=False)
    with pytest.raises(KeyboardInterrupt):
        trainer.replace(watch=interrupt).fit(method, split.train, split.validation, True)
    trainings.clear()
    resumed = trainer.fit(method, split.train, split.validation, True)
    assert len(trainings) == 4 < whole  # ease's search is not repeated
    assert (resumed.method, resumed.training) == (unbroken.method, unbroken.training)
    same_weights(resumed.params, unbroken.params)


def test_tuning_searches_each_member_and_resumes(split, tmp_path, trainings):
    members = "ease+itemknn:shrinkage=10+multvae:latent=4:epochs=2"
    done = rcf.tune("blend", split, tmp_path, trials=3, members=members, progress=False)
    trainings.clear()
    again = rcf.tune("blend", split, tmp_path, trials=3, members=members, progress=False)
    assert not trainings and again.method == done.method
    assert done.method == with_preset(None, tmp_path / "preset.toml", {})[0]
    assert done.method.members[1].shrinkage == 10
    found, default = done.preset.found, fitted("blend", split, members=members)
    assert found["validation_of_defaults"] == pytest.approx(default.training["validation"])
    assert found["validation"] == pytest.approx(fitted(done.method, split).training["validation"])
    assert found["validation"] > found["validation_of_defaults"]


def test_it_serves_in_every_job(data, split, tmp_path):
    name, quiet = "blend:members=ease+itemknn", {"progress": False}
    run = rcf.run(name, split, tmp_path / "run", **quiet)
    assert "members=ease (penalty=" in (run.folder / "report.html").read_text()
    compared = rcf.compare([name], data, tmp_path / "compare", seeds=1, cutoffs=[10], **quiet)
    [row] = compared.results.query("metric == 'ndcg@10'").itertuples()
    assert (row.variant, row.mean) == (name, pytest.approx(run.result.summary["ndcg@10"]))
    options = {"threats": ["false_positives:level=1"], "seeds": 1} | quiet
    stressed = rcf.stress([name], data, tmp_path / "stress", **options)
    assert not stressed.failures
    assert stressed.runs.query("level == 1 and measure == 'accuracy_lost'")["value"].item() > 0
    assert rcf.audit(data, run.model).rows["suspicion"].std() > 0


def test_a_members_own_code_is_part_of_the_job(monkeypatch):
    monkeypatch.setitem(rcf.METHODS, "mine", Mine)
    own, built_in = (method_of("blend", {"members": f"ials+{x}"}) for x in ("mine", "ease"))
    assert jobs.can_use_plugins(own) and not jobs.can_use_plugins(built_in)
