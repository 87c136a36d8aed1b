"""`tune`: searching a method's declared ranges on the validation rows."""

import dataclasses
import json
import logging
import time
from collections.abc import Sequence
from typing import Any

from rcf_jax import files
from rcf_jax.data.splits import Split
from rcf_jax.errors import InputError
from rcf_jax.evaluation import results
from rcf_jax.evaluation.validation import Goal
from rcf_jax.fitting import Trainer
from rcf_jax.methods.method import Method, method_of
from rcf_jax.reports import summary
from rcf_jax.settings import checked
from rcf_jax.studies import jobs, search, workfolder
from rcf_jax.studies.presets import MethodLike, Preset
from rcf_jax.studies.search import Trial
from rcf_jax.training import hosts
from rcf_jax.training.loop import Epoch

_log = logging.getLogger("rcf_jax")

TRIALS = 30
_LEDGER, PRESET = "trials.json", "preset.toml"


@dataclasses.dataclass(frozen=True, eq=False)
class Tuning:
    """A finished search.

    Attributes:
        folder: Where its files are.
        method: The method under the best settings, ready for `fit` or `run`.
        preset: The content of `preset.toml`.
        trials: All that was tried, the defaults first.
    """

    folder: files.Path
    method: Method
    preset: Preset
    trials: list[Trial] = dataclasses.field(repr=False)


class _Pruned(Exception):
    """Ends a trial from inside the training loop."""


def tune(
    method: MethodLike,
    split: Split,
    workdir: files.PathLike | None = None,
    *,
    trials: int = TRIALS,
    seconds: float | None = None,
    seed: int = 0,
    preset: files.PathLike | None = None,
    code: jobs.Code = (),
    progress: bool = True,
    **settings: Any,
) -> Tuning:
    """Leaves the settings that validate best in `workdir` as `preset.toml`.

    Called again, it resumes, or goes on to more trials or seconds.

    Args:
        method, seed, code, progress: As for `run`.
        split: Only its training and validation rows are used.
        workdir: By default `runs/tune-<method>-<data>-<digest of the job>`.
        trials: How many there are in all. The first is what `fit` does by default.
        seconds: No trial starts once they have taken this long in all.
        preset: Where to write the preset as well.
        **settings: Held fixed, and not searched.
    """
    method, trainer = method_of(method, settings), Trainer(seed=seed, progress=progress)
    trials = checked("trials", trials, int, at_least=1)
    budget = checked("seconds", seconds, float | None, above=0) or float("inf")
    fixed = jobs.changed_settings(method) | {name: getattr(method, name) for name in settings}
    names = [name for name in method.search_ranges if name not in fixed]
    if not names:
        raise InputError(f"{method.name} has no setting left to tune. Fix fewer, or just run it.")
    copies = [files.path_of(preset)] if preset else []
    if copies and copies[0].exists():
        Preset.read(copies[0])  # only a preset may be replaced
    suited = method.suited_to(split.train)
    results.require_targets(method, split.validation, split.protocol)
    suited.phases(split.train)
    job = jobs.identity(method, split, trainer.seed, False, code)
    job |= {"command": "tune", "ranges": {name: method.search_ranges[name] for name in names}}
    job["derived settings"] = suited.settings
    name = workfolder.name(f"tune-{method.name}-{split.data.name}", job)
    folder = files.path_of(workdir or f"runs/{name}")

    with workfolder.claim(folder, job, (_LEDGER, PRESET)):
        ledger = folder / _LEDGER
        saved = json.loads(ledger.read_text()) if ledger.exists() else []
        done = [Trial(**trial) for trial in saved[:trials]]
        while len(done) < trials and sum(trial.seconds for trial in done) < budget:
            done.append(_next_trial(method, names, done, split, trainer))
            hosts.once(files.write_json, ledger, [trial._asdict() for trial in done])
            _log.info("Trial %d of %d: %s", len(done), trials, _described(done[-1]))
        best = _best_preset(method, fixed, done, split, trainer.seed)
        for path in (folder / PRESET, *copies):
            hosts.once(best.write, path)
    return Tuning(folder, method.replace(**best.settings), best, done)


def _next_trial(
    method: Method, names: Sequence[str], earlier: Sequence[Trial], split: Split, trainer: Trainer
) -> Trial:
    started, data, sign = time.monotonic(), split.train, Goal.of(method).sign
    # What `fit` would choose on validation is chosen once, by the first trial.
    values = dict.fromkeys([*names, *method.search_steps])
    if earlier:
        values = earlier[0].settings | search.suggest(method, names, earlier, trainer.seed)
    curve: list[search.Point] = []
    planned: dict[str, int] = {}

    def watch(epoch: Epoch) -> None:
        if epoch.validation is not None:
            curve.append((epoch.phase, epoch.epoch / planned[epoch.phase], epoch.validation))
            if search.is_hopeless(curve, earlier, sign):
                raise _Pruned

    def ended(state: Any, score: float | None) -> Trial:
        settings = values if earlier else {name: getattr(suited, name) for name in values}
        seconds = hosts.agreed(round(time.monotonic() - started, 3))
        return Trial(settings, state, score, curve, seconds)

    try:
        candidate = method.replace(**values) if earlier else method
        suited = candidate.suited_to(data)
        planned |= {phase.name: phase.epochs for phase in suited.phases(data)}
        watched = trainer.replace(watch=watch) if earlier else trainer
        suited, trained = watched.validate(candidate, data, split.validation)
    except _Pruned:
        return ended("pruned", sign * max(sign * score for *_, score in curve))
    except InputError as error:  # divergence, or values that do not go together
        _log.warning("%s", error)
        return ended("failed", None)
    if not earlier:  # it may have trained many times, and only the chosen curve counts
        for epoch in trained.curve:
            watch(epoch)
    return ended("finished", trained.score)


def _best_preset(
    method: Method, fixed: dict[str, Any], trials: Sequence[Trial], split: Split, seed: int
) -> Preset:
    name, goal = method.name, Goal.of(method)
    finished = [trial for trial in trials if trial.state == "finished"]
    if not finished:
        raise InputError(f"Every trial of {name} failed. Fix other settings, or add trials.")
    best = max(finished, key=lambda trial: goal.sign * (trial.validation or 0))
    found = {
        "data": split.data.name,
        "protocol": split.cut if method.predicts_ratings else split.protocol,
        "seed": seed,
        "trials": len(trials),
        "metric": goal.metric,
        "validation": best.validation,
        "validation_of_defaults": trials[0].validation,
    }
    found = {name: value for name, value in found.items() if value is not None}
    return Preset(name, fixed | best.settings, found)


def _described(trial: Trial) -> str:
    score = "" if trial.validation is None else f" at validation {trial.validation:.4f}"
    return f"{trial.state}{score} with {summary.settings(trial._asdict())}"
