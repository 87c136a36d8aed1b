"""Gradient descent as a phase: one compiled program runs a whole epoch."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.compiling import outer_jit, serial_jit
from rcf_jax.objectives.losses import Params
from rcf_jax.training import mesh, replicas
from rcf_jax.training.phases import Phase, State

_VALIDATIONS = 20


class Batches(Protocol):
    """A pytree of training data on the device."""

    @property
    def steps(self) -> Any:
        """The length of an epoch."""

    def plan(self, key: jax.Array) -> Any:
        """An epoch's plan, with a line for each step and perhaps some to spare."""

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
    small_steps: bool = False,
    **phase: Any,
) -> Phase:
    """A phase in which `updates` take turns on every batch, each with its own optimiser state.

    `small_steps` says that a step is too little work to share among a CPU's cores.
    """

    def init(params: Params, data: Batches) -> list[Any]:
        layout = _layout()
        return _init(layout.spread(params), updates, data, layout)

    def run_epoch(state: State, data: Batches, key: jax.Array) -> tuple[State, np.ndarray]:
        run = run_small_steps if small_steps else run_steps
        layout, team, steps = _layout(), replicas.team(), int(data.steps)
        params, own = layout.spread((state.params, state.own))
        arguments = params, own, updates, data, key, state.epoch, epochs, layout
        params, own, losses = team.run(run, arguments, steps) if team else run(*arguments, steps)
        return State(params, own, state.epoch + 1), np.asarray(mesh.gathered(losses))[:steps]

    # A falling rate does much of its good late, so patience is a share of the whole plan.
    usual: dict[str, Any] = {
        "patience": max(epochs // 3, 5),
        "validate_every": max(epochs // _VALIDATIONS, 1),
    }
    return Phase(
        name=name,
        epochs=epochs,
        prepare=lambda data: _layout().spread(batches(data)),
        init=init,
        run_epoch=run_epoch,
        **usual | phase,
    )


def _layout() -> mesh.Layout:
    """A replica keeps to one device, and any other training takes them all."""
    return mesh.Layout() if replicas.team() else mesh.Layout.over(mesh.training_devices())


@jax.jit
def _init(
    params: Params, updates: Sequence[Stepper], data: Batches, layout: mesh.Layout
) -> list[Any]:
    return layout.pinned([update.init(params, data) for update in updates])


def _run_steps(
    params: Params,
    states: list[Any],
    updates: Sequence[Stepper],
    data: Batches,
    key: jax.Array,
    epoch: int,
    epochs: int,
    layout: mesh.Layout,
    steps: int,
) -> tuple[Params, list[Any], jax.Array]:
    """One epoch. Returns the new parameters and states, and each step's summed loss."""
    plan_key, key = jax.random.split(key)
    plan = data.plan(plan_key)
    lines = len(jax.tree.leaves(plan)[0])
    keys = jax.random.split(key, (lines, len(updates)))

    def step(number: jax.Array, carry: tuple[Params, list[Any], jax.Array]) -> Any:
        (params, states, losses), new_states = carry, []
        line, own_keys = jax.tree.map(lambda each: each[number], (plan, keys))
        batch, progress = layout.divided(data.batch(line), data), (epoch + number / steps) / epochs
        total = jnp.float32(0)
        for update, state, key in zip(updates, states, own_keys, strict=True):
            params, state, loss = update.step(params, state, batch, key, progress)
            new_states.append(state)
            total += loss
        return layout.pinned((params, new_states, losses.at[number].set(total)))

    return layout.pinned(jax.lax.fori_loop(0, steps, step, (params, states, jnp.zeros(lines))))


run_steps = outer_jit(_run_steps, donate_argnames=("params", "states"))
run_small_steps = serial_jit(_run_steps, donate_argnames=("params", "states"))
