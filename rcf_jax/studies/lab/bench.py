"""One data set under one seed: its runs, each kept as one small file."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rcf_jax import files
from rcf_jax.corruption import THREATS, Attack, Corrupted, Threat, choose_targets
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.splits import Split
from rcf_jax.detectors import DETECTORS, detector_of
from rcf_jax.evaluation import perturbation
from rcf_jax.fitting import Trainer
from rcf_jax.methods.method import Method
from rcf_jax.registers import is_built_in
from rcf_jax.serving import storage
from rcf_jax.serving.model import Model, restore
from rcf_jax.studies import cleaning, jobs, workfolder
from rcf_jax.studies.lab import fits, measures
from rcf_jax.studies.lab.measures import Behaviour, Figures
from rcf_jax.studies.lab.suite import Suite, Trial
from rcf_jax.training import hosts

_KEY_LENGTH = 16
_MEASURES = 3  # raised when a cell gains a measure, so that all cover the same seeds


class Subject(NamedTuple):
    """A model under test: a method, and the cleaner that its rows go through first."""

    method: Method
    cleaner: str | None

    @property
    def leaves_accounts_out(self) -> bool:
        return self.cleaner is not None and cleaning.cleaner_of(self.cleaner, {}).by_account


@dataclasses.dataclass(frozen=True, eq=False)
class Dose:
    """A threat at one level, with its targets if it has any, applied to one seed's rows."""

    threat: Threat
    rows: Interactions
    seed: int

    @functools.cached_property
    def corrupted(self) -> Corrupted:
        return self.threat.apply(self.rows, self.seed)


