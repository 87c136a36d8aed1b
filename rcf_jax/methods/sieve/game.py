"""The game by which Sieve learns how far to trust each row.

A likelihood cannot say how much of the data is noise, since a model can learn to imitate the noise.
So a generator makes histories whose noise is known, from the rows and users that are most trusted
now. A critic learns to find that noise, and its verdicts on the real rows are the next trust. The
generator then plants as much of each kind as the critic found.
"""

import itertools
import statistics
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from scipy import sparse

from rcf_jax.corruption.planting import KINDS, Planted, mean_trust, plant
from rcf_jax.kernels import dispatch, item_ridge
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.neighbours import as_arrays, from_arrays
from rcf_jax.kernels.rows import Rows, pack, with_values
from rcf_jax.networks.critic import Critic, Evidence
from rcf_jax.networks.layers import apply
from rcf_jax.objectives.losses import Losses, Params
from rcf_jax.training import descent, mesh
from rcf_jax.training.updates import CosineAdam, Update

_CRITIC = Critic(len(KINDS))
_LEAST_TRUST = 1e-4  # so that every row stays a stored entry
_FIRST_LEVEL = 0.5
_LEVELS = 0.1, 1.0  # less would leave the critic too few examples, and more could run away
_BATCHES, _EPOCHS, _RATE = 64, 6, 0.02
_USERS_AT_ONCE = 512


def start(matrix: sparse.csr_array, key: jax.Array) -> Params:
    """Every row is trusted, and the critic knows nothing."""
    levels = np.full(len(KINDS), _FIRST_LEVEL / len(KINDS), np.float32)
    return {"trust": as_arrays(matrix), "critic": _new_critic(key), "levels": levels}


def play(
    params: Params,
    blocks: list[item_ridge.Block],
    penalty: float,
    choosiness: float,
    key: jax.Array,
) -> tuple[Params, Any]:
    """One round's parameters, with the item-item model as `linear`, and the critic's losses."""
    trust, (seed_key, key) = from_arrays(params["trust"]), jax.random.split(key)
    seed = np.asarray(jax.random.bits(seed_key, (2,)))
    planted = plant(trust, np.asarray(params["levels"]), choosiness, seed)
    observed, rows = trust.sign(), trust.nnz
    both = item_ridge.Queries(
        sparse.vstack([observed, planted.histories], format="csr"),
        np.concatenate([np.arange(trust.shape[0]), planted.users]),
    )
    linear, scores = item_ridge.solve(_problem(trust, penalty), blocks, both)
    shares = _shares(trust, both)

    critic, losses = _taught(params["critic"], planted, Evidence(scores[rows:], shares[rows:]), key)
    verdicts = _verdicts(critic, observed, Evidence(scores[:rows], shares[:rows]))
    trust = with_values(trust, np.maximum(verdicts[:, 0], _LEAST_TRUST))
    found = verdicts.mean(axis=0, dtype=float) + _LEAST_TRUST
    levels = found[1:] / found[1:].sum() * np.clip(found[1:].sum() / found[0], *_LEVELS)
    new = {"trust": as_arrays(trust), "critic": critic, "levels": levels.astype(np.float32)}
    return params | new | {"linear": linear}, losses


def settled(
    params: Params,
    blocks: list[item_ridge.Block],
    weights: np.ndarray,
    penalty: float,
    tolerance: float,
) -> Params:
    """Keeps the last trust as `verdicts`, and heeds it less where little noise was found.

    On clean data the critic still doubts about a tenth of the rows, and those say much about taste.
    The game is played without the rows' own `weights`, so the last item-item model takes them in.
    """
    trust = from_arrays(params["trust"])
    params, found = params | {"verdicts": trust.data}, 1 - float(trust.data.mean())
    if found <= 2 * tolerance:
        heed = max(found / tolerance - 1, 0) if found else 0
        trust = with_values(trust, 1 - heed * (1 - trust.data))
    elif (weights == 1).all():
        return params
    nobody = item_ridge.Queries(trust[:0], np.arange(0))
    problem = _problem(with_values(trust, trust.data * weights), penalty)
    linear, _ = item_ridge.solve(problem, blocks, nobody)
    return params | {"trust": as_arrays(trust), "linear": linear}


