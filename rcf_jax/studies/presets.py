"""Presets: a method's tuned settings and how they were found, in a small TOML file."""

import tomllib
from typing import Any, NamedTuple, Self

import tomli_w

from rcf_jax import files
from rcf_jax.errors import InputError
from rcf_jax.methods.method import METHODS, Method, method_of
from rcf_jax.registers import is_built_in

MethodLike = str | Method | type[Method]


class Preset(NamedTuple):
    method: str
    settings: dict[str, Any]
    found: dict[str, Any]

    @classmethod
    def read(cls, path: files.PathLike) -> Self:
        content: dict[str, Any] = {"settings": {}, "found": {}} | read_toml(path, "preset")
        kinds = {name: type(value) for name, value in content.items()}
        if kinds != {"method": str, "settings": dict, "found": dict}:
            raise InputError(
                f"{path} is not a preset, which holds only a method, [settings] and [found]. "
                "Give the path of one."
            )
        return cls(**content)

    def write(self, path: files.Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_text(path, tomli_w.dumps(_without_nulls(self._asdict())))


def _without_nulls(value: Any) -> Any:
    """TOML has no null, and a setting reads "none" as one."""
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    return "none" if value is None else value


def with_preset(
    method: MethodLike | None, path: files.PathLike | None, settings: dict[str, Any]
) -> tuple[Method, dict[str, Any]]:
    """A method (by default the preset's) under a preset and then `settings`, and all it was given.

    A preset also serves the plug-ins that extend its method.
    """
    if path is not None:
        preset = Preset.read(path)
        method, settings = method_of(method or preset.method, {}), preset.settings | settings
        is_plugin = not is_built_in(type(method))
        extends = is_plugin and isinstance(method, METHODS.get(preset.method, ()))
        if method.name != preset.method and not extends:
            raise InputError(f"{path} is a preset of {preset.method}. Give one of {method.name}.")
    if method is None:
        raise InputError("There is neither a model nor a preset. Name one.")
    return method_of(method, settings), settings


def read_toml(path: files.PathLike, kind: str) -> dict[str, Any]:
    path = files.path_of(path)
    try:
        return tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}. Check it.") from None
    except ValueError as error:
        raise InputError(f"The {kind} {path} is not TOML: {error}. Correct it.") from None
