"""Settings as frozen, validated dataclasses, whose values may also be given as text."""

import dataclasses
import math
import numbers
import operator
import re
import types
import typing
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeVar

from rcf_jax.errors import InputError, unknown_name

# The value of a setting that is still to be derived from the data or chosen on validation.
AUTO: Any = "auto"

_BOUNDS = {"at_least": operator.ge, "above": operator.gt, "below": operator.lt}
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}

_Named = TypeVar("_Named", bound="Settings")


def setting(
    default: Any,
    *,
    at_least: float | None = None,
    above: float | None = None,
    below: float | None = None,
    step: float | None = None,
    search: tuple[float, float] | list[Any] | None = None,
) -> Any:
    """Declares a setting and its bounds.

    Args:
        default: A value, or a function of (settings, training rows) that derives one. It may read
            the settings that are declared before it.
        at_least, above, below: Bounds on a number, or on each number of a tuple.
        step: Has the setting chosen on validation, unless the user gives it: the default is
            multiplied or divided by `step` for as long as that helps.
        search: What `tune` tries: the numbers from low to high, or a list of choices.
    """
    limits = {"at_least": at_least, "above": above, "below": below, "step": step, "search": search}
    metadata = {name: limit for name, limit in limits.items() if limit is not None}
    if step is None and not callable(default):
        return dataclasses.field(default=default, metadata=metadata)
    return dataclasses.field(default=AUTO, metadata=metadata | {"guess": default})


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Every subclass is a frozen dataclass that checks its fields against their annotations."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        hints, still_open = typing.get_type_hints(type(self)), self._open_fields()
        for field in dataclasses.fields(self):
            if field not in still_open:
                value = checked(
                    field.name, getattr(self, field.name), hints[field.name], **field.metadata
                )
                object.__setattr__(self, field.name, value)

    @property
    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def search_steps(self) -> dict[str, float]:
        """The step of each setting that is left to validation."""
        searched = (field for field in self._open_fields() if "step" in field.metadata)
        return {field.name: field.metadata["step"] for field in searched}

    @property
    def search_ranges(self) -> dict[str, tuple[float, float] | list[Any]]:
        """What `tune` tries for each setting that has an effect under the others."""
        live = (field for field in dataclasses.fields(self) if field.name not in self.idle_settings)
        return {
            field.name: field.metadata["search"] for field in live if "search" in field.metadata
        }

    @property
    def idle_settings(self) -> dict[str, str]:
        """The settings that have no effect under the others, each with the reason."""
        return {}

    def replace(self, **changes: Any) -> Self:
        for name in changes.keys() - self.settings.keys():
            raise unknown_name("setting", name, self.settings)
        return dataclasses.replace(self, **changes)

    def suited_to(self, data: Any) -> Self:
        """These settings, with every open one at its default for `data`."""
        suited = self
        for field in self._open_fields():
            guess = field.metadata["guess"]
            suited = suited.replace(
                **{field.name: guess(suited, data) if callable(guess) else guess}
            )
        return suited

    def _open_fields(self) -> list[dataclasses.Field[Any]]:
        guessed = (field for field in dataclasses.fields(self) if "guess" in field.metadata)
        return [field for field in guessed if is_open(getattr(self, field.name))]


def is_open(value: Any) -> bool:
    return isinstance(value, str) and value == AUTO  # an array would be compared cell by cell


def checked(name: str, value: Any, hint: Any, **limits: Any) -> Any:
    """`value` as the type `hint` and within the bounds of `setting`, or an error naming it."""
    bounds = {kind: limit for kind, limit in limits.items() if kind in _BOUNDS}
    try:
        return _converted(value, hint, bounds)
    except (ValueError, TypeError, KeyError):
        within = " and ".join(f"{kind.replace('_', ' ')} {at:,}" for kind, at in bounds.items())
        wanted = ", ".join(filter(None, [_described(hint), within]))
        raise InputError(f"{name}={value!r} is not valid: it must be {wanted}.") from None


def _converted(value: Any, hint: Any, bounds: dict[str, float]) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType) and type(None) in arguments:
        is_none = value is None or (isinstance(value, str) and value.lower() == "none")
        return None if is_none else _converted(value, arguments[0], bounds)
    if origin is Literal:
        return arguments[arguments.index(value)]
    if origin is tuple:
        if isinstance(value, str):
            value = [part for part in value.strip("()[]").split(",") if part.strip()]
        parts = [value] if isinstance(value, numbers.Number) else value
        return tuple(_converted(part, arguments[0], bounds) for part in parts)
    if hint is bool:
        return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
    if hint not in (int, float):
        return value
    number = float(value)
    fits = math.isfinite(number) and all(_BOUNDS[kind](number, at) for kind, at in bounds.items())
    if not fits or isinstance(value, bool) or (hint is int and not number.is_integer()):
        raise ValueError(value)
    return hint(number)


def _described(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return f"one of {', '.join(map(str, arguments))}"
    if origin is tuple:
        return f"a list in which each is {_described(arguments[0])}"
    return _described(arguments[0]) if arguments else _KINDS[hint]


def name_and_settings(text: str) -> tuple[str, dict[str, str]]:
    """Reads "name" or "name:key=value,key=value". A colon may stand for the comma.

    A comma before a digit belongs to a list of numbers, as in "hidden=64,32".
    """
    name, _, rest = text.partition(":")
    parts = [part.partition("=") for part in re.split(r":|,(?!\s*\d)", rest) if part.strip()]
    return name.strip(), {key.strip(): value.strip() for key, _, value in parts}


def looked_up(
    table: Mapping[str, type[_Named]], what: str, text: str
) -> tuple[_Named, dict[str, str]]:
    """The entry of `table` that `text` names, at its defaults, and the settings that follow it."""
    name, written = name_and_settings(text)
    if name not in table:
        raise unknown_name(what, name, table)
    return table[name](), written


def named(
    table: Mapping[str, type[_Named]], what: str, given: Any, settings: Mapping[str, Any]
) -> _Named:
    """An instance, or a text such as "pca:components=2", with `settings` changed."""
    found: Any
    found, written = (
        (given, {}) if isinstance(given, Settings) else looked_up(table, what, str(given))
    )
    return found.replace(**written | dict(settings))


def rounded(value: float) -> float:
    """To three significant digits, so that a derived setting can be read and typed."""
    return float(f"{value:.3g}")


def checked_seed(seed: int) -> int:
    return checked("seed", seed, int, at_least=0, below=2**32)
