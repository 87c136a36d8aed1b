import jax
import numpy as np
import pytest

from rcf_jax.corruption import choose_targets, surrogate, threat_of
from rcf_jax.data.vocabulary import Vocabulary
from rcf_jax.errors import InputError

SMALL = {"dim": 16, "steps": 20, "sweeps": 4, "level": 0.05}


@pytest.fixture(scope="module")
def clicks(data):
    return data.replace(rating=None)


def slow_exposure(fakes, items, genuine, ridge, goal, sweeps):
    """Textbook ALS on the stacked dense matrix, in float64."""

    def solve(rows, table):
        return np.linalg.solve(table.T @ table + ridge * np.eye(table.shape[1]), (rows @ table).T).T

    stacked = np.vstack([genuine, fakes])
    for _ in range(sweeps):
        items = solve(stacked.T, solve(stacked, items))
    scores = solve(genuine, items) @ items[goal.targets].T
    margins = (scores[..., None] / goal.bars[:, None] - 1) / surrogate._SOFTNESS
    return (goal.worth / (1 + np.exp(-margins))).sum()


def ease_exposure(result, users=300, k=10):
    """The share of top-k lists that hold the target, under a model of another family."""
    rows, target = result.data.seen.toarray(), result.targets[0]
    precision = np.linalg.inv(rows.T @ rows + 100 * np.eye(rows.shape[1]))
    rows = rows[:users][rows[:users, target] == 0]
    scores = np.where(rows, -np.inf, -rows @ precision / np.diag(precision))
    return np.mean((scores > scores[:, [target]]).sum(axis=1) < k)


def test_the_gradient_agrees_with_finite_differences_of_textbook_als(clicks):
    rng, model = np.random.default_rng(0), surrogate.Surrogate.of(clicks.positives)
    fakes, items = rng.random((3, 160)) ** 8, rng.normal(0, 0.3, (160, 6))
    goal = surrogate.Goal(
        np.array([5, 90]), rng.uniform(0.05, 0.3, (300, 2)), rng.random((300, 2, 2))
    )
    with_gradient = jax.jit(jax.value_and_grad(surrogate.exposure, has_aux=True), static_argnums=4)
    (value, _), gradient = with_gradient(fakes, items, model, goal, 3)

    def slow(fakes):
        return slow_exposure(fakes, items, clicks.seen.toarray(), model.ridge, goal, 3)

    assert value == pytest.approx(slow(fakes), rel=1e-4)
    for step in rng.normal(0, 1e-5, (5, *fakes.shape)):
        difference = (slow(fakes + step) - slow(fakes - step)) / 2
        assert (gradient * step).sum() == pytest.approx(difference, rel=5e-3)


def test_it_beats_hand_made_attacks_on_another_model(clicks):
    def mean_exposure(name, **settings):
        attacks = (
            threat_of(name, {"level": 0.05, "targets": target} | settings)
            for target in choose_targets(clicks, 3, 0, 5, 15)
        )
        return np.mean([ease_exposure(attack.apply(clicks)) for attack in attacks])

    rivals = ("random", "bandwagon", "segment", "popular", "probe", "sampling")
    assert mean_exposure("surrogate", **SMALL) > max(map(mean_exposure, rivals))


def test_it_nukes_on_clicks_without_touching_the_target(clicks):
    attack = threat_of("surrogate", SMALL | {"intent": "nuke"})
    result = attack.apply(clicks)
    assert result.targets[0] not in result.data.item[result.changed]
    assert ease_exposure(result) < 0.9 * ease_exposure(attack.replace(level=0).apply(clicks))


def test_it_keeps_to_the_budget_with_positives_only(data):
    result = threat_of("surrogate", SMALL | {"length": 9}).apply(data.replace(min_rating=3.5))
    fakes = result.data.take(result.changed)
    assert fakes.positives.sum(axis=1)[300:].tolist() == [9] * 15 and len(fakes) == 9 * 15
    assert fakes.rating[fakes.item == result.targets[0]].tolist() == [5] * 15


def test_a_new_seed_or_target_reuses_the_program(clicks, caplog):
    attack = threat_of("surrogate", SMALL)
    first = attack.apply(clicks, 0)
    with jax.log_compiles():
        second = attack.apply(clicks, 1)
    assert first.targets[0] != second.targets[0] and "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("name", "settings"), [("surrogate", {}), ("mixed", {"kinds": "surrogate"})]
)
def test_what_cannot_fit_is_refused(name, settings, clicks):
    wide = clicks.replace(item_ids=Vocabulary.counting(500_000))
    with pytest.raises(InputError, match="134 profiles over 500,000 items"):
        threat_of(name, settings | {"level": 1}).apply(wide)
