"""A study's design, from a TOML file or from the arguments of `compare` and `stress`."""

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
from rcf_jax.methods.method import method_of
from rcf_jax.settings import checked
from rcf_jax.studies import datasets, jobs, presets
from rcf_jax.studies.datasets import Dataset
from rcf_jax.studies.plan import Design, Particulars, Variant

_PATH_OPTIONS = ("path", "data_dir", "validation", "test", "titles")

_Entry = TypeVar("_Entry")
_Design = TypeVar("_Design", bound=Design)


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
        content, name = presets.read_toml(study, "study file"), pathlib.Path(study).stem
        found = _from_file(study, content, kind)
        sets = [dataclasses.replace(s, options=s.options | of_data) for s in found.datasets]
        found = dataclasses.replace(found, datasets=sets, **general)
    else:
        labelled = study.items() if isinstance(study, Mapping) else [(None, each) for each in study]
        name = data.name if isinstance(data, Interactions) else "data"
        name = pathlib.Path(data).name if isinstance(data, str | os.PathLike) else name
        variants = [_variant(label, model) for label, model in labelled]
        found = kind(datasets=[Dataset(name, data, of_data)], variants=variants, **general)
        content, name = {}, f"{command}-{name}"
    given = general | content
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
    name = method_of(model, {}).name.rpartition(".")[2]
    return Variant(label=label or (model if isinstance(model, str) else name), model=model)


def _from_file(path: files.PathLike, content: dict[str, Any], kind: type[_Design]) -> _Design:
    """The design in the `content` of a study file, whose paths are relative to itself."""
    path = pathlib.Path(path).expanduser()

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
