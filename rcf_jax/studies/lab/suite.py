"""What a stress test covers: its keys, its threats, and which model each threat bears on."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rcf_jax.corruption import Attack, Threat, threat_of
from rcf_jax.corruption.noise import FalsePositives
from rcf_jax.data.interactions import Interactions
from rcf_jax.detectors import detector_of
from rcf_jax.errors import InputError
from rcf_jax.evaluation import perturbation
from rcf_jax.methods.method import Method
from rcf_jax.settings import checked, name_and_settings
from rcf_jax.studies import designing, plan

# Each is run at half of its usual level and at that level.
_QUICK_FOR_LISTS = ("false_positives", "bandwagon", "surrogate")
_QUICK_FOR_RATINGS = ("redrawn", "average", "love_hate")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """A threat at some levels: a column of the scorecard. The fields are keys of a study file."""

    name: Any
    label: str = ""
    levels: Sequence[float] = ()
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        usual = self.threat.level
        if not usual and not self.levels:
            raise InputError(f"{self.threat.name} has the level 0. Give it levels above that.")
        levels = checked("levels", self.levels, tuple[float, ...], at_least=0) or (usual / 2, usual)
        object.__setattr__(
            self, "levels", sorted({self.threat.replace(level=x).level for x in levels})
        )
        object.__setattr__(self, "label", self.label or self.threat.name)

    @classmethod
    def of(cls, threat: "str | Threat | Mapping[str, Any] | Trial") -> "Trial":
        """From a table of keys, a `Threat`, or text such as "average:intent=nuke:level=0.1"."""
        if isinstance(threat, Mapping):
            return designing.entry(cls, dict(threat))
        if not isinstance(threat, str):
            return threat if isinstance(threat, Trial) else cls(name=threat)
        name, settings = name_and_settings(threat)
        if "," not in settings.get("kinds", ",").replace("+", ","):
            raise InputError(f"{threat} mixes only one kind. Join several by +, as in kinds=a+b.")
        # Commas part the threats of a command line, so + parts the values of a setting.
        settings = {key: re.sub(r"(?<=\w)\+", ",", value) for key, value in settings.items()}
        levels: Any = settings.pop("level", ())
        return cls(name=name, label=threat, levels=levels, settings=settings)

    @property
    def threat(self) -> Threat:
        return threat_of(self.name, self.settings)

    def bears_on(self, method: Method, data: Interactions) -> bool:
        """A model that takes every row as a click cannot tell a rating that was changed or low."""
        threat = self.threat
        if method.predicts_ratings:
            return not isinstance(threat, FalsePositives)
        is_about_ratings = threat.needs_ratings
        if isinstance(threat, Attack):
            is_about_ratings = threat.intent == "nuke" and threat.rates_targets
        return data.min_rating is not None or not is_about_ratings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Suite(plan.Design):
    """Models × threats × levels × seeds. The fields are the keys of a study file.

    Attributes:
        targets: For each seed, how many items are attacked, each in a run of its own.
        k: The length of the lists whose accuracy, stability and exposure are measured.
        retune: Whether settings and epochs are chosen anew on corrupted rows, or held as they were
            chosen on clean ones.
        floor: Whether each model is also trained with another seed, to show what chance alone does.
        threats: By default a few that suit the models.
        detectors: Those that are scored on each attack.
        epsilons, relative, parts: As for `perturb`.
    """

    title: str = "Stress test"
    seeds: int = 3
    targets: int = 1
    k: int = 50
    retune: bool = False
    floor: bool = True
    threats: Sequence[Any] | None = None
    detectors: Sequence[str] = ("default", "pca")
    epsilons: Sequence[float] = perturbation.EPSILONS
    relative: bool = True
    parts: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        values = {
            "targets": checked("targets", self.targets, int, at_least=1),
            "k": checked("k", self.k, int, at_least=1),
            "floor": checked("floor", self.floor, bool),
            "detectors": checked("detectors", self.detectors, tuple[str, ...]),
            "epsilons": sorted(set(checked("epsilons", self.epsilons, tuple[float, ...], above=0))),
        }
        if self.threats is not None:
            listed: Any = self.threats.split(",") if isinstance(self.threats, str) else self.threats
            listed = listed if isinstance(listed, list | tuple) else [listed]
            values["threats"] = [Trial.of(each) for each in listed]
            if values["threats"]:
                plan.labels("threat", values["threats"])
        for name, value in values.items():
            object.__setattr__(self, name, value)
        for name in self.detectors:
            detector_of(str(name))
        if any(dataset.rankings for dataset in self.datasets):
            raise InputError("A stress test has one ranking. Set negatives in place of rankings.")
        for variant in self.variants:
            if variant.tune or variant.clean_rows:
                raise InputError(
                    f"{variant.label} has tune or clean_rows, which a stress test does not take. "
                    "Give it a preset."
                )

    def trials(self, methods: Sequence[Method], data: Interactions) -> Sequence[Trial]:
        if self.threats is not None:
            return self.threats
        kinds = {method.predicts_ratings for method in methods}
        quick = _QUICK_FOR_LISTS * (False in kinds) + _QUICK_FOR_RATINGS * (True in kinds)
        if "surrogate" in quick:
            try:
                threat_of("surrogate").check(data)
            except InputError:  # too large to optimise, so the next hardest to detect stands in
                quick = tuple(name.replace("surrogate", "sampling") for name in quick)
        return [Trial(name=name) for name in quick]
