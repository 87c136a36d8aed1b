"""Gradient descent as a phase: one compiled program runs a whole epoch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.objectives.losses import Params
from rcf_jax.training.phases import Phase, State

_VALIDATIONS = 20


class Batches(Protocol):
    """A pytree of training data on the device."""

    def plan(self, key: jax.Array) -> Any:
        """An epoch's plan, with one line per step."""

    def batch(self, line: Any, /) -> Any:
        """The batch that a line of the plan stands for."""


class Stepper(Protocol):
    """A pytree that moves the parameters, such as an `Update`."""

    def init(self, params: Params, data: Any, /) -> Any:
        """Its own first state, given the `Batches`."""

    def step(
        self, params: Params, state: Any, batch: Any, key: jax.Array, progress: jax.Array, /
    ) -> tuple[Params, Any, jax.Array]:
        """The new parameters and state, and the batch's loss."""


def descent(
    name: str,
    *updates: Stepper,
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
        init=lambda params, data: _init(params, updates, data),
        run_epoch=run_epoch,
        **usual | phase,
    )


@jax.jit
def _init(params: Params, updates: Sequence[Stepper], data: Batches) -> list[Any]:
    return [update.init(params, data) for update in updates]


@functools.partial(outer_jit, donate_argnames=("params", "states"))
def run_steps(
    params: Params,
    states: list[Any],
    updates: Sequence[Stepper],
    data: Batches,
    key: jax.Array,
    epoch: int,
    epochs: int,
) -> tuple[Params, list[Any], jax.Array]:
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
