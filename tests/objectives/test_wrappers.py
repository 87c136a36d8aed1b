import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from rcf_jax.kernels.pairs import Pairs
from rcf_jax.networks.matching import Dot
from rcf_jax.objectives.adversarial import Adversarial, Exposed
from rcf_jax.objectives.denoising import Reweighted, Truncated
from rcf_jax.objectives.losses import Losses
from rcf_jax.objectives.sampled import Hardest, Pairwise, Pointwise

RNG = np.random.default_rng(0)
P, Q = (RNG.normal(size=(n, 5)).astype(np.float32) for n in (3, 6))
PARAMS = {"users": jnp.asarray(P), "items": jnp.asarray(Q), "network": {}}
ROWS = (Exposed(("users", "items"), per_row=True),)


@pytest.fixture(autouse=True)
def full_precision():
    with jax.default_matmul_precision("highest"):
        yield


def arguments(*lines):
    lines = np.array(lines)
    pairs = Pairs(
        lines[:, 0], lines[:, 1:], np.ones_like(lines[:, 1:], bool), np.arange(len(lines))
    )
    return pairs, None, 0.0


def softplus(x):
    return np.logaddexp(0, x)


def unit(x):
    return x / np.linalg.norm(x)


def test_bpr_and_its_penalty():
    losses = Pairwise(Dot(), 0.3)(PARAMS, *arguments([0, 1, 2], [0, 2, 4]))
    np.testing.assert_allclose(losses.loss, softplus(P[0] @ (Q[[2, 4]] - Q[[1, 2]]).T), 1e-5)
    squares = 2 * (P[0] ** 2).sum() + (Q[[1, 2, 2, 4]] ** 2).sum()
    assert float(losses.regulariser) == pytest.approx(0.3 / 2 * squares / 2)


def test_pointwise_labels_the_first_item_alone():
    found = Pointwise(Dot(), 0)(PARAMS, *arguments([1, 0, 2, 3])).total()
    assert float(found) == pytest.approx(softplus(P[1] @ Q[[0, 2, 3]].T * [-1, 1, 1]).sum())


def test_the_hardest_negative_is_the_highest_scored():
    found = Hardest(Pairwise(Dot(), 0), Pairwise(Dot(), 0), 4)(
        PARAMS, *arguments([0, 0, 1, 2, 3, 4])
    ).total()
    assert float(found) == pytest.approx(softplus((Q[1:5] @ P[0]).max() - Q[0] @ P[0]))


def test_apr_for_one_triple_in_closed_form():
    apr, triple = Adversarial(Pairwise(Dot(), 0.0), 0.5, 2.0, ROWS), arguments([1, 2, 4])
    p, gap = P[1], Q[2] - Q[4]
    [change] = apr.perturbations(PARAMS, *triple)
    np.testing.assert_allclose(change["users"], np.outer([0, -0.5, 0], unit(gap)), atol=1e-6)
    np.testing.assert_allclose(
        change["items"], np.outer([0, 0, -0.5, 0, 0.5, 0], unit(p)), atol=1e-6
    )
    harmed = p @ gap - 0.5 * np.linalg.norm(gap) - np.linalg.norm(p) + 0.5 * unit(p) @ unit(gap)
    expected = (softplus(-p @ gap) + 2 * softplus(-harmed)) / 3
    assert float(apr(PARAMS, *triple).total()) == pytest.approx(expected, rel=1e-5)


def test_apr_sums_by_id_before_it_normalises_and_ignores_the_penalty():
    apr = Adversarial(Pairwise(Dot(), 9.0), 0.5, 1.0, ROWS)
    [change] = apr.perturbations(PARAMS, *arguments([0, 1, 2], [2, 3, 1]))
    first, second = special.expit([P[0] @ (Q[2] - Q[1]), P[2] @ (Q[1] - Q[3])])
    np.testing.assert_allclose(change["items"][1], 0.5 * unit(second * P[2] - first * P[0]), 1e-4)


@pytest.mark.parametrize("relative", [False, True])
def test_a_whole_matrix_gets_one_norm(relative):
    parts = (Exposed(("items",), per_row=False),)
    wrapper = Adversarial(Pairwise(Dot(), 0.0), 0.5, 1.0, parts, relative)
    [change] = wrapper.perturbations(PARAMS, *arguments([0, 1, 2], [2, 3, 1]))
    assert np.linalg.norm(change["items"]) == pytest.approx(
        0.5 * (np.linalg.norm(Q) if relative else 1), 1e-5
    )


def losses_of(loss, label, weight=1.0, user=None):
    loss, label, weight = map(jnp.asarray, np.broadcast_arrays(np.float32(loss), label, weight))
    return Losses(loss, label, weight, jnp.arange(len(loss)), user=user)


@pytest.mark.parametrize(
    ("progress", "dropped"), [(0.0, []), (0.25, [1]), (0.5, [1, 4]), (1.0, [1, 4])]
)
def test_truncation_drops_only_the_worst_positives_on_schedule(progress, dropped):
    losses = losses_of([1, 5, 9, 2, 4, 8, 3, 7], [1, 1, 0, 1, 1, 0, 1, 1], [1, 1, 1, 1, 1, 1, 1, 0])
    kept, _ = Truncated(0.41, 0.5)(losses, None, progress)
    assert np.flatnonzero(~kept).tolist() == dropped


def test_truncation_leaves_a_positive_however_many_negatives_there_are():
    kept, _ = Truncated(0.99, 0.0)(losses_of(np.arange(50), np.arange(50) < 10), None, 1.0)
    assert np.flatnonzero(~kept).tolist() == list(range(1, 10))


def test_reweighting_is_the_labels_probability_to_the_beta():
    p, label = np.array([0.9, 0.2, 0.9, 0.2]), np.array([1, 1, 0, 0])
    right = np.where(label, p, 1 - p)
    factor, _ = Reweighted(0.25)(losses_of(-np.log(right), label), None, 0.0)
    np.testing.assert_allclose(factor, right**0.25, 1e-5)


def test_on_whole_histories_items_are_weighed_and_users_are_not():
    user = np.array([0, 0, 0, 1, 1, 1])
    losses = losses_of([1, 2, 6, 21, 22, 26], 1, user=user)
    assert Truncated(0.9, 0.0)(losses, None, 1.0)[0].tolist() == [True, True, False] * 2
    factor = np.asarray(Reweighted(0.5)(losses, None, 1.0)[0])
    np.testing.assert_allclose(np.bincount(user, factor), [3, 3], 1e-5)
    assert factor[0] > factor[1] > factor[2]


def test_reusing_the_adversarys_gradient_changes_nothing():
    given, wrapped = (
        arguments([0, 1, 2], [0, 2, 4], [2, 1, 5]),
        Adversarial(Pairwise(Dot(), 0.3), 0.5, 2.0, ROWS),
    )
    slow, fast = (
        jax.value_and_grad(lambda params, each=each: each(params, *given).total())(PARAMS)
        for each in (wrapped, wrapped.replace(is_reweighted=False))
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-6), slow, fast)
