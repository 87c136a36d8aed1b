"""Scoring for the rating methods whose prediction is a product of two tables' rows."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels import decomposition, products, solvers
from rcf_jax.kernels.attribution import Attributor
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.decomposition import Person
from rcf_jax.kernels.fold_in import own_rows
from rcf_jax.kernels.rows import Rows, own
from rcf_jax.kernels.scoring import FactorScorer, Scorer
from rcf_jax.methods.rating import Baseline, RatingMethod, baseline_of, row_weights
from rcf_jax.objectives.losses import Params
from rcf_jax.training.descent import descent
from rcf_jax.training.phases import Phase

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

    def slopes(self, user: int, first: np.ndarray, last: np.ndarray) -> Any:
        """The mean change of a user's rating for a unit of the product, between two products."""


class _Straight(NamedTuple):
    """The score is the rating."""

    centre: Any
    unit: Any

    def targets(self, ratings: np.ndarray) -> np.ndarray:
        return (ratings - self.centre) / self.unit

    def scores(self, users: np.ndarray, ratings: np.ndarray) -> np.ndarray:
        return ratings

    def slopes(self, user: int, first: np.ndarray, last: np.ndarray) -> Any:
        return self.unit


class FactorMethod(RatingMethod):
    """Learns the tables `users` and `items`, in standard deviations of the ratings."""

    @property
    def has_biases(self) -> bool:
        return True

    def unclipped(self, params: Params, baseline: Baseline) -> Scorer:
        return product_scorer(params, baseline, self._link(baseline))

    def attributor(self, params: Params, history: Interactions) -> Attributor:
        link = self._link(baseline_of(params))
        return product_attributor(params, link, functools.partial(row_weights, history))

    def _link(self, baseline: Baseline) -> Link:
        return _Straight(self.has_biases * baseline.mean, baseline.unit)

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
    users, items, item_counts = _tables(params, baseline)
    fold_in = functools.cache(
        lambda: FoldIn(users[np.diff(baseline.indptr) > 0], items, item_counts)
    )
    described = np.asarray(params.get("described_users", np.zeros(1, bool)))

    def queries(rows: Rows) -> np.ndarray:
        new, counts = rows.to_scipy(), baseline.counts(rows.user) + own(described, rows.user)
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


def chunk_descent(update: Any, batches: Callable[[Interactions], Any], epochs: int) -> Phase:
    """The phase of a factorisation that takes its ratings in chunks."""
    # An epoch costs little more than a validation, and the best ones come late.
    every = max(epochs // 8, 1)
    return descent(
        "train", update, batches=batches, epochs=epochs, small_steps=True, validate_every=every
    )


def product_attributor(
    params: Params, link: Link, weights_of: Callable[[Person], np.ndarray]
) -> Attributor:
    """The terms of a history that is folded in afresh, whether or not it was trained on."""
    baseline = baseline_of(params)
    users, items, item_counts = _tables(params, baseline)
    fold_in = FoldIn(users[np.diff(baseline.indptr) > 0], items, item_counts)

    def terms(one: Person) -> np.ndarray:
        weights = weights_of(one)
        start, found = fold_in.terms(one._replace(values=weights), link.targets(one.values))
        found *= link.slopes(one.user, start, start + found.sum(axis=0))
        is_rated = item_counts[one.targets] > 0
        return (
            found
            if is_rated.all()
            else np.where(is_rated, found, baseline.bias_terms(one, weights))
        )

    return decomposition.by_user(terms)


def _tables(params: Params, baseline: Baseline) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The users' rows, the items' with zeros for those that have no rating, and their counts."""
    users, items = np.asarray(params["users"]), np.asarray(params["items"])
    # An id that a method knows by its features counts as having one rating more.
    item_counts = np.bincount(baseline.indices, minlength=len(items))
    item_counts += np.asarray(params.get("described_items", 0))
    return users, items * (item_counts > 0)[:, None], item_counts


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
        self._rotated, self._expected = whitened @ rotation, items @ self._mean
        self._fixed = jax.device_put(
            (items, self._rotated, whitening @ rotation, np.maximum(spectrum, 0))
        )

    def moved(
        self, vectors: np.ndarray, counts: np.ndarray, rows: Rows, ratings: np.ndarray
    ) -> np.ndarray:
        start = np.where(counts[:, None] > 0, vectors, self._mean)
        return np.asarray(_moved(start, counts, rows, ratings, *self._fixed))

    def terms(self, one: Person, ratings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean user's [k] products, and how each rating moves them. Values are weights."""
        factors = decomposition.ridge_terms(self._rotated, _NOISE, one)
        return self._expected[one.targets], factors * (ratings - self._expected[one.items])[:, None]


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