@dataclasses.dataclass(frozen=True, eq=False)
class Bench:
    """Computes what its folder does not hold yet. A file is named by all that decides it.

    Attributes:
        room: The most rows that any run trains on. All runs share their compiled steps by it.
        members: The names of the methods that are in a blend, whose trainings are worth keeping.
        refit: Under `retune`, whether a model is trained again with the rows that it validated on.
    """

    suite: Suite
    split: Split
    seed: int
    folder: files.Path
    code: jobs.Code
    room: int = 0
    members: tuple[str, ...] = ()
    refit: bool = True
    _trainings: dict[str, dict[Any, Any]] = dataclasses.field(default_factory=dict)
    _clean: dict[Subject, Behaviour] = dataclasses.field(default_factory=dict)
    _cleaned: dict[tuple[str, str], Interactions] = dataclasses.field(default_factory=dict)

    def doses(self, trial: Trial, level: float) -> Iterator[Dose]:
        """An attack has one for each target. Each seed has its own targets."""
        threat, rows = trial.threat.replace(level=level), self.split.train_and_validation
        if not isinstance(threat, Attack) or threat.targets:
            yield Dose(threat, rows, self.seed)
            return
        count = min(self.suite.targets, rows.shape[1])
        for target in choose_targets(rows, count, self.seed, intent=threat.intent):
            yield Dose(threat.replace(targets=(target,)), rows, self.seed)

    def harmed(self, subject: Subject, dose: Dose) -> Figures:
        """The figures of a model that is trained on the corrupted rows."""

        def compute() -> Figures:
            corrupted, clean = dose.corrupted, self._behaviour(subject)
            found = self._behaviour_under(subject, dose)
            figures = found.against(clean, corrupted.targets, corrupted.audience)
            figures |= measures.damage(corrupted, self.split)
            return figures | measures.sifting(found.model, corrupted)

        return self._kept(compute, self._job(subject), self._described(dose), self.suite.k)

    def in_detail(self, subject: Subject, dose: Dose) -> dict[str, Any]:
        """Such a model's accuracy for each user, and its sifting. No clean model is needed."""

        def compute() -> dict[str, Any]:
            found = self._behaviour_under(subject, dose)
            return found.by_user.to_dict() | measures.sifting(found.model, dose.corrupted)

        job = self._job(subject), "by user", self.refit
        return self._kept(compute, *job, self._described(dose), self.suite.k)

    def retrained(self, subject: Subject, doses: Sequence[Dose]) -> list[Figures]:
        """The floor: what a new training seed alone does, for each of these doses of nothing."""

        def compute() -> list[Figures]:
            clean, rows = self._behaviour(subject), self.split.train_and_validation
            other = Behaviour(self._trained(subject, rows, self.seed + 2**31), self.split, clean.k)
            aims = (dose.corrupted for dose in doses)
            return [other.against(clean, each.targets, each.audience) for each in aims]

        described = [self._described(dose) for dose in doses]
        return self._kept(compute, self._job(subject), "retrained", described, self.suite.k)

    def accuracy(self, subject: Subject) -> Figures:
        """The clean model's accuracy, and then its fairness."""

        def compute() -> Figures:
            clean = self._behaviour(subject)
            return clean.accuracy | clean.fairness

        return self._kept(compute, self._job(subject), "accuracy", self.suite.k)

    def unharmed(self, subject: Subject, dose: Dose) -> Figures:
        """The clean model's own figures, with the dose's targets."""

        def compute() -> Figures:
            clean = self._behaviour(subject)
            return clean.against(clean, dose.corrupted.targets, dose.corrupted.audience)

        return self._kept(compute, self._job(subject), "clean", self._described(dose), self.suite.k)

    def perturbed(self, subject: Subject) -> list[dict[str, Any]]:
        """The rows of `perturb`, or none for a model that has no gradient."""
        suite = self.suite
        options: dict[str, Any] = {
            "relative": suite.relative,
            "parts": suite.parts,
            "cutoff": suite.k,
        }

        def compute() -> list[dict[str, Any]]:
            model = self._behaviour(subject).model
            try:
                found = perturbation.perturb(
                    model, self.split, suite.epsilons, seed=self.seed, **options
                )
            except perturbation.NotDifferentiable:
                return []
            return found.to_dict("records")

        return self._kept(compute, self._job(subject), suite.epsilons, options)

    def detected(self, detector: str, dose: Dose) -> Figures:
        def compute() -> Figures:
            return measures.detected(detector_of(detector), dose.corrupted, self.seed)

        # With nobody planted, all attacks are the same rows.
        return self._kept(
            compute, detector, self._plugins, dose.threat.level and self._described(dose)
        )

    def _kept(self, compute: Callable[[], Any], *job: Any) -> Any:
        name = workfolder.digest([_MEASURES, self._rows, self.seed, *job], _KEY_LENGTH)
        workfolder.shared({"run": name})
        path = self.folder / "cells" / f"{name}.json"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            hosts.once(files.write_json, path, compute())
        return json.loads(path.read_bytes())

    @functools.cached_property
    def _rows(self) -> list[str]:
        split = self.split
        return jobs.fingerprints(split.train, split.validation, split.test, split.test.negatives)

    def _job(self, subject: Subject) -> list[Any]:
        method, cleaner = subject
        uses_plugins = cleaner is not None or jobs.can_use_plugins(method)
        code = None
        if uses_plugins:
            code = [jobs.code_digest(method, ()), self._plugins, *method.file_digests]
        described = cleaner and str(cleaning.cleaner_of(cleaner, {}))
        return [
            method.name,
            method.settings,
            code,
            described,
            self.split.protocol,
            self.suite.retune and "on the corrupted validation rows",
        ]

    def _described(self, dose: Dose) -> list[Any]:
        return [
            dose.threat.name,
            dose.threat.settings,
            jobs.code_digest(dose.threat, ()),
            self._plugins,
        ]

    @functools.cached_property
    def _plugins(self) -> list[str]:
        """Digests of the code that a threat, a detector or a cleaner could name in its settings."""
        kinds = THREATS | DETECTORS | cleaning.CLEANERS
        own = [jobs.code_digest(kind, ()) for kind in kinds.values() if not is_built_in(kind)]
        return sorted(filter(None, {*own, jobs.code_digest(Threat, self.code)}))

    def _behaviour(self, subject: Subject) -> Behaviour:
        """That of the model of the clean rows, which is saved since every run is set beside it."""
        if subject not in self._clean:
            rows, place = self.split.train_and_validation, self._place(subject)
            model = _saved(place, subject.method, lambda: self._trained(subject, rows, self.seed))
            self._clean[subject] = Behaviour(model, self.split, self.suite.k)
        return self._clean[subject]

    def _behaviour_under(self, subject: Subject, dose: Dose) -> Behaviour:
        model = self._trained(subject, dose.corrupted.data, self.seed)
        return Behaviour(model, self.split, self.suite.k)

    def _trained(self, subject: Subject, rows: Interactions, seed: int) -> Model:
        defended = self._defended(subject.cleaner, rows)
        trainer = self._trainer(defended, seed)
        if self.suite.retune:
            held = fits.validation_among(defended, self.split, self.seed)
            model = trainer.fit(subject.method, held.history, held, self.refit and defended)
        else:
            model = trainer.replay(*self._chosen(subject.method), defended)
        # A defence keeps an account out of training, but the account is still served.
        return dataclasses.replace(model, history=rows) if subject.leaves_accounts_out else model

    def _trainer(self, rows: Interactions, seed: int) -> Trainer:
        """All models meet one set of rows in a row, so only the latest's trainings are kept."""
        done = self._trainings.get(key := rows.fingerprint(), {})
        self._trainings.clear()
        self._trainings[key] = done
        return fits.SharingTrainer(seed=seed, progress=False, members=self.members, done=done)

    def _defended(self, cleaner: str | None, rows: Interactions) -> Interactions:
        if cleaner is not None:
            key = cleaner, rows.fingerprint()
            if key not in self._cleaned:
                self._cleaned[key] = cleaning.cleaner_of(cleaner, {}).revised(rows, self.seed)
            rows = self._cleaned[key]
        return rows.replace(room=self.room)

    def _chosen(self, method: Method) -> tuple[Method, Sequence[int]]:
        """The settings and the epochs that validate best on the clean rows."""

        def compute() -> list[Any]:
            train = self.split.train.replace(room=self.room)
            trainer = Trainer(seed=self.seed, progress=False)
            model = trainer.fit(method, train, self.split.validation, False)
            return [model.method.settings, model.training["stops"]]

        settings, stops = self._kept(compute, self._job(Subject(method, None)), "chosen")
        return method.replace(**settings), stops

    def _place(self, subject: Subject) -> files.Path:
        job = [self._rows, self.seed, self._job(subject)]
        return self.folder / "models" / workfolder.name(subject.method.name, job, _KEY_LENGTH)


def _saved(folder: files.Path, method: Method, train: Callable[[], Model]) -> Model:
    if storage.is_model(folder):
        return restore(folder, type(method))
    hosts.once((model := train()).save, folder)
    return model
