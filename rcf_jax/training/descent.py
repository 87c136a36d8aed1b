"""Gradient descent as a phase: one compiled program runs a whole epoch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import optax
from flax import struct

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.objectives.losses import Objective, Params
from rcf_jax.training.phases import Phase, State

_VALIDATIONS = 20


class Batches(Protocol):
    """A pytree of training data on the device."""

    def plan(self, key: jax.Array) -> Any:
        """An epoch's plan, with one line per step."""

    def batch(self, line: Any, /) -> Any:
        """The batch that a line of the plan stands for."""


# A pytree that maps progress, from 0 to 1, to that step's Optax transformation.
Optimiser = Callable[[Any], optax.GradientTransformation]


class CosineAdam(struct.PyTreeNode):
    """Adam whose rate falls to zero over the phase, with decoupled decay of the matrices."""

    learning_rate: float
    weight_decay: float = 0.0

    def __call__(self, progress: Any) -> optax.GradientTransformation:
        return optax.adamw(
            self.learning_rate * (1 + jnp.cos(jnp.pi * progress)) / 2,
            weight_decay=self.weight_decay,
            mask=functools.partial(jax.tree.map, lambda leaf: leaf.ndim > 1),
        )


class Update(struct.PyTreeNode):
    """One optimiser lowering one objective.

    Attributes:
        trains: The top-level parameters that it moves; all by default. It keeps no state for the
            others, so momentum cannot move them either.
    """

    objective: Objective
    optimiser: Optimiser
    trains: tuple[str, ...] | None = struct.field(pytree_node=False, default=None)

    def init(self, params: Params) -> optax.OptState:
        return self.optimiser(0.0).init(self._part(params))

    def step(
        self, params: Params, state: optax.OptState, batch: Any, key: jax.Array, progress: jax.Array
    ) -> tuple[Params, optax.OptState, jax.Array]:
        def total(part: Params) -> jax.Array:
            return self.objective(params | part, batch, key, progress).total()

        part = self._part(params)
        loss, gradient = jax.value_and_grad(total)(part)
        change, state = self.optimiser(progress).update(gradient, state, part)
        return params | optax.apply_updates(part, change), state, loss

    def _part(self, params: Params) -> Params:
        return {name: params[name] for name in self.trains or params}


def descent(
    name: str,
    *updates: Update,
    batches: Callable[[Interactions], Batches],
    epochs: int,
    **phase: Any,
) -> Phase:
    """A phase in which `updates` take turns on every batch, each with its own optimiser state."""

    def run_epoch(state: State, data: Batches, key: jax.Array) -> tuple[State, jax.Array]:
        params, own, losses = run_steps(
            state.params, state.own, updates, data, key, state.epoch, epochs
        )
        return State(params, own, state.epoch + 1), losses

    # A falling rate does much of its good late, so patience is a share of the whole plan.
    usual: dict[str, Any] = {
        "patience": max(epochs // 3, 5),
        "validate_every": max(epochs // _VALIDATIONS, 1),
    }
    return Phase(
        name=name,
        epochs=epochs,
        prepare=batches,
        init=lambda params, _: _init(params, updates),
        run_epoch=run_epoch,
        **usual | phase,
    )


@jax.jit
def _init(params: Params, updates: Sequence[Update]) -> list[optax.OptState]:
    return [update.init(params) for update in updates]


@functools.partial(outer_jit, donate_argnames=("params", "states"))
def run_steps(
    params: Params,
    states: list[optax.OptState],
    updates: Sequence[Update],
    data: Batches,
    key: jax.Array,
    epoch: int,
    epochs: int,
) -> tuple[Params, list[optax.OptState], jax.Array]:
    """One epoch. Returns the new parameters and states, and each step's summed loss."""
    plan_key, key = jax.random.split(key)
    plan = data.plan(plan_key)
    steps = len(jax.tree.leaves(plan)[0])

    def step(carry: tuple[Params, list[Any]], inputs: tuple[Any, ...]) -> tuple[Any, jax.Array]:
        (params, states), (line, keys, progress) = carry, inputs
        batch, new_states, total = data.batch(line), [], jnp.float32(0)
        for update, state, key in zip(updates, states, keys, strict=True):
            params, state, loss = update.step(params, state, batch, key, progress)
            new_states.append(state)
            total += loss
        return (params, new_states), total

    progress = (epoch + jnp.arange(steps) / steps) / epochs
    keys = jax.random.split(key, (steps, len(updates)))
    (params, states), losses = jax.lax.scan(step, (params, states), (plan, keys, progress))
    return params, states, losses
