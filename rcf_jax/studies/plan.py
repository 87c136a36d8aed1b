"""What a study compares, and reading that from a TOML file."""

import dataclasses
import os
import pathlib
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from rcf_jax import files
from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError, unknown_name
from rcf_jax.evaluation.results import checked_cutoffs
from rcf_jax.methods.method import Method, method_of
from rcf_jax.metrics.ranking import PER_USER
from rcf_jax.metrics.rating import ORDERS
from rcf_jax.settings import checked
from rcf_jax.studies import datasets, jobs, presets
from rcf_jax.studies.datasets import Dataset

_METRICS = (*PER_USER, "coverage", *ORDERS)
_PATH_OPTIONS = ("path", "data_dir", "validation", "test", "titles")

_Entry = TypeVar("_Entry")
_Design = TypeVar("_Design", bound="Design")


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


def design(
    kind: type[_Design],
    command: str,
    study: Any,
    data: Any,
    clean: str | None,
    options: dict[str, Any],
) -> tuple[_Design, str]:
    """The study that the arguments of `compare` or `stress` describe, and a name for its folder.

    Its plug-ins are imported.
    """
    keys = {field.name for field in dataclasses.fields(kind)} - {"plugins", "datasets", "variants"}
    general = {key: value for key, value in options.items() if key in keys}
    of_data = {key: value for key, value in options.items() if key not in keys}
    if isinstance(study, str | os.PathLike) != (data is None):
        raise InputError("Give either a study file, or a list of methods and the data.")
    if data is None:
        found, name = read(study, kind), pathlib.Path(study).stem
        sets = [dataclasses.replace(s, options=s.options | of_data) for s in found.datasets]
        found = dataclasses.replace(found, datasets=sets, **general)
    else:
        labelled = study.items() if isinstance(study, Mapping) else [(None, each) for each in study]
        name = data.name if isinstance(data, Interactions) else "data"
        name = pathlib.Path(data).name if isinstance(data, str | os.PathLike) else name
        variants = [_variant(label, model) for label, model in labelled]
        found = kind(datasets=[Dataset(name, data, of_data)], variants=variants, **general)
        name = f"{command}-{name}"
    given = general.keys() | (presets.read_toml(study, "study file") if data is None else {})
    if (folds := max(dataset.folds for dataset in found.datasets)) and "seeds" not in given:
        found = dataclasses.replace(found, seeds=folds)
    if clean:
        twins = [
            dataclasses.replace(v, label=f"{v.label} + {clean}", clean=clean)
            for v in found.variants
        ]
        found = dataclasses.replace(found, variants=[*found.variants, *twins])
    return found, name


def _variant(label: str | None, model: Any) -> Variant:
    if isinstance(model, str | os.PathLike) and pathlib.Path(model).suffix == ".toml":
        return Variant(label=label or str(model).removesuffix(".toml"), preset=str(model))
    return Variant(label=label or method_of(model, {}).name.rpartition(".")[2], model=model)


def read(path: files.PathLike, kind: type[_Design]) -> _Design:
    """Reads a study file, whose paths are relative to itself."""
    path = pathlib.Path(path).expanduser()
    content = presets.read_toml(path, "study file")

    def located(name: Any) -> Any:
        if isinstance(name, list):
            return list(map(located, name))
        return str(path.parent / pathlib.Path(_text("A path", name)).expanduser())

    def with_paths(table: dict[str, Any], *keys: str) -> dict[str, Any]:
        return table | {key: located(table[key]) for key in keys if key in table}

    def dataset(table: dict[str, Any]) -> Dataset:
        _refuse_unknown(table, datasets.OPTIONS | {"label", "name", "path"})
        options = with_paths(table, *_PATH_OPTIONS)
        sources = [options.pop(key) for key in ("name", "path") if key in options]
        if len(sources) != 1:
            raise InputError("A data set needs either a name or a path. Give one of them.")
        label = options.pop("label", table.get("name", table.get("path")))
        return Dataset(_text("A label", label), sources[0], options)

    def variant(table: dict[str, Any]) -> Variant:
        model = _text("A model", table.get("model", ""))
        made = entry(Variant, {"label": model} | with_paths(table, "preset"))
        own = (with_paths(each, "preset") for each in _tables("on", [*made.on.values()]))
        on = {label: entry(Particulars, each) for label, each in zip(made.on, own, strict=True)}
        return dataclasses.replace(made, on=on)

    try:
        content = with_paths(content, "plugins")
        for plugin in content["plugins"] if isinstance(content.get("plugins"), list) else ():
            jobs.import_plugin(plugin)  # a threat or a detector may be among what it registers
        entries = {
            key: [build(table) for table in _tables(key, content.get(key, []))]
            for key, build in (("datasets", dataset), ("variants", variant))
        }
        return entry(kind, {"title": path.stem} | content | entries)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _text(what: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"{what} is {value!r}. Write it as text in quotes.")
    return value


def entry(kind: type[_Entry], table: dict[str, Any]) -> _Entry:
    """A dataclass from a TOML table, whose keys and kinds of value must be its fields'."""
    hints, values = typing.get_type_hints(kind), dict(table)
    _refuse_unknown(table, set(hints))
    if "name" in hints.keys() - table.keys():
        raise InputError("A threat has no name. Give it one.")
    for key, value in table.items():
        hint = hints[key]
        if typing.get_origin(hint) is types.UnionType:
            hint = typing.get_args(hint)[0]  # TOML has no null
        container = typing.get_origin(hint)
        if hint in (int, bool):
            values[key] = checked(key, value, hint, **({"at_least": 0} if hint is int else {}))
        elif hint is str:
            _text(key, value)
        elif container is dict:
            _tables(key, [value])
        elif container is Sequence and not isinstance(value, list):
            raise InputError(f"{key} is {value!r}. Write it as a list in square brackets.")
        elif hint == Sequence[str]:
            values[key] = [_text(f"One of {key}", each) for each in value]
    return kind(**values)


def _tables(key: str, values: Any) -> list[dict[str, Any]]:
    if not isinstance(values, list):
        raise InputError(f"{key} is not a list of tables. Head each one [[{key}]].")
    if not all(isinstance(value, dict) for value in values):
        raise InputError(f"{key} holds a plain value. Write a table, as {{key = value}}.")
    return values


def _refuse_unknown(table: dict[str, Any], known: set[str]) -> None:
    for key in sorted(table.keys() - known):
        raise unknown_name("key", key, known)


def labels(kind: str, entries: Sequence[Any]) -> list[str]:
    labels = [entry.label for entry in entries]
    if not labels:
        raise InputError(f"There is no {kind} to compare. Add one.")
    for label in labels:
        if not label or labels.count(label) > 1:
            raise InputError(f"The {kind} label {label!r} is empty or repeated. Give each its own.")
    return labels


def _metric(name: str) -> str:
    metric, _, cutoff = name.lower().partition("@")
    if metric not in _METRICS:
        raise unknown_name("metric", metric, _METRICS)
    if metric in ORDERS:
        if cutoff:
            raise InputError(f"{metric} has no cut-off. Write it without @{cutoff}.")
        return metric
    return f"{metric}@{checked(f'The cut-off of {metric}', cutoff, int, at_least=1)}"
