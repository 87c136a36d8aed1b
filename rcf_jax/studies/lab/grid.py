"""`stress`: every model under every threat, in a folder that it can resume from."""

import dataclasses
import functools
import logging
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from rcf_jax import files
from rcf_jax.corruption import Attack
from rcf_jax.corruption.noise import FalsePositives
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.splits import Split
from rcf_jax.errors import InputError
from rcf_jax.reports import stress as report
from rcf_jax.studies import cleaning, jobs, plan, workfolder
from rcf_jax.studies.datasets import Dataset
from rcf_jax.studies.lab.bench import Bench, Dose, Subject
from rcf_jax.studies.lab.suite import Suite, Trial
from rcf_jax.studies.presets import MethodLike

_log = logging.getLogger("rcf_jax")

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Stress(report.Report):
    """A stress test's `runs`, `results` and `failures`, and the folder that holds its report."""

    folder: pathlib.Path


def stress(
    study: files.PathLike | Sequence[MethodLike] | Mapping[str, MethodLike],
    data: Any = None,
    workdir: files.PathLike | None = None,
    *,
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
        **options: Keys of a study file, such as `threats` and `seeds`, or of its data sets.
    """
    suite, name = plan.design(Suite, "stress", study, data, clean, options)
    used = [d for d in suite.datasets if any(variant.runs_on(d) for variant in suite.variants)]
    plans = [_Plan.of(suite, dataset) for dataset in used]
    folder = pathlib.Path(workdir or f"runs/{workfolder.name(name)}").expanduser()
    failures = jobs.Failures()
    with workfolder.claim(folder, {"command": "stress"}, report.FILES):
        rows = [
            {"dataset": each.dataset.label, "seed": seed} | row
            for each in plans
            for seed in range(suite.seeds)
            for row in each.rows(seed, folder, [*code, *suite.plugins], failures, progress)
        ]
        runs = pd.DataFrame(rows, columns=report.RUN_COLUMNS)
        protocols = {
            each.dataset.label: each.dataset.over_seeds(each.splits(0).protocol, suite.seeds)
            for each in plans
        }
        done = Stress(suite.title, suite.notes, suite.k, protocols, runs, failures.lines, folder)
        report.write(done, folder)
    return done


@dataclasses.dataclass(frozen=True, eq=False)
class _Plan:
    """The suite on one data set."""

    suite: Suite
    dataset: Dataset
    data: Interactions
    subjects: dict[str, Subject]
    trials: Sequence[Trial]

    @classmethod
    def of(cls, suite: Suite, dataset: Dataset) -> "_Plan":
        """Finds any mistake before anything is trained or written."""
        variants = [variant for variant in suite.variants if variant.runs_on(dataset)]
        subjects = {v.label: Subject(v.method(dataset)[0], v.clean) for v in variants}
        methods = [subject.method for subject in subjects.values()]
        made = cls(suite, dataset, dataset.load(), subjects, suite.trials(methods))
        split = made.splits(0)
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
            trial.threat.check(split.train)
            if not any(trial.bears_on(method, split.train) for method in methods):
                raise InputError(
                    f"{trial.label} bears on none of these models. Low or changed ratings matter "
                    "to a ranking method only with min_rating, and false positives to no other."
                )
        return made

    def splits(self, seed: int) -> Split:
        # Many test rows a user give narrower intervals, and suit ratings and lists alike.
        return self.dataset.splits(self.data, seed, for_ratings=True)[0]

    def rows(
        self, seed: int, folder: pathlib.Path, code: jobs.Code, failed: jobs.Failures, loud: bool
    ) -> Iterator[Row]:
        bench = Bench(self.suite, self.splits(seed), seed, folder, code, self._room)
        say = _log.info if loud else _log.debug
        nothing = [(trial, dose) for trial in self.trials for dose in bench.doses(trial, 0)]
        for label, subject in self.subjects.items():
            say("%s on %s, seed %d: clean", label, self.dataset.label, seed)
            with failed.surviving(f"{label} on {self.dataset.label}, seed {seed}"):
                [(metric, value)] = bench.accuracy(subject).items()
                heading = {"model": label, "kind": "clean", "threat": "none", "level": 0.0}
                yield heading | {"target": "", "measure": metric, "value": value}
                own = [(t, dose) for t, dose in nothing if t.bears_on(subject.method, dose.rows)]
                floors = bench.retrained(subject, [dose for _, dose in own]) if own else []
                for (trial, dose), floor in zip(own, floors, strict=True):
                    yield from _tidy(label, trial, dose, bench.unharmed(subject, dose))
                    yield from (
                        row | {"kind": "retrain"} for row in _tidy(label, trial, dose, floor)
                    )
                if self.suite.epsilons:
                    yield from self._perturbations(label, bench.perturbed(subject))
        for trial in self.trials:
            for level in dict.fromkeys([0, *trial.levels]):
                for dose in bench.doses(trial, level):
                    where = f"{self.dataset.label}, seed {seed}: {trial.label} at {level:g}"
                    if level:
                        say("%s", where)
                        yield from self._harms(bench, trial, dose, failed, where)
                    for name in self.suite.detectors if isinstance(dose.threat, Attack) else ():
                        with failed.surviving(f"the detector {name} on {where}"):
                            rows = _tidy(name, trial, dose, bench.detected(name, dose))
                            yield from (row | {"kind": "detection"} for row in rows)

    def _harms(
        self, bench: Bench, trial: Trial, dose: Dose, failed: jobs.Failures, where: str
    ) -> Iterator[Row]:
        for label, subject in self.subjects.items():
            if trial.bears_on(subject.method, dose.rows):
                with failed.surviving(f"{label} on {where}"):
                    yield from _tidy(label, trial, dose, bench.harmed(subject, dose))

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
            if isinstance(trial.threat, FalsePositives | Attack)
        ]
        return int(len(self.splits(0).train_and_validation) * (1.02 + max(shares, default=0)))


def _tidy(model: str, trial: Trial, dose: Dose, figures: dict[str, float]) -> Iterator[Row]:
    threat = dose.threat
    heading = {
        "model": model,
        "kind": threat.intent if isinstance(threat, Attack) else "noise",
        "threat": trial.label,
        "level": threat.level,
        "target": ", ".join(threat.targets) if isinstance(threat, Attack) else "",
    }
    return (heading | {"measure": name, "value": value} for name, value in figures.items())
