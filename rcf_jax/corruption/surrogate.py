"""The surrogate attack of Tang, Wen and Wang (RecSys 2020), in its ALS form.

The attacker fits ‖Z − PQᵀ‖² + λ(‖P‖² + ‖Q‖²) to the genuine and the fake positives Z, and climbs
the gradient of the targets' exposure with respect to the fake rows. It departs from the paper:

- The gradient passes through whole sweeps, not only through the items' solve. With P held fixed
  it cannot see that fillers move a fake user's vector, which is how they reach the target.
- Ones and zeros weigh the same. All rows then share one normal matrix, and a sweep is cheap.
- The objective is a smooth count of top-k lists, so no effort goes to users who are out of reach.
- Each profile is the top of a row of running preferences, which keeps it to its budget.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import sparse

from rcf_jax.corruption.knowledge import Knowledge
from rcf_jax.corruption.profiles import Attack, Entries
from rcf_jax.corruption.threat import register
from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.kernels import products
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.rows import Rows, whole
from rcf_jax.kernels.scoring import FactorScorer, Request
from rcf_jax.settings import setting

_MAX_CELLS = 2**26  # fake users × items, of which about 40 bytes each are held
_CLEAN_SWEEPS = 12
_RIDGE_SHARE = 0.5  # of a random matrix's top singular value
_SOFTNESS = 0.15  # of the edge of a list, as a share of the score there
_LOWEST_BAR = 0.1  # of the mean bar
_MOMENTUM = 0.5
_RATE = 0.3  # in units of the head start that a copied user's items have


class Surrogate(NamedTuple):
    """The attacker's model: the genuine positives X, Xᵀ and λ."""

    by_user: Rows
    by_item: Rows
    ridge: float

    @classmethod
    def of(cls, positives: sparse.csr_array) -> "Surrogate":
        ridge = _RIDGE_SHARE * sum((positives.nnz / size) ** 0.5 for size in positives.shape)
        by_user, by_item = jax.device_put((whole(positives), whole(positives.T.tocsr())))
        return cls(by_user, by_item, ridge)

    def projection(self, table: jax.Array) -> jax.Array:
        """The matrix that takes any row of clicks to its ridge solution against `table`."""
        return table @ self._inverse(table.T @ table)

    def trained(self, items: jax.Array, fakes: jax.Array, sweeps: int) -> jax.Array:
        """Q after more sweeps. P = Z·projection, so it occurs only within ZᵀP and PᵀP."""

        def sweep(items: jax.Array, _: None) -> tuple[jax.Array, None]:
            projection = self.projection(items)
            sums = _gram_product(self.by_user, self.by_item, projection)
            sums += fakes.T @ (fakes @ projection)
            return sums @ self._inverse(projection.T @ sums), None

        return lax.scan(sweep, items, length=sweeps)[0]

    def _inverse(self, gram: jax.Array) -> jax.Array:
        return jnp.linalg.inv(gram + self.ridge * jnp.eye(len(gram)))


class Goal(NamedTuple):
    """The lists that the targets should enter.

    Attributes:
        targets: [targets] Item numbers.
        bars: [users, cutoffs] The score that enters a user's top k in the clean model.
        worth: [users, targets, cutoffs] What entering is worth. It is negative for a nuke.
    """

    targets: jax.Array
    bars: jax.Array
    worth: jax.Array


def exposure(
    fakes: jax.Array, items: jax.Array, model: Surrogate, goal: Goal, sweeps: int
) -> tuple[jax.Array, jax.Array]:
    """The worth of the lists entered after `sweeps` more sweeps with `fakes`, and the new Q."""
    with jax.default_matmul_precision("highest"):
        items = model.trained(items, fakes, sweeps)
        scores = products.product(model.by_user, model.projection(items) @ items[goal.targets].T)
    entered = jax.nn.sigmoid((scores[..., None] / goal.bars[:, None] - 1) / _SOFTNESS)
    return (goal.worth * entered).sum(), items


