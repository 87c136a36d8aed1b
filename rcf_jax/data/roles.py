"""Which column is what: by the user's word, by its name, or without a header by its first cells."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rcf_jax.data.cells import EARLIEST_TIME
from rcf_jax.data.interactions import VALUE_ROLES
from rcf_jax.data.tables import DATE, NUMBER, Table
from rcf_jax.errors import InputError, unknown_name

ROLES = ("user", "item", *VALUE_ROLES, "title", "review", "votes")
MOST_STARS = 10

Choices = Mapping[str, str | int | None]

_USERS = "user customer reviewer member visitor client account person profile reader listener buyer"
_ITEMS = "item movie product article book song track video game business news anime recipe film "
_ITEMS += "artist content venue poi joke app offer course post"
_FLAGS = "clicked click isclick isclicked liked like purchased bought watched converted target"


def _with(nouns: str, *endings: str) -> str:
    return " ".join(noun + ending for noun in nouns.split() for ending in endings)


# Names in order of preference. Two columns that are equally preferred are an ambiguity.
_NAMES = {
    "user": (f"user uid {_with(_USERS, 'id', 'idx')}", _USERS, "username sessionid session"),
    "item": (
        f"item iid asin isbn sku clickarticleid stockcode {_with(_ITEMS, 'id', 'idx')}",
        f"{_ITEMS} parentasin sid",
        f"title {_with(_ITEMS, 'title', 'name')}",
    ),
    "rating": (
        "rating ratings overall stars starrating bookrating userrating reviewrating",
        "score rate reviewscore",
        _FLAGS,
    ),
    "time": (
        "timestamp ts unixreviewtime unixtime clicktimestamp eventtime eventtimestamp timestampms",
        "time date datetime createdat ratedat reviewdate ratingdate eventdate invoicedate",
    ),
    "count": ("count counts plays playcount listencount listens clicks views", "quantity"),
    "weight": ("weight",),
    "label": ("label",),
    "title": (f"title {_with(_ITEMS, 'title')}", _with(_ITEMS, "name")),
    "review": ("reviewtext reviewbody reviewcontent", "review text comment"),
    "votes": (),
}
_KNOWN = {name for tiers in _NAMES.values() for tier in tiers for name in tier.split()}
_KNOWN -= {*_NAMES["review"][1].split()}  # as likely in a first row as in a header


def plain_name(name: str) -> str:
    """A column's name without case, punctuation or RecBole's type."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


def is_column_name(cell: str, choices: Choices) -> bool:
    chosen = [plain_name(each) for each in choices.values() if isinstance(each, str)]
    return (name := plain_name(cell)) in _KNOWN or (bool(name) and name in chosen)


def checked_choices(columns: Choices | None) -> dict[str, str | int | None]:
    """The `columns` option with digits as positions and empty text as None."""
    if not isinstance(columns, Mapping | None):
        raise InputError("columns must map roles to names or positions, as in {'user': 'uid'}.")
    choices: dict[str, str | int | None] = {}
    for role, column in (columns or {}).items():
        if role not in ROLES:
            raise unknown_name("column role", role, ROLES)
        text = "" if column is None else str(column).strip()
        if not text and role in ("user", "item"):
            raise InputError(f"The {role} column cannot be left out. Give its name or position.")
        choices[role] = int(text) if text.isdecimal() else text or None
    return choices


def find_column(table: Table, choice: str | int) -> int | None:
    """The position of the column with this name, failing that of this position."""
    for spelling in (str, plain_name) if table.has_header else ():
        names = [spelling(name) for name in table.names]
        if names.count(spelling(str(choice))) == 1:
            return names.index(spelling(str(choice)))
    return choice if isinstance(choice, int) and choice < len(table.names) else None


def assign_roles(table: Table, choices: Choices) -> dict[str, int]:
    """The position of each role's column."""
    roles: dict[str, int] = {}
    for role, choice in choices.items():
        if choice is None:
            continue
        position = find_column(table, choice)
        if position is None or position in roles.values():
            raise _unclear(table, f"has no single free column {choice!r} for the {role}", [role])
        roles[role] = position
    if table.has_header:
        for role in ROLES:
            if role not in choices and (position := named_column(table, role, roles)) is not None:
                roles[role] = position
    else:
        roles |= _roles_by_cells(table, roles, choices)
    if missing := [role for role in ("user", "item") if role not in roles]:
        problem = f"has no column that is plainly the {' or '.join(missing)}"
        remedy = "If the first line is data, set format=headerless." if table.has_header else ""
        raise _unclear(table, problem, missing, remedy)
    return {role: roles[role] for role in ROLES if role in roles}


