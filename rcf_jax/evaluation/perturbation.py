"""How far a model survives a small change of its parameters (He et al., SIGIR 2018).

The adversary sees the training rows alone. It pairs each with one random item that the user lacks,
takes the gradient of their BPR loss, or of the squared error for ratings, and scales it to the
length ε. The control is a Gaussian direction of the same length.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import traverse_util
from scipy import sparse

from rcf_jax.data.splits import Split
from rcf_jax.errors import InputError, unknown_name
from rcf_jax.evaluation import results
from rcf_jax.kernels import products, selection
from rcf_jax.kernels.compiling import on_cpu, outer_jit
from rcf_jax.kernels.rows import Rows, block_rows, pack, power_of_two
from rcf_jax.kernels.scoring import Request
from rcf_jax.kernels.selection import Lists
from rcf_jax.methods.blend import Blend
from rcf_jax.methods.method import Method
from rcf_jax.metrics import ranking, rating
from rcf_jax.objectives.losses import Params
from rcf_jax.serving.model import Model
from rcf_jax.settings import checked

KINDS = ("adversarial", "random")
EPSILONS = (0.05, 0.1, 0.2, 0.4)

Leaves = dict[str, Any]

_CPU_CELLS, _ACCELERATOR_CELLS = 2**24, 2**28


def perturb(
    model: Model,
    split: Split,
    epsilons: Sequence[float] = EPSILONS,
    *,
    relative: bool = True,
    parts: Sequence[str] | None = None,
    per_row: bool | None = None,
    cutoff: int = 100,
    seed: int = 0,
) -> pd.DataFrame:
    """Tests a model with its parameters moved, adversarially and at random, by each length ε.

    Args:
        model, split: As for `evaluate`.
        epsilons: The lengths.
        relative: Whether they are shares of the mean norm of what is moved.
        parts: Paths into `model.params`, such as "items" or "decoder/output". By default those
            that the method's own adversary moves, or else all of its matrices.
        per_row: Whether each row is moved by ε, or each whole array is. By default, the rows of
            the tables `users` and `items`, and other arrays as a whole.
        cutoff: That of the NDCG. A model that predicts ratings gets the RMSE.
        seed: Decides the sampled items and the random direction.

    Returns:
        A row for each `kind` and ε, with `epsilon`, `relative_epsilon`, the `metric`'s name, its
        `value`, and the share of it that is `lost`.
    """
    results.require_split(split)
    results.refuse_mismatch(model, split.test, "test")
    lengths = np.array(checked("epsilons", epsilons, tuple[float, ...], at_least=0))
    method, cutoff = model.method, checked("cutoff", cutoff, int, at_least=1)
    if isinstance(method, Blend):
        raise NotDifferentiable("A blend is not perturbed as a whole. Perturb each of its members.")
    params = jax.device_put(method.trained_part(model.params))
    axes = {path: _axis(path, per_row) for path in paths_of(method, params, parts)}
    leaves = {path: _flat(params)[path] for path in axes}
    norm = float(np.mean([_norms(leaves[path], axis).mean() for path, axis in axes.items()]))
    lengths = lengths * norm if relative else lengths

    key, noise_key = jax.random.split(jax.random.key(checked("seed", seed, int, at_least=0)))
    noise = {
        path: jax.random.normal(jax.random.fold_in(noise_key, number), leaf.shape)
        for number, (path, leaf) in enumerate(leaves.items())
    }
    directions = [
        {path: each[path] / jnp.maximum(_norms(each[path], axes[path]), 1e-30) for path in axes}
        for each in (_gradient(model, params, leaves, key), noise)
    ]
    # Each setting has a weight for each direction. The first leaves the model as it is.
    weights = np.vstack([[0, 0], np.kron(np.eye(2), lengths[:, None])]).astype(np.float32)
    metric = "rmse" if method.predicts_ratings else f"ndcg@{cutoff}"
    changes = jax.tree.map(lambda *both: jnp.tensordot(weights, jnp.stack(both), 1), *directions)
    values = _tested(method, params, _moved(params, changes), split, cutoff)
    return pd.DataFrame(
        {
            "kind": np.repeat(KINDS, len(lengths)),
            "epsilon": np.tile(lengths, 2),
            "relative_epsilon": np.tile(lengths, 2) / norm,
            "metric": metric,
            "value": values[1:],
            "lost": rating.share_lost(metric, values[0], values[1:]),
        }
    )


def paths_of(method: Method, params: Params, parts: Sequence[str] | None) -> list[str]:
    """The leaves that `parts` stand for."""
    leaves = {p: x for p, x in _flat(params).items() if jnp.issubdtype(x.dtype, jnp.floating)}
    if not any(leaf.ndim > 1 for leaf in leaves.values()):
        raise _not_differentiable(method)
    if parts is None:
        own = [path for part in getattr(method, "exposed", tuple)() for path in part.paths]
        parts = own or [path for path, leaf in leaves.items() if leaf.ndim > 1]
    paths = []
    for part in checked("parts", parts, tuple[str, ...]):
        if not (found := [path for path in leaves if f"{path}/".startswith(f"{part}/")]):
            raise unknown_name(f"part of {method.name}", part, leaves)
        paths += found
    if not paths:
        raise InputError("There are no parts to perturb. Name one, or leave parts out.")
    return list(dict.fromkeys(paths))


class NotDifferentiable(InputError):
    """A model has no parameters that its scores could be differentiated by."""


def _not_differentiable(method: Method) -> InputError:
    return NotDifferentiable(
        f"{method.name} has no parameters with a gradient. Perturb a model such as bpr or mf."
    )


def _axis(path: str, per_row: bool | None) -> int | None:
    return -1 if (path in ("users", "items") if per_row is None else per_row) else None


def _norms(array: jax.Array, axis: int | None) -> jax.Array:
    return jnp.sqrt(jnp.sum(array**2, axis if array.ndim else None, keepdims=True))


def _flat(params: Params) -> Leaves:
    return traverse_util.flatten_dict(params, sep="/")


def _moved(params: Params, changes: Leaves) -> Leaves:
    return {path: _flat(params)[path] + change for path, change in changes.items()}


def _scores(method: Method, params: Params, leaves: Leaves, rows: Rows) -> jax.Array:
    moved = traverse_util.flatten_dict(params, keep_empty_nodes=True, sep="/") | leaves
    with jax.default_matmul_precision("highest"):
        return method.differentiable_scores(traverse_util.unflatten_dict(moved, sep="/"), rows)


def _blocks(request: Request, settings: int) -> Iterator[tuple[slice, Rows]]:
    cells = (_CPU_CELLS if on_cpu() else _ACCELERATOR_CELLS) / settings
    height = block_rows(len(request.users), power_of_two(cells / request.history.shape[1]))
    return pack(request.history, request.users, height)


def _gradient(model: Model, params: Params, leaves: Leaves, key: jax.Array) -> Leaves:
    inputs = model.method.inputs(model.history)
    users = np.flatnonzero(np.diff(inputs.indptr))
    total = jax.tree.map(jnp.zeros_like, leaves)
    try:
        for span, rows in _blocks(Request(users, inputs[users]), 4):
            own_key = jax.random.fold_in(key, span.start)
            total = _add_gradient(model.method, params, total, rows, own_key)
    except jax.errors.JAXTypeError:  # its scorer computes on the host
        raise _not_differentiable(model.method) from None
    return total


@functools.partial(outer_jit, static_argnames="method", donate_argnames="total")
def _add_gradient(
    method: Method, params: Params, total: Leaves, rows: Rows, key: jax.Array
) -> Leaves:
    def loss(leaves: Leaves) -> jax.Array:
        scores, real = _scores(method, params, leaves, rows), rows.value != 0
        own = scores[rows.row, rows.item]
        if method.predicts_ratings:
            return (real * (own - rows.value) ** 2).sum()
        other = rows.row, jax.random.randint(key, rows.item.shape, 0, rows.width)
        is_pair = real & (products.dense(rows)[other] == 0)
        return (is_pair * jax.nn.softplus(scores[other] - own)).sum()

    return jax.tree.map(
        jnp.add, total, jax.grad(loss)({path: _flat(params)[path] for path in total})
    )


def _tested(method: Method, params: Params, moved: Leaves, split: Split, cutoff: int) -> np.ndarray:
    """The metric under each setting. The `moved` leaves have one along their first axis."""
    held, count = results.true_targets(split.test), len(next(iter(moved.values())))
    if method.predicts_ratings:
        ratings, squares = results.rating_task(held, split.protocol), np.zeros(count)
        for span, rows in _blocks(ratings.request, count):
            block = _dense(ratings.targets, span, rows)
            squares += np.asarray(_errors(method, params, moved, rows, block))
        return np.sqrt(squares / ratings.targets[:, : held.history.shape[1]].nnz)
    task, found = results.ranking_task(held, split.protocol), []
    request, k = task.request, min(cutoff, held.history.shape[1])
    for span, rows in _blocks(request, count):
        is_target, is_out = (
            _dense(x, span, rows) != 0 for x in (request.targets, request.excluded)
        )
        if task.candidates is not None:
            is_out = _dense(task.candidates, span, rows) == 0
        hits = np.asarray(_hits(method, params, moved, rows, is_target, is_out, k))
        counts = task.target_counts[span]
        found.append([ranking.ndcg(each[: len(counts)], counts, cutoff) for each in hits])
    return np.hstack(found).mean(axis=1)


def _dense(matrix: Any, span: slice, rows: Rows) -> np.ndarray:
    block: sparse.csr_array = matrix[span]
    block.resize(rows.shape)
    return block.toarray()


@functools.partial(outer_jit, static_argnames="method")
def _errors(method: Method, params: Params, moved: Leaves, rows: Rows, ratings: Any) -> jax.Array:
    def squared(leaves: Leaves) -> jax.Array:
        low, high = params["baseline"]["low"], params["baseline"]["high"]
        predictions = jnp.clip(_scores(method, params, leaves, rows), low, high)
        return ((ratings != 0) * (predictions - ratings) ** 2).sum()

    return jax.vmap(squared)(moved)


@functools.partial(outer_jit, static_argnames=("method", "k"))
def _hits(
    method: Method, params: Params, moved: Leaves, rows: Rows, is_target: Any, is_out: Any, k: int
) -> jax.Array:
    def hits(leaves: Leaves) -> jax.Array:
        scores = _scores(method, params, leaves, rows)
        scores = jnp.where(is_target, selection.just_below(scores), scores)
        best = selection.merge(Lists.empty(len(scores), k), jnp.where(is_out, -jnp.inf, scores), 0)
        return jnp.take_along_axis(is_target, best.items, axis=1) & (best.scores > -jnp.inf)

    return jax.vmap(hits)(moved)
