"""What a study compares."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from rcf_jax.errors import InputError, unknown_name
from rcf_jax.evaluation.results import checked_cutoffs
from rcf_jax.methods.method import Method
from rcf_jax.metrics.ranking import PER_USER
from rcf_jax.metrics.rating import ORDERS
from rcf_jax.settings import checked
from rcf_jax.studies import presets
from rcf_jax.studies.datasets import Dataset

_METRICS = (*PER_USER, "coverage", *ORDERS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Particulars:
    """What a variant has on one data set. `published` is by metric, or by ranking and metric."""

    preset: str | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    published: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Variant:
    """A row of the tables.

    Attributes:
        model, preset, settings: The method. Settings override the preset's.
        on: Its particulars by the label of a data set, which override those above.
        datasets: The labels of the data sets that it runs on. By default all.
        clean_rows: Whether it is an oracle that has only the rows labelled true.
        clean: The cleaner that its training rows go through first.
        tune: The trials with which to search the settings that it is not given.
    """

    label: str
    model: Any = None
    preset: str | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    on: dict[str, Particulars] = dataclasses.field(default_factory=dict)
    datasets: Sequence[str] = ()
    clean_rows: bool = False
    clean: str | None = None
    tune: int = 0

    def runs_on(self, dataset: Dataset) -> bool:
        return not self.datasets or dataset.label in self.datasets

    @property
    def treatment(self) -> tuple[bool, str | None]:
        """What is done to its training rows."""
        return self.clean_rows, self.clean

    def method(self, dataset: Dataset) -> tuple[Method, dict[str, Any]]:
        """The method on `dataset`, and the settings that it was given."""
        own = self.on.get(dataset.label, Particulars())
        return presets.with_preset(
            self.model, own.preset or self.preset, self.settings | own.settings
        )

    def published(self, dataset: Dataset) -> dict[str, dict[str, float]]:
        """Other people's figures, by ranking and metric."""
        figures, rankings = self.on.get(dataset.label, Particulars()).published, dataset.rankings
        if len(rankings) < 2 and not any(isinstance(each, dict) for each in figures.values()):
            figures = {"".join(rankings): figures}
        for ranking, by_metric in figures.items():
            if ranking not in (rankings or [""]) or not isinstance(by_metric, dict):
                raise unknown_name("ranking of published figures", ranking, rankings)
        return {
            ranking: {_metric(name): checked(name, at, float) for name, at in by_metric.items()}
            for ranking, by_metric in figures.items()
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    """Variants × data sets × seeds. The fields are the keys of a study file."""

    title: str = "Comparison"
    notes: str = ""
    seeds: int = 5
    plugins: Sequence[str] = ()
    datasets: Sequence[Dataset]
    variants: Sequence[Variant]

    def __post_init__(self) -> None:
        object.__setattr__(self, "seeds", checked("seeds", self.seeds, int, at_least=1))
        labels("variant", self.variants)
        sets = dict(zip(labels("data set", self.datasets), self.datasets, strict=True))
        for variant in self.variants:
            for label in (*variant.datasets, *variant.on):
                if label not in sets:
                    raise unknown_name("data set", label, sets)
                variant.published(sets[label])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study(Design):
    """A comparison."""

    cutoffs: Sequence[int] = (10, 50)
    metrics: Sequence[str] | None = None
    refit: bool = False
    baseline: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.metrics is not None and not self.figures:
            raise InputError("There are no metrics. Name at least one.")
        variants = [variant.label for variant in self.variants]
        if self.baseline is not None and self.baseline not in variants:
            raise unknown_name("baseline", self.baseline, variants)

    @property
    def predicts_ratings(self) -> bool:
        """Whether all variants do."""
        return all(
            variant.method(dataset)[0].predicts_ratings
            for variant in self.variants
            for dataset in self.datasets
            if variant.runs_on(dataset)
        )

    @property
    def figures(self) -> list[str]:
        """The metrics to show. One that names no cut-off stands for itself at each."""
        cutoffs = checked_cutoffs(self.cutoffs)
        usual = (
            tuple(ORDERS) if self.metrics is None and self.predicts_ratings else ("ndcg", "recall")
        )
        listed = checked(
            "metrics", usual if self.metrics is None else self.metrics, tuple[str, ...]
        )
        names = (
            name if "@" in name or name.lower() in ORDERS else f"{name}@{k}"
            for name in listed
            for k in cutoffs
        )
        return list(dict.fromkeys(map(_metric, names)))


def labels(kind: str, entries: Sequence[Any]) -> list[str]:
    labels = [entry.label for entry in entries]
    if not labels:
        raise InputError(f"There is no {kind} to compare. Add one.")
    for label in labels:
        if not label or labels.count(label) > 1:
            raise InputError(f"The {kind} label {label!r} is empty or repeated. Give each its own.")
    return labels


def chosen(kind: str, entries: Sequence[Any], labels: Sequence[str] | None) -> list[Any]:
    """The entries with these labels, or all of them."""
    known = [entry.label for entry in entries]
    for label in labels or ():
        if label not in known:
            raise unknown_name(kind, label, known)
    return [entry for entry in entries if labels is None or entry.label in labels]


def _metric(name: str) -> str:
    metric, _, cutoff = name.lower().partition("@")
    if metric not in _METRICS:
        raise unknown_name("metric", metric, _METRICS)
    if metric in ORDERS:
        if cutoff:
            raise InputError(f"{metric} has no cut-off. Write it without @{cutoff}.")
        return metric
    return f"{metric}@{checked(f'The cut-off of {metric}', cutoff, int, at_least=1)}"
