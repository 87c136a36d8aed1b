"""A method is a list of phases. These are the kinds that need no gradient."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.objectives.losses import Params


class State(NamedTuple):
    """What an epoch changes: the parameters, the phase's own state, and the epochs done."""

    params: Params
    own: Any
    epoch: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Phase:
    """One stretch of training.

    Attributes:
        name: Shown in progress bars and learning curves.
        epochs: The planned length. Schedules follow it, even if the phase stops sooner.
        prepare: From the training rows to the `data` of the next two functions.
        init: From (params, data) to the phase's own state, such as an optimiser's.
        run_epoch: From (state, data, key) to the next state and the loss of each step. It may
            overwrite the state it is given.
        keep: What the phase ends with: the parameters that validated best, the last ones, or
            their mean over the epochs.
        patience: A phase that keeps the best stops after this many epochs without a better one.
        validate_every: Epochs between validations.
        refines: The parameters that it starts from compete to be the best, as epoch 0.
        present: From (params, training rows) to what is scored, if that needs more than training
            does. It is applied before each validation, and to the result of the last phase.
    """

    name: str
    epochs: int
    prepare: Callable[[Interactions], Any] = lambda data: data
    init: Callable[[Params, Any], Any] = lambda params, data: ()
    run_epoch: Callable[[State, Any, jax.Array], tuple[State, Any]]
    keep: Literal["best", "last", "average"] = "best"
    patience: int | None = None
    validate_every: int = 1
    refines: bool = False
    present: Callable[[Params, Interactions], Params] = lambda params, data: params


@jax.jit
def copy_of(params: Params) -> Params:
    """Parameters that survive the next epoch, which may overwrite its input."""
    return jax.tree.map(jnp.copy, params)


def sweeps(name: str, sweep: Callable[[Params, Any, jax.Array], Params], **phase: Any) -> Phase:
    """A phase whose epoch maps (params, data, key) to new parameters, as ALS and Gibbs do."""

    def run_epoch(state: State, data: Any, key: jax.Array) -> tuple[State, Any]:
        return State(sweep(state.params, data, key), (), state.epoch + 1), np.zeros(0)

    return Phase(name=name, run_epoch=run_epoch, **phase)


def closed_form(name: str, solve: Callable[[Interactions], Params]) -> Phase:
    """A phase that computes parameters from the rows in one go."""
    return sweeps(name, lambda params, data, _: params | solve(data), epochs=1, keep="last")


def in_turn(name: str, parts: Sequence[Phase], order: Sequence[int]) -> Phase:
    """A phase whose epoch is an epoch of each of `parts` in `order`, where one may recur.

    Each part keeps its own state. The first one's data, length and stopping rule serve for all.
    """

    def run_epoch(state: State, data: Any, key: jax.Array) -> tuple[State, Any]:
        params, own, losses = state.params, list(state.own), []
        for at, turn_key in zip(order, jax.random.split(key, len(order)), strict=True):
            (params, own[at], _), loss = parts[at].run_epoch(
                State(params, own[at], state.epoch), data, turn_key
            )
            losses.append(loss)
        return State(params, own, state.epoch + 1), np.concatenate(losses)

    def init(params: Params, data: Any) -> list[Any]:
        return [part.init(params, data) for part in parts]

    return dataclasses.replace(parts[0], name=name, init=init, run_epoch=run_epoch)
