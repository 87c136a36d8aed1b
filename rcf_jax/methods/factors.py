"""Scoring for the rating methods whose prediction is a product of two tables' rows."""

import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.kernels import products, solvers
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.fold_in import own_rows
from rcf_jax.kernels.rows import Rows, own
from rcf_jax.kernels.scoring import FactorScorer, Scorer
from rcf_jax.methods.rating import Baseline, RatingMethod
from rcf_jax.objectives.losses import Params

_NOISE = 0.6  # a rating's variance given its user and item, as a share of all ratings'
_SOLVER_STEPS = 50


def random_tables(
    shape: tuple[int, int], dim: int, deviation: float, key: jax.Array, product: float | None = None
) -> Params:
    """A user's row is [bias, p, 1] and an item's [1, q, bias].

    Given their mean `product`, they are p and q alone.
    """
    rng, tables = np.random.default_rng(np.asarray(jax.random.key_data(key))), {}
    # Items come first, so that users who join at the end change no other row.
    for name, size, ends in (("items", shape[1], (1, 0)), ("users", shape[0], (0, 1))):
        table = rng.standard_normal((size, dim), np.float32) * np.float32(deviation)
        if product is None:
            tables[name] = np.pad(table, ((0, 0), (1, 1)), constant_values=ends)
        else:
            sign = np.sign(product) if name == "users" else 1
            tables[name] = table + np.float32(sign * np.sqrt(abs(product) / dim))
    return tables


class Link(Protocol):
    """How ratings stand to the score centre + unit × (user's row · item's row)."""

    @property
    def centre(self) -> Any: ...

    @property
    def unit(self) -> Any: ...

    def targets(self, ratings: np.ndarray) -> np.ndarray:
        """The product that each observed rating speaks for."""

    def scores(self, users: np.ndarray, ratings: np.ndarray) -> np.ndarray:
        """The score at which each of `users` is predicted to give each of `ratings`."""


class _Straight(NamedTuple):
    """The score is the rating."""

    centre: Any
    unit: Any

    def targets(self, ratings: np.ndarray) -> np.ndarray:
        return (ratings - self.centre) / self.unit

    def scores(self, users: np.ndarray, ratings: np.ndarray) -> np.ndarray:
        return ratings


class FactorMethod(RatingMethod):
    """Learns the tables `users` and `items`, in standard deviations of the ratings."""

    @property
    def has_biases(self) -> bool:
        return True

    def unclipped(self, params: Params, baseline: Baseline) -> Scorer:
        link = _Straight(self.has_biases * baseline.mean, baseline.unit)
        return product_scorer(params, baseline, link)

    def differentiable_scores(self, params: Params, rows: Rows) -> jax.Array:
        baseline = Baseline(**params["baseline"])
        return self.has_biases * baseline.mean + baseline.unit * self.products(params, rows)

    def products(self, params: Params, rows: Rows) -> jax.Array:
        """[rows, items], with the tables' constant columns held at 1."""
        users, items = own_rows(params["users"], rows.user), params["items"]
        if self.has_biases:
            users, items = users.at[:, -1].set(1), items.at[:, 0].set(1)
        return users @ items.T


def product_scorer(params: Params, baseline: Baseline, link: Link) -> FactorScorer:
    """The link's scores, and that of the bias estimate where the user or the item has no rating.

    Two further columns carry the bias estimate, so that one product covers all cases.
    """
    users, items = np.asarray(params["users"]), np.asarray(params["items"])
    item_counts = np.bincount(baseline.indices, minlength=len(items))
    items = items * (item_counts > 0)[:, None]
    fold_in = functools.cache(
        lambda: FoldIn(users[np.diff(baseline.indptr) > 0], items, item_counts)
    )

    def queries(rows: Rows) -> np.ndarray:
        new, counts = rows.to_scipy(), baseline.counts(rows.user)
        vectors = own(users, np.where(counts > 0, rows.user, -1))
        if new.nnz:
            counted = (rows.value != 0) & (item_counts[rows.item] > 0)
            vectors = fold_in().moved(
                vectors, counts, rows.replace(value=np.float32(counted)), link.targets(rows.value)
            )
        is_blank = counts + np.diff(new.indptr) == 0
        estimate = link.scores(rows.user, baseline.mean + baseline.user_biases(rows.user, new))
        return np.column_stack([vectors * ~is_blank[:, None], estimate - link.centre, is_blank])

    estimate = link.scores(np.full(len(items), -1), baseline.mean + baseline.item_bias)
    is_rated = item_counts > 0
    table = np.column_stack([link.unit * items, ~is_rated, is_rated * (estimate - link.centre)])
    return FactorScorer(queries, table, np.full(len(items), link.centre, np.float32))


class FoldIn:
    """Moves users' rows by ratings that were not trained on, as a Bayesian update would.

    The prior is the Gaussian that fits the trained users. A user's earlier ratings stiffen it, each
    as an average rating does. In one basis both are diagonal.
    """

    def __init__(self, users: np.ndarray, items: np.ndarray, item_counts: np.ndarray) -> None:
        self._mean = users.mean(axis=0)
        variances, axes = np.linalg.eigh((users - self._mean).T @ (users - self._mean) / len(users))
        whitening = axes * np.sqrt(np.maximum(variances, 0))
        whitened, shares = items @ whitening, np.float32(item_counts / item_counts.sum())
        spectrum, rotation = np.linalg.eigh(whitened.T * shares @ whitened)
        self._fixed = jax.device_put(
            (items, whitened @ rotation, whitening @ rotation, np.maximum(spectrum, 0))
        )

    def moved(
        self, vectors: np.ndarray, counts: np.ndarray, rows: Rows, ratings: np.ndarray
    ) -> np.ndarray:
        start = np.where(counts[:, None] > 0, vectors, self._mean)
        return np.asarray(_moved(start, counts, rows, ratings, *self._fixed))


@outer_jit
def _moved(
    start: jax.Array,
    counts: jax.Array,
    rows: Rows,
    ratings: jax.Array,
    items: jax.Array,
    rotated: jax.Array,
    basis: jax.Array,
    spectrum: jax.Array,
) -> jax.Array:
    errors = ratings - products.sampled_product(rows, start, items)
    ridge = counts[:, None] * spectrum + _NOISE
    change = solvers.ridge_rows(
        rows, errors, rotated, ridge, spectrum, jnp.zeros_like(start), _SOLVER_STEPS
    )
    return start + change @ basis.T
