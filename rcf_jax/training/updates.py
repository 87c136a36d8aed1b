"""One gradient step: an objective, a weighting of its losses, and optimisers."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from rcf_jax.kernels import tables
from rcf_jax.objectives.denoising import Weighting
from rcf_jax.objectives.losses import Objective, Params

# A pytree that maps progress, from 0 to 1, to that step's Optax transformation.
Optimiser = Callable[[Any], optax.GradientTransformation]
Precision = Literal["default", "bfloat16", "float32"]

_ALGORITHMS = {"bfloat16": "BF16_BF16_F32", "float32": "highest"}


def _multiplying_in(precision: Precision) -> contextlib.AbstractContextManager[Any]:
    if precision == "default":
        return contextlib.nullcontext()
    return jax.default_matmul_precision(_ALGORITHMS[precision])


def cosine(rate: Any, progress: Any) -> jax.Array:
    return rate * (1 + jnp.cos(jnp.pi * progress)) / 2


class CosineAdam(struct.PyTreeNode):
    """Adam whose rate falls to zero over the phase, with decoupled decay of the matrices."""

    learning_rate: float
    weight_decay: float = 0.0

    def __call__(self, progress: Any) -> optax.GradientTransformation:
        return optax.adamw(
            cosine(self.learning_rate, progress),
            weight_decay=self.weight_decay,
            mask=functools.partial(jax.tree.map, lambda leaf: leaf.ndim > 1),
        )


class UpdateState(NamedTuple):
    optimiser: optax.OptState
    tables: dict[str, tables.TableState]
    memory: jax.Array | None


class Update(struct.PyTreeNode):
    """Lowers one objective.

    Attributes:
        optimiser: Moves the parameters that are not row tables.
        weighting: Weighs the objective's losses, as the denoisers do.
        row_rate: The first rate of row-wise Adagrad, which moves the row tables.
        row_tables: Pairs of a top-level parameter and the batch's field that holds its ids. The
            objective sees only the rows that the batch uses, and ids that point into those.
        trains: The top-level parameters that it moves; all by default. It keeps no state for the
            others, so momentum cannot move them either.
        precision: That of the matrix products. Parameters and sums stay in float32.
    """

    objective: Objective
    optimiser: Optimiser
    weighting: Weighting | None = None
    row_rate: float = 0.0
    row_tables: tuple[tuple[str, str], ...] = struct.field(pytree_node=False, default=())
    trains: tuple[str, ...] | None = struct.field(pytree_node=False, default=None)
    precision: Precision = struct.field(pytree_node=False, default="default")

    def init(self, params: Params, data: Any) -> UpdateState:
        remembers = self.weighting.remembers if self.weighting else 0
        return UpdateState(
            self.optimiser(0.0).init(self._dense(params)),
            {name: tables.TableState.of(params[name]) for name, _ in self.row_tables},
            jnp.zeros((data.capacity, remembers)) if remembers else None,
        )

    def step(
        self, params: Params, state: UpdateState, batch: Any, key: jax.Array, progress: jax.Array
    ) -> tuple[Params, UpdateState, jax.Array]:
        dense, used, kept = self._dense(params), {}, dict(state.tables)
        for name, field in self.row_tables:
            used[name], kept[name] = tables.excerpt(params[name], kept[name], getattr(batch, field))
        batch = (
            batch.replace(**{field: used[name].ids for name, field in self.row_tables})
            if used
            else batch
        )

        def total(dense: Params, rows: Params) -> tuple[jax.Array, jax.Array | None]:
            return self._total(params | dense | rows, state.memory, batch, key, progress)

        rows = {name: each.rows for name, each in used.items()}
        with _multiplying_in(self.precision):
            (loss, memory), (by_dense, by_rows) = jax.value_and_grad(total, (0, 1), has_aux=True)(
                dense, rows
            )
        change, optimiser = self.optimiser(progress).update(by_dense, state.optimiser, dense)
        params, rate = params | optax.apply_updates(dense, change), cosine(self.row_rate, progress)
        for name in used:
            params[name], kept[name] = tables.adagrad(
                params[name], kept[name], used[name], by_rows[name], rate
            )
        return params, UpdateState(optimiser, kept, memory), loss

    def _total(
        self,
        params: Params,
        memory: jax.Array | None,
        batch: Any,
        key: jax.Array,
        progress: jax.Array,
    ) -> tuple[jax.Array, jax.Array | None]:
        losses = self.objective(params, batch, key, progress)
        if self.weighting is None:
            return losses.total(), None
        recalled = jnp.zeros((len(losses.row), 0)) if memory is None else memory[losses.row]
        factor, recalled = self.weighting(jax.lax.stop_gradient(losses), recalled, progress)
        if memory is not None:
            rows = jnp.where(losses.is_positive, losses.row, len(memory))
            memory = memory.at[rows].set(recalled, mode="drop")
        return losses._replace(weight=losses.weight * factor).total(), memory

    def _dense(self, params: Params) -> Params:
        return {
            name: params[name]
            for name in self.trains or params
            if name not in dict(self.row_tables)
        }
