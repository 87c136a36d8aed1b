"""Sieve for ratings: an ordinal Bayesian factorisation that learns how noisy each user is."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels import gibbs, opinions, patterns, products
from rcf_jax.kernels.attribution import Attributor
from rcf_jax.kernels.decomposition import Person
from rcf_jax.kernels.fold_in import own_rows
from rcf_jax.kernels.opinions import FAR
from rcf_jax.kernels.rows import Rows, with_values
from rcf_jax.methods import chains, factors
from rcf_jax.methods.grades import Curve, CurvedScorer, Grades, expected_ratings
from rcf_jax.methods.method import Method, register
from rcf_jax.methods.rating import Baseline, baseline_of, moments, row_weights
from rcf_jax.methods.sifting import Sifted, SiftingMethod
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import setting
from rcf_jax.training.phases import Phase, State, copy_of

# Heavier rows would be fitted so closely that the light ones looked like noise.
_MAX_WEIGHT = 2
_PAIRS_AT_ONCE = 2048  # their rows stay in a CPU's cache


def _epochs(_: Method, data: Interactions) -> int:
    """Few rows make a chain slow to settle, and its sweeps cheap."""
    return int(np.clip(8e7 / data.positives.nnz, 80, 300))


class _Chain(NamedTuple):
    tables: tuple[jax.Array, jax.Array]
    penalties: tuple[jax.Array, jax.Array]
    habits: opinions.Habits


@register("sieve_mf")
class SieveMF(chains.ChainMethod, SiftingMethod):
    """A rating is noise, with a chance of the user's own, or else the grade of an opinion.

    The opinion is Gaussian around b_u + b_i + p·q, and the priors of those rows are regressions on
    the pattern of what was rated. It runs all its sweeps: validation rows as noisy as the training
    rows would favour a model that imitates the noise.

    Attributes:
        pattern_rank: How many directions of that pattern are features. 0 leaves the pattern out.
        ordinal: Whether a rating is a grade of the opinion, or the opinion itself.
        sifts: Whether any rating may be noise.
        user_variance: Whether each user's opinions have a variance of their own.
        tolerance: Up to this share of all rows, what looks like noise is taken to be meant, and
            is predicted to recur.
    """

    parts: ClassVar[dict[str, dict[str, Any]]] = {
        "pattern": {"pattern_rank": 0},
        "ordinal": {"ordinal": False},
        "sifting": {"sifts": False},
        "user variance": {"user_variance": False},
        "tolerance": {"tolerance": 0.0},
    }

    epochs: int = setting(_epochs, at_least=1)
    pattern_rank: int = setting(64, at_least=0, search=[16, 32, 64, 128])
    ordinal: bool = True
    sifts: bool = True
    user_variance: bool = True
    tolerance: float = setting(0.05, at_least=0)

    def init(self, data: Interactions, key: jax.Array) -> Params:
        grades = _grades(data)
        # Starting from the grades' numbers, every scale gives the same chain.
        numbers = grades.numbers(data.require_ratings(self.name))
        numbered = data.replace(rating=np.float32(1 + numbers))
        sizes = {
            "levels": data.shape[0],
            "suspicion": data.positives.nnz,
            "grade_scores": len(grades.ratings),
        }
        means = {name: np.zeros(size, np.float32) for name, size in sizes.items()}
        start = super().init(numbered if self.ordinal else data, key)
        return start | jax.device_put(means | {"cuts": grades.cuts})

    def phase(self, data: Interactions) -> Phase:
        self.refuse_what_cannot_run(data)
        return Phase(
            name="gibbs",
            epochs=self.epochs,
            prepare=self._prepare,
            init=self._first_chain,
            run_epoch=self._sweep,
            keep="last",
            validate_every=self.epochs,
            present=lambda params, rows: params | {"curve": self._curve(params, rows)._asdict()},
        )

    def unclipped(self, params: Params, baseline: Baseline) -> CurvedScorer:
        curve = Curve(**jax.device_get(params["curve"]))
        return CurvedScorer(factors.product_scorer(params, baseline, curve), curve)

    def attributor(self, params: Params, history: Interactions) -> Attributor:
        """A rating counts as far as it was trusted in training."""
        baseline, suspicion = baseline_of(params), np.asarray(params["suspicion"])

        def weights(one: Person) -> np.ndarray:
            trust = np.maximum(1 - baseline.trained_values(suspicion, one, 0), 0)
            return trust * np.minimum(row_weights(history, one), _MAX_WEIGHT)

        return factors.product_attributor(params, Curve(**jax.device_get(params["curve"])), weights)

    def differentiable_scores(self, params: Params, rows: Rows) -> jax.Array:
        curve = Curve(**params["curve"])
        pulls = own_rows(curve.pulls[:, None], rows.user)
        return curve.ratings(pulls, self.products(params, rows), jnp.interp)

    def sifted(self, params: Params) -> Sifted:
        inputs = Baseline(**jax.device_get(params["baseline"])).matrix
        rows = np.asarray(params["suspicion"])
        users = with_values(inputs, rows).sum(axis=1) / np.maximum(np.diff(inputs.indptr), 1)
        return Sifted(inputs, rows, users)

    def _prepare(self, data: Interactions) -> tuple[tuple[gibbs.Side, gibbs.Side], opinions.Graded]:
        pairs, grades, (mean, unit) = data.positives, _grades(data), moments(data)
        rank = self.pattern_rank
        features = patterns.features_of(pairs, rank) if rank else (None, None)
        rows = opinions.Graded(
            user=np.repeat(np.arange(data.shape[0], dtype=np.int32), np.diff(pairs.indptr)),
            item=pairs.indices,
            grade=grades.numbers(data.ratings.data),
            weight=np.minimum(data.weighted.data, _MAX_WEIGHT),
            chances=grades.chances,
            marks=(grades.ratings - mean) / unit,
            widths=np.diff(grades.edges) / unit,
        )
        return gibbs.sides_of(pairs, features), jax.device_put(rows)

    def _first_chain(self, params: Params, _: Any) -> _Chain:
        habits = opinions.Habits.first(params["cuts"], params["noise"], len(params["users"]))
        penalty = jnp.float32(1)
        return copy_of(_Chain((params["users"], params["items"]), (penalty, penalty), habits))

    def _sweep(self, state: State, prepared: Any, key: jax.Array) -> tuple[State, jax.Array]:
        (tables, penalties, habits), (sides, rows) = state.own, prepared
        keys = jax.random.split(key, 3)
        habits, found = opinions.draw(
            rows,
            habits,
            _scores(rows, *tables),
            keys[2],
            ordinal=self.ordinal,
            sifts=self.sifts,
            user_variance=self.user_variance,
        )
        users, items = gibbs.sweep(sides, tables, found.opinions, keys, penalties)
        others = {"cuts": habits.cuts, "noise": habits.noise, "levels": habits.levels}
        others |= {"suspicion": found.suspicion, "grade_scores": found.grade_scores}
        params = self.means_with(state, users, items, others)
        chain = _Chain((users.table, items.table), (users.penalty, items.penalty), habits)
        return State(params, chain, state.epoch + 1), found.loss[None]

    def _curve(self, params: Params, data: Interactions) -> Curve:
        params, grades, pairs = jax.device_get(params), _grades(data), data.positives
        counts = np.diff(pairs.indptr)
        if self.ordinal:
            doubt = np.average(params["doubt"]["users"], weights=counts)
            doubt += params["doubt"]["items"][pairs.indices].mean()
            deviation = np.sqrt(params["noise"] + doubt)
            knots, heights = expected_ratings(grades.ratings, params["cuts"], deviation)
        else:
            (mean, unit), knots = moments(data), np.array([-FAR, 0, FAR])
            heights = mean + unit * knots
        levels = params["levels"] * (counts > 0)
        meant = min(self.tolerance / max(np.average(levels, weights=counts), 1e-9), 1)
        middle = grades.chances @ grades.ratings
        fields = knots, heights, meant * levels, middle, grades.ratings, params["grade_scores"]
        return Curve(*(np.asarray(each, np.float32) for each in fields))


def _grades(data: Interactions) -> Grades:
    return Grades.of(data.ratings.data, data.weighted.data)


@jax.jit
def _scores(rows: opinions.Graded, users: jax.Array, items: jax.Array) -> jax.Array:
    def product(pair: tuple[jax.Array, jax.Array]) -> jax.Array:
        return (products.take(users, pair[0]) * products.take(items, pair[1])).sum()

    return jax.lax.map(product, (rows.user, rows.item), batch_size=_PAIRS_AT_ONCE)