@register("surrogate")
class SurrogateAttack(Attack):
    """Chooses each profile's items by gradient. They are all positives, with typical ratings.

    To nuke, the profiles leave the targets out, and teach the model that those who should want
    them do not.

    Attributes:
        cutoffs: The lengths of the lists that are aimed at. A place in a top k is worth 1/k.
        dim: The length of the surrogate's vectors.
        steps: Gradient steps. The best profiles on the way are kept.
        sweeps: The ALS sweeps that each step runs and differentiates.
    """

    cutoffs: tuple[int, ...] = setting((10, 50), at_least=1)
    dim: int = setting(64, at_least=1)
    steps: int = setting(40, at_least=1)
    sweeps: int = setting(8, at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.cutoffs:
            raise InputError("surrogate has no cutoffs to aim at. Give some, as in cutoffs=10,50.")

    @property
    def rates_targets(self) -> bool:
        return self.intent == "push"

    def check(self, data: Interactions) -> None:
        super().check(data)
        fakes, items = self.fake_users(data), data.shape[1]
        if fakes * items > _MAX_CELLS:
            raise InputError(
                f"surrogate can optimise {_MAX_CELLS // items:,} profiles over {items:,} items, "
                f"and level={self.level:g} asks for {fakes:,}. Lower it, or use sampling."
            )

    def cover(self, known: Knowledge, room: np.ndarray, rng: np.random.Generator) -> Entries:
        data = known.data
        profile, item = np.nonzero(self._optimised(known, room, rng))
        lowest_positive = known.rating[data.is_positive].min()
        rating = np.maximum(known.typical_ratings(item, rng), lowest_positive)
        return Entries(profile, item, rating)

    def _optimised(
        self, known: Knowledge, room: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """[profiles, items] bool, without the targets."""
        positives = known.data.positives
        model = Surrogate.of(positives)
        start = rng.normal(0, 0.1, (positives.shape[1], self.dim)).astype(np.float32)
        items, users = _clean_fit(model, start)
        goal = self._goal(known, np.asarray(users), items)

        copied = positives[rng.integers(positives.shape[0], size=len(room))].toarray()
        preference = copied + 0.02 * rng.random(copied.shape, np.float32)
        preference[:, known.targets] = -np.inf
        velocity, best_value, best = np.zeros_like(preference), -np.inf, _top(preference, room)
        for _ in range(self.steps):
            chosen = _top(preference, room)
            fakes = chosen.astype(np.float32)
            fakes[:, known.targets] = self.rates_targets
            (value, items), direction = _ascent(fakes, items, model, goal, self.sweeps)
            if float(value) > best_value:
                best_value, best = float(value), chosen
            velocity = _MOMENTUM * velocity + np.asarray(direction)
            preference += _RATE * velocity
        return best

    def _goal(self, known: Knowledge, users: np.ndarray, items: jax.Array) -> Goal:
        data, cutoffs = known.data, np.minimum(self.cutoffs, len(items))
        request = Request(np.arange(len(users)), data.positives, excluded=data.seen)
        lists = FactorScorer(lambda rows: users[rows.user], items).top_k(request, cutoffs.max())
        bars = np.maximum(lists.scores[:, cutoffs - 1], 0)
        bars = np.maximum(bars, _LOWEST_BAR * bars.mean() + 1e-6)
        lacks = 1 - data.seen[:, known.targets].toarray()
        worth = (1 if self.intent == "push" else -1) * lacks[..., None] / cutoffs
        return Goal(jnp.asarray(known.targets), jnp.asarray(bars), jnp.asarray(worth, jnp.float32))


def _top(preference: np.ndarray, room: np.ndarray) -> np.ndarray:
    """A mask of the `room[row]` largest in each row."""
    rows, longest = np.arange(len(room))[:, None], room.max()
    leading = np.argpartition(-preference, longest, axis=1)[:, :longest]
    ranked = leading[rows, np.argsort(-preference[rows, leading], axis=1)]
    chosen = np.zeros(preference.shape, bool)
    chosen[rows, ranked] = np.arange(longest) < room[:, None]
    return chosen


@outer_jit
def _clean_fit(model: Surrogate, start: jax.Array) -> tuple[jax.Array, jax.Array]:
    with jax.default_matmul_precision("highest"):
        items = model.trained(start, jnp.zeros((0, len(start))), _CLEAN_SWEEPS)
        return items, products.product(model.by_user, model.projection(items))


@functools.partial(outer_jit, static_argnames="sweeps")
def _ascent(
    fakes: jax.Array, items: jax.Array, model: Surrogate, goal: Goal, sweeps: int
) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
    """`exposure`, and its gradient with each row scaled to a mean square of 1."""
    result, gradient = jax.value_and_grad(exposure, has_aux=True)(fakes, items, model, goal, sweeps)
    gradient = gradient.at[:, goal.targets].set(0)
    return result, gradient * lax.rsqrt(jnp.square(gradient).mean(axis=1, keepdims=True) + 1e-30)


@jax.custom_vjp
def _gram_product(by_user: Rows, by_item: Rows, table: jax.Array) -> jax.Array:
    """XᵀX·table. The map is its own transpose, so the way back is as sparse as the way there."""
    return products.product(by_item, products.product(by_user, table))


_gram_product.defvjp(
    lambda by_user, by_item, table: (_gram_product(by_user, by_item, table), (by_user, by_item)),
    lambda matrix, cotangent: (None, None, _gram_product(*matrix, cotangent)),
)