def _problem(trust: sparse.csr_array, penalty: float) -> item_ridge.Problem:
    """Noisy users and long histories weigh less, and popular items are held more firmly."""
    lengths, cleanness = trust.sum(axis=1, dtype=float), mean_trust(trust)
    weights = cleanness / np.sqrt(np.maximum(lengths, 1))
    weights *= lengths.sum() / (weights @ lengths)
    firmness = (trust.T @ cleanness / cleanness.mean() + 1) ** 0.25
    penalties = penalty * trust.data.mean() ** 0.5 * firmness / firmness.mean()
    return item_ridge.Problem(trust, weights, penalties)


@outer_jit
def probabilities(critic: Params, rows: Rows, evidence: Evidence) -> jax.Array:
    """[entries, classes], where the first class is the real rows."""
    return jax.nn.softmax(apply(_CRITIC, critic, rows, evidence))


def share_of(count: Any, total: Any) -> Any:
    return (count + 1) / total


def _shares(trust: sparse.csr_array, queries: item_ridge.Queries) -> np.ndarray:
    """For each entry, its item's share of the trust in other users' rows."""
    histories, users = queries
    own = (trust[users].multiply(histories) + histories).data - 1
    others = trust.sum(axis=0)[histories.indices] - own
    return share_of(others, trust.data.sum()).astype(np.float32)


@outer_jit
def _new_critic(key: jax.Array) -> Params:
    rows = Rows.empty(1)
    return _CRITIC.init(key, rows, Evidence(rows.value, rows.value + 1))["params"]


def _taught(
    critic: Params, planted: Planted, evidence: Evidence, key: jax.Array
) -> tuple[Params, Any]:
    if not planted.histories.nnz:
        return critic, np.zeros(0)
    lessons, updates = _Lessons.of(planted, evidence), (Update(_CrossEntropy(), CosineAdam(_RATE)),)
    states = _first_states(updates, critic, lessons)
    for epoch, epoch_key in enumerate(jax.random.split(key, _EPOCHS)):
        critic, states, losses = descent.run_small_steps(
            critic, states, updates, lessons, epoch_key, epoch, _EPOCHS, mesh.Layout(), _BATCHES
        )
    return critic, losses


def _verdicts(critic: Params, histories: sparse.csr_array, evidence: Evidence) -> np.ndarray:
    found = np.empty((histories.nnz, 1 + len(KINDS)), np.float32)

    def judge(rows: Rows) -> None:
        own, is_entry = Evidence(*(each[rows.index] for each in evidence)), rows.value != 0
        found[rows.index[is_entry]] = dispatch.fetched(probabilities, critic, rows, own)[is_entry]

    blocks = pack(histories, np.arange(histories.shape[0]), _USERS_AT_ONCE)
    dispatch.run_all(judge, (rows for _, rows in blocks))
    return found


class _Lessons(struct.PyTreeNode):
    """Batches of generated histories, in a shape that seldom changes from round to round."""

    rows: Rows
    evidence: Evidence
    classes: Any

    steps = _BATCHES

    @classmethod
    def of(cls, planted: Planted, evidence: Evidence) -> Self:
        users = len(planted.users)
        blocks = [x for _, x in pack(planted.histories, np.arange(users), -(-users // _BATCHES))]
        usual = statistics.mode(len(rows.item) for rows in blocks)  # only an outsized row gets more
        blocks = [rows for rows in blocks if len(rows.item) == usual]
        taken = itertools.islice(itertools.cycle(blocks), _BATCHES)
        rows = jax.tree.map(lambda *each: np.stack(each), *taken)
        labelled = jax.tree.map(lambda each: each[rows.index], (evidence, planted.classes))
        return jax.device_put(cls(rows, *labelled))

    def plan(self, key: jax.Array) -> jax.Array:
        return jnp.arange(_BATCHES)  # the histories were drawn in a random order

    def batch(self, line: jax.Array) -> Self:
        return jax.tree.map(lambda each: each[line], self)


class _CrossEntropy(struct.PyTreeNode):
    def __call__(self, critic: Params, batch: _Lessons, *_: jax.Array) -> Losses:
        logits, counts = apply(_CRITIC, critic, batch.rows, batch.evidence), batch.rows.value
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.classes)
        return Losses.of_total((counts * losses).sum() / jnp.maximum(counts.sum(), 1))


@jax.jit
def _first_states(updates: tuple[Update, ...], critic: Params, lessons: _Lessons) -> list[Any]:
    return [update.init(critic, lessons) for update in updates]
