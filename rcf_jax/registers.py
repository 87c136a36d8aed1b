"""Methods, threats and detectors by name."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rcf_jax.errors import InputError

_Kind = TypeVar("_Kind", bound=type)


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("rcf_jax.")


def name_in(table: Mapping[str, type], kind: type) -> str | None:
    return next((name for name, entered in table.items() if entered is kind), None)


def entering(table: dict[str, Any], what: str, name: str) -> Callable[[_Kind], _Kind]:
    """A class decorator that enters the class in `table`, but never in place of a built-in one."""

    def add(kind: _Kind) -> _Kind:
        if name in table and is_built_in(table[name]):
            raise InputError(f"{name!r} is a built-in {what}. Register yours under another name.")
        table[name] = kind
        return kind

    return add
