"""Scores that are sums over a history, taken apart into their terms, one user at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from rcf_jax.kernels.attribution import Attributor
from rcf_jax.kernels.neighbours import Cosine
from rcf_jax.kernels.scoring import Request
from rcf_jax.kernels.solvers import ImplicitRidge


class Person(NamedTuple):
    """A user's number, the [n] items and values of their history, and the [k] items to explain."""

    user: int
    items: np.ndarray
    values: np.ndarray
    targets: np.ndarray


def by_user(terms: Callable[[Person], np.ndarray]) -> Attributor:
    """From what gives the [n, k] terms of one person, whose history is not empty."""

    def attribute(request: Request, targets: np.ndarray) -> np.ndarray:
        history = request.history
        found = np.empty((history.nnz, targets.shape[1]), np.float32)
        for row in np.flatnonzero(np.diff(history.indptr)):
            at = slice(*history.indptr[row : row + 2])
            items, values = history.indices[at], history.data[at]
            found[at] = terms(Person(request.users[row], items, values, targets[row]))
        return found

    return attribute


def linear(weights: Any) -> Attributor:
    """For the scores XW, where W is dense or sparse."""
    table = weights.tocsc() if sparse.issparse(weights) else np.asarray(weights)
    return by_user(lambda one: one.values[:, None] * cells(table, one.items, one.targets))


def cells(table: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Where some rows and columns of an array, or of a CSC matrix, cross."""
    if sparse.issparse(table):
        return table[:, columns][rows].toarray()
    return table[np.ix_(rows, columns)]


def ridge_terms(table: Any, diagonal: Any, one: Person) -> np.ndarray:
    """For the p that minimises Σ xⱼ(p·qⱼ − yⱼ)² + Σ diagonal·p², the factor of each yⱼ in p·qᵢ.

    That is xⱼ qⱼᵀA⁻¹qᵢ, where A is the normal matrix (Hu, Koren and Volinsky, 2008).
    """
    roots, scale = np.sqrt(one.values)[:, None], np.float32(diagonal) ** -0.5
    known, wanted = roots * table[one.items] * scale, (table[one.targets] * scale).T

    def solved(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
        gram[np.diag_indices_from(gram)] += 1
        # SciPy has a BLAS of its own, and two pools of threads that take turns are 20 times slower.
        return np.linalg.solve(gram, right)

    if len(known) < table.shape[1]:  # the same, by the smaller of two systems
        return roots * solved(known @ known.T, known @ wanted)
    return roots * (known @ solved(known.T @ known, wanted))


def implicit_ridge(problem: ImplicitRidge) -> Attributor:
    """For the scores of the vector that solves `problem`, whose targets are all 1."""
    problem = jax.device_get(problem)
    return by_user(lambda one: ridge_terms(problem.table, problem.diagonal(one.values.sum()), one))


def through_neighbours(similar: Cosine, profiles: sparse.csr_array) -> Attributor:
    """For the sum of the nearest users' `profiles`, by similarity."""
    return by_user(lambda one: neighbour_terms(nearest(similar, profiles, one), profiles, one))


def nearest(similar: Cosine, profiles: sparse.csr_array, one: Person) -> sparse.csr_array:
    """[1, users] The person's similarity to each of their neighbours."""
    row = sparse.csr_array((one.values, one.items, [0, len(one.items)]), (1, profiles.shape[1]))
    return similar.nearest(row, np.array([one.user]))


def neighbour_terms(
    similarities: sparse.csr_array, profiles: sparse.csr_array, one: Person
) -> np.ndarray:
    """Each similarity is divided among the items in common, as its dot product is."""
    theirs = profiles[similarities.indices]
    common, votes = theirs[:, one.items], theirs[:, one.targets].toarray()
    dots = common @ one.values
    per_unit = np.divide(similarities.data, dots, np.zeros_like(dots), where=dots != 0)
    return one.values[:, None] * (common.T @ (per_unit[:, None] * votes))
