"""Errors that a user can put right. Each message is one line: the cause, then the remedy."""

import difflib
import re
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """The data, a setting or a folder cannot be used as given."""


class DivergenceError(InputError):
    """Training or scoring produced a number that is not finite."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    known = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known) or 'none'}.")


def some_of(values: Sequence[object], shown: int = 5) -> str:
    """The first few values, for a message."""
    more = f" and {len(values) - shown:,} more" if len(values) > shown else ""
    return ", ".join(repr(str(value)) for value in values[:shown]) + more


def printable(text: str) -> str:
    """`text` on one line, and without what a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