def named_column(table: Table, role: str, taken: Mapping[str, int]) -> int | None:
    """The position of the column that has a usual name for `role` and no role yet."""
    free = {at: plain_name(name) for at, name in enumerate(table.names) if at not in taken.values()}
    for tier in _NAMES[role]:
        found = [at for at, name in free.items() if name in tier.split()]
        if len(found) > 1 and role not in ("title", "review"):
            rivals = " or ".join(map(table.describe, found))
            raise _unclear(table, f"could have its {role} in {rivals}", [role])
        if found:
            return found[0]
    return None


def _roles_by_cells(table: Table, taken: Mapping[str, int], choices: Choices) -> dict[str, int]:
    """User and item come first. Of the rest, dates are times and other numbers are ratings."""
    free = {
        at: [row[at] for row in table.sample if at < len(row) and row[at]]
        for at in range(len(table.names))
        if at not in taken.values()
    }
    roles = dict(zip([role for role in ("user", "item") if role not in taken], free, strict=False))
    for role, at in roles.items():
        if any(re.fullmatch(r"\d[.,]\d+", cell) or DATE.fullmatch(cell) for cell in free.pop(at)):
            raise _unclear(table, f"has fractions or dates where the {role} should be", [role])

    numbers = {at: _sampled_numbers(cells) for at, cells in free.items()}
    times = [at for at in free if _are_times(free[at], numbers[at])]
    ratings = [at for at in free if at not in times and 2 * len(numbers[at]) >= len(free[at]) > 0]
    has_value_third = 2 in ratings or 2 in map(taken.get, VALUE_ROLES)
    if has_value_third and ratings[-1:] == [3] and not times and _could_order_rows(numbers[3]):
        times = [ratings.pop()]
    if not ratings and 2 in free and 2 not in times and free[2]:
        ratings = [2]  # text where ratings belong is reported, never passed over
    for role, found in (("rating", ratings), ("time", times)):
        if role not in choices and len(found) > 1:
            remedy = "For lists of items, set format=adjacency."
            raise _unclear(table, f"has several columns that could be the {role}", [role], remedy)
        if role not in choices and found:
            roles[role] = found[0]
    return roles


def _sampled_numbers(cells: Sequence[str]) -> list[float]:
    return [float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)]


def _are_times(cells: Sequence[str], numbers: Sequence[float]) -> bool:
    # Spellings that cannot be parsed count too, so that they are reported and not passed over.
    spelling = rf"{DATE.pattern}|\d{{1,3}}(\W\d{{3}}){{2,}}|\d\d?\W\w{{3}}\W\d{{4}}"
    dates = sum(bool(re.fullmatch(spelling, cell)) for cell in cells)
    return 2 * (dates + sum(number >= EARLIEST_TIME for number in numbers)) > len(cells)


def _could_order_rows(numbers: Sequence[float]) -> bool:
    return max(numbers) > MOST_STARS or len(set(numbers)) == len(numbers)


def _unclear(table: Table, problem: str, roles: Iterable[str], remedy: str = "") -> InputError:
    example = ",".join(f"{role}=COLUMN" for role in roles)
    return InputError(
        f"{table.origin} {problem}. {table.listing()} Say which with columns={example}, by name "
        f"or by position from 0. {remedy}".strip()
    )


def refuse_doubtful(table: Table, role: str, position: int, values: np.ndarray) -> None:
    """Stops 0/1 outcomes and play counts from taking a role that the user did not give them."""
    if role not in ("rating", "count", "weight") or (values == 1).all():
        return
    name, column = table.names[position], f"{table.origin}: {table.describe(position)}"
    low, high = values.min(), values.max()
    is_binary = low in (-1, 0) and high <= 1 and ((values == low) | (values == 1)).all()
    if is_binary or plain_name(name) in _FLAGS.split():
        raise InputError(
            f"{column} looks like yes/no outcomes, yet ranking takes every row as a positive. "
            f"{table.listing()} Keep only the rows with a 1 by columns=rating={name} and "
            f"drop_below=1, keep all and let only evaluation see it by columns=label={name}, or "
            f"ignore it by columns={role}=."
        )
    is_called_rating = role == "rating" and table.has_header
    if role != "count" and high > (100 if is_called_rating else MOST_STARS):
        raise InputError(
            f"{column} reaches {high:g}, so it may not hold {role}s. {table.listing()} Say what "
            f"it holds with columns=count={name}, columns=time={name} or columns={role}={name}, "
            f"or ignore it by columns={role}=."
        )
