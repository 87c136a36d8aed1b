"""`tune`: searching a method's declared ranges on the validation rows."""

import dataclasses
import json
import logging
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from rcf_jax import files
from rcf_jax.data.splits import Split
from rcf_jax.errors import InputError
from rcf_jax.evaluation import results
from rcf_jax.evaluation.validation import Goal
from rcf_jax.fitting import Trainer
from rcf_jax.methods.blend import Blend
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
        trials: All that was tried, the defaults first. For a blend, those and its tuned members.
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
    fixed = jobs.changed_settings(method) | {name: method.settings[name] for name in settings}
    # A blend's members are searched one by one, which takes far fewer trials than all at once.
    searches = {_LEDGER: _Search.of(method, fixed)}
    if isinstance(method, Blend):
        members = method.replace(members=method.members_for(split.train)).by_label
        searches = {f"trials-{label}.json": _Search.of(each, {}) for label, each in members.items()}
    ranges = [each.ranges for each in searches.values()]
    if not any(ranges):
        raise InputError(f"{method.name} has no setting left to tune. Fix fewer, or just run it.")
    copies = [files.path_of(preset)] if preset else []
    if copies and copies[0].exists():
        Preset.read(copies[0])  # only a preset may be replaced
    suited = method.suited_to(split.train)
    results.require_targets(method, split.validation, split.protocol)
    suited.phases(split.train)
    job = jobs.identity(method, split, trainer.seed, False, code)
    job |= {"command": "tune", "ranges": ranges if isinstance(method, Blend) else ranges[0]}
    job["derived settings"] = suited.settings
    name = workfolder.name(f"tune-{method.name}-{split.data.name}", job)
    folder = files.path_of(workdir or f"runs/{name}")

    with workfolder.claim(folder, job, (_LEDGER, PRESET)):
        found = [
            each.trials(folder / ledger, split, trainer, trials, budget / sum(map(bool, ranges)))
            for ledger, each in searches.items()
        ]
        done = found[0]
        if isinstance(method, Blend):
            done = _blended(method, found, folder / _LEDGER, split, trainer)
        best = _best_preset(method, fixed, done, max(map(len, found)), split, trainer.seed)
        for path in (folder / PRESET, *copies):
            hosts.once(best.write, path)
    return Tuning(folder, method.replace(**best.settings), best, done)


class _Search(NamedTuple):
    """A method, and the ranges of the settings that it was not given."""

    method: Method
    ranges: dict[str, Any]

    @classmethod
    def of(cls, method: Method, fixed: dict[str, Any]) -> Self:
        given = fixed | jobs.changed_settings(method)
        return cls(method, {x: at for x, at in method.search_ranges.items() if x not in given})

    def trials(
        self, ledger: files.Path, split: Split, trainer: Trainer, count: int, seconds: float
    ) -> list[Trial]:
        count = count if self.ranges else 1
        done = _read(ledger)[:count]
        while len(done) < count and sum(trial.seconds for trial in done) < seconds:
            done.append(_next_trial(self.method, list(self.ranges), done, split, trainer))
            _write(ledger, done)
            _log.info("Trial %d of %d: %s", len(done), count, _described(done[-1]))
        return done


def _read(ledger: files.Path) -> list[Trial]:
    return [Trial(**trial) for trial in json.loads(ledger.read_text())] if ledger.exists() else []


def _write(ledger: files.Path, trials: Sequence[Trial]) -> None:
    hosts.once(files.write_json, ledger, [trial._asdict() for trial in trials])


def _blended(
    blend: Blend, found: Sequence[list[Trial]], ledger: files.Path, split: Split, trainer: Trainer
) -> list[Trial]:
    """The blend of its members' first trials, and that of their best, which may be no better."""
    members, done = blend.members_for(split.train), _read(ledger)
    picks = [own[0] for own in found], list(map(_best, members, found))
    if any(trial.state != "finished" for trial in picks[0]):
        picks = picks[1], picks[1]

    def tried(picked: Sequence[Trial]) -> Trial:
        started, own = time.monotonic(), zip(members, picked, strict=True)
        candidate = blend.replace(members=[each.replace(**trial.settings) for each, trial in own])
        described = workfolder.shared(candidate.suited_to(split.train).settings)
        for trial in done:
            if trial.settings["members"] == described["members"]:
                return trial
        suited, trained = trainer.validate(candidate, split.train, split.validation)
        settings, seconds = workfolder.shared(suited.settings), _seconds_since(started)
        done.append(Trial(settings, "finished", trained.score, [], seconds))
        _write(ledger, done)
        return done[-1]

    return list(map(tried, picks))


def _seconds_since(started: float) -> float:
    return hosts.agreed(round(time.monotonic() - started, 3))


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
        return Trial(settings, state, score, curve, _seconds_since(started))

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


def _best(method: Method, trials: Sequence[Trial]) -> Trial:
    finished = [trial for trial in trials if trial.state == "finished"]
    if not finished:
        raise InputError(f"Every trial of {method.name} failed. Fix other settings, or add trials.")
    return max(finished, key=lambda trial: Goal.of(method).sign * (trial.validation or 0))


def _best_preset(
    method: Method, fixed: dict[str, Any], trials: list[Trial], count: int, split: Split, seed: int
) -> Preset:
    name, goal, best = method.name, Goal.of(method), _best(method, trials)
    found = {
        "data": split.data.name,
        "protocol": split.cut if method.predicts_ratings else split.protocol,
        "seed": seed,
        "trials": count,
        "metric": goal.metric,
        "validation": best.validation,
        "validation_of_defaults": trials[0].validation,
    }
    found = {name: value for name, value in found.items() if value is not None}
    return Preset(name, fixed | best.settings, found)


def _described(trial: Trial) -> str:
    score = "" if trial.validation is None else f" at validation {trial.validation:.4f}"
    return f"{trial.state}{score} with {summary.settings(trial._asdict())}"
