"""The one loop. It runs phases, validates, stops, reports and checkpoints."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import DivergenceError
from rcf_jax.objectives.losses import Params
from rcf_jax.training import devices, hosts, mesh, preemption
from rcf_jax.training.checkpoints import Checkpoints
from rcf_jax.training.phases import Phase, State, copy_of

_log = logging.getLogger("rcf_jax")


class Epoch(NamedTuple):
    """A point on the learning curve. Either figure is None where it was not measured."""

    phase: str
    epoch: int
    loss: float | None
    validation: float | None

    @property
    def figures(self) -> dict[str, float]:
        """Those that were measured."""
        both = {"loss": self.loss, "validation": self.validation}
        return {name: value for name, value in both.items() if value is not None}


@dataclasses.dataclass(frozen=True)
class Trained:
    """The result of the loop.

    Attributes:
        params: What the last phase kept.
        stops: For each phase, the epoch that it kept.
        score: The validation score of `params`, if there was a validation.
        curve: Every epoch that was run.
    """

    params: Params
    stops: tuple[int, ...]
    score: float | None
    curve: tuple[Epoch, ...]


@dataclasses.dataclass
class _Run:
    """Everything that a resume needs. Keys are not here: they follow from the phase and epoch."""

    params: Params
    own: Any = None
    kept: Params | None = None
    epoch: int = 0
    best_epoch: int | None = None
    score: float | None = None
    stops: list[int] = dataclasses.field(default_factory=list)
    curve: list[Epoch] = dataclasses.field(default_factory=list)

    def is_beaten_by(self, score: float, sign: int) -> bool:
        return self.best_epoch is None or self.score is None or sign * (score - self.score) >= 0

    def save_if_due(self, checkpoints: Checkpoints) -> None:
        is_ending = preemption.is_noticed()
        if is_ending or checkpoints.due():
            record = dict(vars(self))
            arrays = {name: record.pop(name) for name in ("params", "own", "kept")}
            checkpoints.save(arrays | {"own": jax.tree.leaves(self.own)}, record)
        if is_ending:
            raise preemption.Preempted


def train(
    phases: Sequence[Phase],
    init: Callable[[jax.Array], Params],
    data: Interactions,
    key: jax.Array,
    *,
    validate: Callable[[Params], float] | None = None,
    sign: int = 1,
    stops: Sequence[int] | None = None,
    checkpoints: Checkpoints | None = None,
    report: Callable[[Phase, Epoch], None] | None = None,
) -> Trained:
    """Runs `phases` in order.

    Args:
        phases: What to run.
        init: From a key to the first parameters.
        data: The training rows.
        key: The source of all randomness.
        validate: Scores parameters. Without it no phase stops early.
        sign: 1 if a higher score is better, and −1 if a lower one is.
        stops: The epoch at which to end each phase, to replay an earlier run.
        checkpoints: Where to save progress, by the clock and on SIGTERM, and to resume from.
        report: Called after every epoch.
    """
    devices.make_room_for_programs()
    init_key, *phase_keys = jax.random.split(key, len(phases) + 1)
    saved = checkpoints.latest() if checkpoints else None
    run = _Run(init(init_key)) if saved is None else _Run(**saved)
    with preemption.deferred() if checkpoints else contextlib.nullcontext():
        for number in range(len(run.stops), len(phases)):
            phase = phases[number]
            last_epoch = phase.epochs if stops is None else stops[number]
            prepared = phase.prepare(data)
            fresh = phase.init(run.params, prepared)
            run.own = jax.tree.unflatten(jax.tree.structure(fresh), run.own) if run.epoch else fresh
            del fresh
            judge = validate and functools.partial(_judge, validate, phase, data)
            if phase.refines and run.score is not None and not run.epoch:
                run.kept, run.best_epoch = copy_of(run.params), 0
            while run.epoch < last_epoch and not _out_of_patience(phase, run):
                epoch_key = jax.random.fold_in(phase_keys[number], run.epoch)
                _advance(run, phase, prepared, epoch_key, judge, sign)
                if report:
                    report(phase, run.curve[-1])
                if checkpoints and run.epoch < last_epoch:
                    run.save_if_due(checkpoints)
            _finish(run, phase, judge)
            if checkpoints:
                run.save_if_due(checkpoints)
    params = phases[-1].present(run.params, data) if phases else run.params
    return Trained(params, tuple(run.stops), run.score, tuple(Epoch(*e) for e in run.curve))


def _judge(validate: Callable[[Params], float], phase: Phase, data: Any, params: Params) -> float:
    # Processes that rounded differently would stop at different epochs.
    return hosts.agreed(validate(phase.present(mesh.gathered(params), data)))


def _advance(
    run: _Run,
    phase: Phase,
    data: Any,
    key: jax.Array,
    validate: Callable[[Params], float] | None,
    sign: int,
) -> None:
    state, losses = phase.run_epoch(State(run.params, run.own, run.epoch), data, key)
    losses = np.asarray(losses)
    _refuse_divergence(phase, state, losses)
    run.params, run.own, run.epoch = state
    score = None
    if validate and (run.epoch % phase.validate_every == 0 or run.epoch == phase.epochs):
        score = validate(run.params)
    if phase.keep == "average":
        run.kept = _mean_with(run.kept or run.params, run.params, run.epoch)
    elif phase.keep == "last":
        run.score = score
    elif score is not None and run.is_beaten_by(score, sign):
        run.kept, run.best_epoch, run.score = copy_of(run.params), run.epoch, score
    loss = float(losses.mean(dtype=np.float64)) if losses.size else None
    run.curve.append(Epoch(phase.name, run.epoch, loss, score))


def _out_of_patience(phase: Phase, run: _Run) -> bool:
    if phase.patience is None or run.best_epoch is None:
        return False
    just_validated = run.epoch % phase.validate_every == 0
    return just_validated and run.epoch - run.best_epoch >= phase.patience


def _finish(run: _Run, phase: Phase, validate: Callable[[Params], float] | None) -> None:
    run.params = mesh.gathered(run.kept or run.params)
    if validate and phase.keep == "average":
        run.score = validate(run.params)
    if run.best_epoch == 0:
        _log.info("The phase %s never validated better than its start, which is kept.", phase.name)
    run.stops.append(run.epoch if run.best_epoch is None else run.best_epoch)
    run.own, run.kept, run.epoch, run.best_epoch = None, None, 0, None


def _refuse_divergence(phase: Phase, state: State, losses: np.ndarray) -> None:
    bad = np.flatnonzero(~np.isfinite(losses))
    if len(bad) or not _all_finite(state.params):
        steps = max(len(losses), 1)
        step = (state.epoch - 1) * steps + (bad[0] + 1 if len(bad) else steps)
        raise DivergenceError(
            f"Training diverged at step {step:,} (epoch {state.epoch} of the phase {phase.name}). "
            "Lower the learning rate, or regularise more."
        )


@jax.jit
def _all_finite(params: Params) -> jax.Array:
    return jnp.isfinite(sum(leaf.sum(dtype=float) for leaf in jax.tree.leaves(params)))


@jax.jit
def _mean_with(mean: Params, params: Params, count: int) -> Params:
    return jax.tree.map(lambda old, new: old + (new - old) / count, mean, params)
