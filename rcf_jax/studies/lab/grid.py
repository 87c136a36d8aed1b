"""`stress`: every model under every threat, in a folder that it can resume from."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from rcf_jax import files
from rcf_jax.corruption import Attack
from rcf_jax.corruption.noise import AddedRows
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.splits import Split
from rcf_jax.errors import InputError
from rcf_jax.methods.blend import Blend
from rcf_jax.reports import stress as report
from rcf_jax.studies import cleaning, designing, jobs, plan, workfolder
from rcf_jax.studies.datasets import Dataset
from rcf_jax.studies.lab.bench import Bench, Dose, Subject
from rcf_jax.studies.lab.suite import Suite, Trial
from rcf_jax.studies.presets import MethodLike
from rcf_jax.training import hosts

_log = logging.getLogger("rcf_jax")

Row = dict[str, Any]
Measuring = Callable[[], dict[str, float]]


@dataclasses.dataclass(frozen=True, eq=False)
class Stress(report.Report):
    """A stress test's `runs`, `results` and `failures`, and the folder that holds its report."""

    folder: files.Path


def stress(
    study: files.PathLike | Sequence[MethodLike] | Mapping[str, MethodLike],
    data: Any = None,
    workdir: files.PathLike | None = None,
    *,
    variants: Sequence[str] | None = None,
    clean: str | None = None,
    code: jobs.Code = (),
    progress: bool = True,
    **options: Any,
) -> Stress:
    """Leaves `report.html`, and the figures as CSV and JSON, in `workdir`.

    Called again, it computes only the runs that are missing. A model that fails under a threat is
    listed in `.failures`, and the rest go on.

    Args:
        study, data, clean, code, progress: As for `compare`. A defence is a cleaner.
        workdir: By default `runs/<study file's name>` or `runs/stress-<data>`.
        variants: The labels to run and show. The others' finished runs stay in the folder.
        **options: Keys of a study file, such as `threats` and `seeds`, or of its data sets.
    """
    suite, name = designing.design(Suite, "stress", study, data, clean, options)
    suite = dataclasses.replace(suite, variants=plan.chosen("variant", suite.variants, variants))
    used = [d for d in suite.datasets if any(variant.runs_on(d) for variant in suite.variants)]
    plans = [Plan.of(suite, dataset) for dataset in used]
    folder = files.path_of(workdir or f"runs/{workfolder.name(name)}")
    failures = jobs.Failures()
    with workfolder.claim(folder, {"command": "stress"}, report.FILES):
        rows = [
            {"dataset": each.dataset.label, "seed": seed} | row
            for each in plans
            for seed in range(suite.seeds)
            for row in each.rows(seed, folder, [*code, *suite.plugins], failures, progress)
        ]
        runs = pd.DataFrame(rows, columns=report.RUN_COLUMNS)
        protocols = {each.dataset.label: each.protocol for each in plans}
        done = Stress(suite.title, suite.notes, suite.k, protocols, runs, failures.lines, folder)
        hosts.once(report.write, done, folder)
    return done


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """The suite on one data set."""

    suite: Suite
    dataset: Dataset
    data: Interactions
    subjects: dict[str, Subject]
    trials: Sequence[Trial]

    @classmethod
    def of(cls, suite: Suite, dataset: Dataset) -> "Plan":
        """Finds any mistake before anything is trained or written."""
        variants = [variant for variant in suite.variants if variant.runs_on(dataset)]
        subjects = {v.label: Subject(v.method(dataset)[0], v.clean) for v in variants}
        methods = [subject.method for subject in subjects.values()]
        data = dataset.load()
        made = cls(suite, dataset, data, subjects, suite.trials(methods, data))
        split = made._first_split
        if split.test.cold:
            raise InputError(
                "A stress test needs ids with a history. Use a protocol that is not cold."
            )
        if len(split.test.history) != len(split.train_and_validation):
            raise InputError(
                "A stress test corrupts the rows of the users that it tests, so it cannot hold "
                "users out. Use another protocol."
            )
        for method, cleaner in subjects.values():
            method.suited_to(split.train).phases(split.train)
            if cleaner:
                cleaning.cleaner_of(cleaner, {})
        for trial in made.trials:
            trial.threat.replace(level=max(trial.levels)).check(split.train)
            if not any(trial.bears_on(method, split.train) for method in methods):
                raise InputError(
                    f"{trial.label} bears on none of these models. Low or changed ratings matter "
                    "to a ranking method only with min_rating, and false positives to no other."
                )
        return made

    @property
    def protocol(self) -> str:
        return self.dataset.over_seeds(self._first_split.protocol, self.suite.seeds)

    def bench(self, seed: int, folder: files.Path, code: jobs.Code) -> Bench:
        split = self._split(seed) if seed else self._first_split
        blends = (each.method for each in self.subjects.values() if isinstance(each.method, Blend))
        members = tuple(x.name for blend in blends for x in blend.members_for(split.train))
        return Bench(self.suite, split, seed, folder, code, self._room, members)

    @functools.cached_property
    def _first_split(self) -> Split:
        return self._split(0)

    def _split(self, seed: int) -> Split:
        # Many test rows a user give narrower intervals, and suit ratings and lists alike.
        return self.dataset.splits(self.data, seed, for_ratings=True)[0]

    def rows(
        self, seed: int, folder: files.Path, code: jobs.Code, failed: jobs.Failures, loud: bool
    ) -> Iterator[Row]:
        bench = self.bench(seed, folder, code)
        say = _log.info if loud else _log.debug
        for label in self.subjects:
            where = f"{label} on {self.dataset.label}, seed {seed}"
            say("%s: clean", where)
            yield from _or_failed(self._unharmed(bench, label), _clean(label), failed, where)
        for trial in self.trials:
            for level in dict.fromkeys([0, *trial.levels]):
                for dose in bench.doses(trial, level):
                    where = f"{self.dataset.label}, seed {seed}: {trial.label} at {level:g}"
                    if level:
                        say("%s", where)
                    for heading, figures in self._runs(bench, trial, dose):
                        rows = _tidy(heading, figures)
                        yield from _or_failed(
                            rows, heading, failed, f"{heading['model']} on {where}"
                        )

    def _unharmed(self, bench: Bench, label: str) -> Iterator[Row]:
        """The clean model, the floor under each threat, and the perturbations."""
        subject = self.subjects[label]
        yield from _tidy(_clean(label), functools.partial(bench.accuracy, subject))
        trials = [t for t in self.trials if t.bears_on(subject.method, bench.split.train)]
        nothing = [(trial, dose) for trial in trials for dose in bench.doses(trial, 0)]
        floors: list[dict[str, float]] = [{}] * len(nothing)
        if nothing and self.suite.floor:
            floors = bench.retrained(subject, [dose for _, dose in nothing])
        for (trial, dose), floor in zip(nothing, floors, strict=True):
            heading = _heading(label, trial, dose)
            yield from _tidy(heading, functools.partial(bench.unharmed, subject, dose))
            yield from _tidy(heading | {"kind": "retrain"}, floor.copy)
        # The accounts that a defence leaves out have no trained parameters to perturb.
        if self.suite.epsilons and not subject.leaves_accounts_out:
            yield from self._perturbations(label, bench.perturbed(subject))

    def _runs(self, bench: Bench, trial: Trial, dose: Dose) -> Iterator[tuple[Row, Measuring]]:
        for label, subject in self.subjects.items():
            if dose.threat.level and trial.bears_on(subject.method, dose.rows):
                yield _heading(label, trial, dose), functools.partial(bench.harmed, subject, dose)
        for name in self.suite.detectors if isinstance(dose.threat, Attack) else ():
            heading = _heading(name, trial, dose) | {"kind": "detection"}
            yield heading, functools.partial(bench.detected, name, dose)

    def _perturbations(self, label: str, found: list[Row]) -> Iterator[Row]:
        for row, level in zip(found, [*self.suite.epsilons] * 2, strict=False):
            names = {"accuracy_lost": "lost", row["metric"]: "value"}
            names |= {name: name for name in ("epsilon", "relative_epsilon")}
            heading = {"model": label, "kind": "perturbation", "level": level, "target": ""}
            heading["threat"] = f"{row['kind']} perturbation"
            yield from (heading | {"measure": name, "value": row[at]} for name, at in names.items())

    @functools.cached_property
    def _room(self) -> int:
        """More rows than any run is likely to have. One that has more compiles its own step."""
        shares = [
            1.3 * max(trial.levels)
            for trial in self.trials
            if isinstance(trial.threat, AddedRows | Attack)
        ]
        return int(len(self._first_split.train_and_validation) * (1.02 + max(shares, default=0)))


def _clean(model: str) -> Row:
    return {"model": model, "kind": "clean", "threat": "none", "level": 0.0, "target": ""}


def _heading(model: str, trial: Trial, dose: Dose) -> Row:
    threat = dose.threat
    return {
        "model": model,
        "kind": threat.intent if isinstance(threat, Attack) else "noise",
        "threat": trial.label,
        "level": threat.level,
        "target": ", ".join(threat.targets) if isinstance(threat, Attack) else "",
    }


def _tidy(heading: Row, measure: Measuring) -> Iterator[Row]:
    for name, value in measure().items():
        yield heading | {"measure": name, "value": value}


def _or_failed(rows: Iterator[Row], heading: Row, failed: jobs.Failures, where: str) -> list[Row]:
    """A run that fails leaves a row that says so, lest it be taken for one that was not due."""
    with failed.surviving(where):
        return list(rows)
    return [heading | {"measure": "failed", "value": 1.0}]
