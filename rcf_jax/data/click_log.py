"""A log of clicks, with what each person did after the click and, here and there, an answer."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.data import cells, files, reading, roles
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.tables import Column, ReadOptions, Table
from rcf_jax.errors import InputError, some_of

_DWELL_NAMES = ("dwell", "timespent|timeonpage|(read|watch|play|view|stay)(ing)?time", "duration")
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|idx|index)$|[a-z](Id|ID)$|^Unnamed: |^$")
_VERDICT_NAME = re.compile(r"rating|stars|^(overall|score|label|weight)$")
_CLICK_NAMES = ("click", "clicked", "isclick", "isclicked")
_ONLY_IF_ASKED = ("rating", "count", "weight", "label", "review")


@dataclasses.dataclass(frozen=True, eq=False)
class ClickLog:
    """One row for each click, in the order of the files, so that a pair may repeat.

    Attributes:
        rows: Who clicked what, and when.
        liked: 1, 0, or NaN where there is no answer.
        behaviour: A float64 column for each measure, with NaN where a cell is missing.
        dwell: The name of the measure that is the dwell time, if there is one.
    """

    rows: Interactions
    liked: np.ndarray
    behaviour: pd.DataFrame
    dwell: str | None

    def without(self, pairs: Interactions) -> "ClickLog":
        """The log, in which the answers and the behaviour of these pairs are missing."""
        rows = self.rows
        is_hidden = pairs.renumbered(rows.user_ids, rows.item_ids).has_pairs(rows)
        note = f"The answers and the behaviour of {is_hidden.sum():,} held-out clicks are not read."
        return ClickLog(
            rows.replace(notes=(*rows.notes, note)),
            np.where(is_hidden, np.nan, self.liked),
            self.behaviour.mask(pd.Series(is_hidden), axis=0),
            self.dwell,
        )


def read_click_log(
    source: Any,
    label: str | int = "satisfied",
    behaviour: Sequence[str | int] | None = None,
    dwell: str | int | None = None,
    liked_from: float | None = None,
    columns: roles.Choices | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
) -> ClickLog:
    """Reads a file, a glob, a folder or a frame. `satisfaction` explains the arguments."""
    if isinstance(source, Interactions):
        raise InputError("Loaded data has no behaviour columns. Pass the log's path or its frame.")
    choices = roles.checked_choices(columns)
    if choices.get("weight") is not None:
        raise InputError("The weights are what is learned here. Leave weight out of columns.")
    named = [label, *(behaviour or ()), *([] if dwell is None else [dwell])]
    known = {**choices, **{str(each): each for each in named}}
    is_name = functools.partial(roles.is_column_name, choices=known)
    tables = files.open_tables(source, ReadOptions(format, encoding, is_name))
    first, label_at = tables[0], _position(tables[0], label, "label")

    asked = choices.get("label")
    tests_on_answers = asked is not None and roles.find_column(first, asked) == label_at
    choices = dict.fromkeys(_ONLY_IF_ASKED) | choices
    choices |= {"label": None} if tests_on_answers else {}
    rows = reading.from_tables(tables, choices).replace(name=files.name_of(source))
    assigned = roles.assign_roles(first, choices)
    taken = {at: role for role, at in assigned.items()}
    if label_at in taken:
        raise InputError(
            f"{first.origin}: {first.describe(label_at)} cannot be both the label and the "
            f"{taken[label_at]}. Name another column for one of them."
        )
    taken[label_at] = "label"

    free = [at for at in range(len(first.names)) if at not in taken]
    flags = [at for at in free if roles.plain_name(first.names[at]) in _CLICK_NAMES]
    chosen = [_free_position(first, each, "behaviour", taken) for each in behaviour or ()]
    dwell_at = None if dwell is None else _free_position(first, dwell, "dwell", taken)
    chosen += [] if dwell_at is None else [dwell_at]
    unasked = [at for at in free if behaviour is None and not _is_id_or_verdict(first.names[at])]
    found = _read(tables, [assigned["user"], label_at, *flags, *chosen, *unasked])
    for at in flags:
        _refuse_unclicked(found[at])
    chosen = sorted({*chosen, *(at for at in unasked if _are_measures(found[at]))})
    if not chosen:
        raise InputError(
            f"{first.origin} has no column of behaviour to learn from. {first.listing()} Add "
            "numbers such as the dwell time, or name their columns with behaviour."
        )
    measures = {first.names[at]: _values(found[at], "a number") for at in chosen}
    liked = _liked(first, label_at, _values(found[label_at], "a number, yes or no"), liked_from)

    used = taken | dict.fromkeys(chosen, "behaviour")
    rows = rows.replace(notes=(*rows.notes[:-1], _summary(first, used, len(rows))))
    rows = rows.replace(label=liked == 1) if tests_on_answers else rows
    dwell = _usual_dwell(list(measures)) if dwell_at is None else first.names[dwell_at]
    return ClickLog(rows, liked, pd.DataFrame(measures), dwell)


def _position(table: Table, choice: str | int, option: str) -> int:
    text = str(choice).strip()
    position = roles.find_column(table, int(text) if text.isdecimal() else text)
    if position is None:
        raise InputError(
            f"{table.origin} has no single column {choice!r}. {table.listing()} Say which with "
            f"{option}=COLUMN, by name or by position from 0."
        )
    return position


def _free_position(table: Table, choice: str | int, option: str, taken: dict[int, str]) -> int:
    if (position := _position(table, choice, option)) in taken:
        role = taken[position]
        freeing = "" if role in ("user", "item", "label") else f", or free it with columns={role}="
        raise InputError(
            f"{table.origin}: {table.describe(position)} is the {role}, so it cannot be behaviour "
            f"too. Leave it out of {option}{freeing}."
        )
    return position


def _usual_dwell(names: Sequence[str]) -> str | None:
    found = (x for usual in _DWELL_NAMES for x in names if re.search(usual, roles.plain_name(x)))
    return next(found, None)


def _is_id_or_verdict(name: str) -> bool:
    return bool(_ID_NAME.search(name) or _VERDICT_NAME.search(roles.plain_name(name)))


def _read(tables: Sequence[Table], positions: Sequence[int]) -> dict[int, list[Column]]:
    """The columns that the first shard has at `positions`, from each shard in one pass.

    The first of them should have no empty cell, which keeps text files on their fast path.
    """
    positions = list(dict.fromkeys(positions))
    shards = [
        table.columns([_in_shard(table, tables[0], at) for at in positions]) for table in tables
    ]
    return {at: list(parts) for at, *parts in zip(positions, *shards, strict=True)}


def _in_shard(table: Table, first: Table, position: int) -> int:
    name = first.names[position]
    if (at := position if table.names == first.names else roles.find_column(table, name)) is None:
        raise InputError(
            f"{table.origin} has no single column {name!r}, which {first.origin} has. Add it, "
            "name the behaviour columns, or name only files that belong together."
        )
    return at


def _are_measures(parts: Sequence[Column]) -> bool:
    """Whether a column that nobody named is behaviour, which it is if it holds mostly numbers."""
    if re.search(_DWELL_NAMES[0], roles.plain_name(parts[0].table.names[parts[0].position])):
        return True  # so that "1:05" or "12 s" is reported, and not passed over
    if any(pa.types.is_nested(x.cells.type) or pa.types.is_binary(x.cells.type) for x in parts):
        return False
    numbers = np.concatenate([_filled_numbers(part)[1] for part in parts])
    return 2 * np.isfinite(numbers).sum() > len(numbers)


def _filled_numbers(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose cell is not missing, and their numbers, with NaN for anything else."""
    is_missing = column.cells.is_null(nan_is_null=True)
    kind = column.cells.type
    if not pa.types.is_primitive(kind.value_type if pa.types.is_dictionary(kind) else kind):
        is_missing = pc.or_(is_missing, cells.says_missing(cells.parse_text(column)))
    filled = np.flatnonzero(~is_missing.to_numpy())
    table = dataclasses.replace(column.table, place=lambda row: column.table.place(filled[row]))
    return filled, cells.parse_numbers(Column(table, column.position, column.cells.take(filled)))


def _values(parts: Sequence[Column], wanted: str) -> np.ndarray:
    """A column of all the shards, with NaN where a cell is missing."""
    values = []
    for column in parts:
        filled, numbers = _filled_numbers(column)
        if not np.isfinite(numbers).all():
            row = int(filled[np.argmin(np.isfinite(numbers))])
            raise column.error(row, wanted, "Correct that cell or empty it, or use other columns.")
        values.append(np.full(len(column.cells), np.nan))
        values[-1][filled] = numbers
    return np.concatenate(values)


def _liked(
    table: Table, position: int, answers: np.ndarray, liked_from: float | None
) -> np.ndarray:
    levels = np.unique(answers[~np.isnan(answers)])
    if liked_from is None:
        if set(levels) <= {0, 1} or set(levels) <= {-1, 1}:
            liked_from = 1
        elif levels[0] >= 1 and levels[-1] <= 5:
            liked_from = 4
        else:
            raise InputError(
                f"{table.origin}: {table.describe(position)} runs from {levels[0]:g} to "
                f"{levels[-1]:g}, which is neither yes/no nor 1 to 5. Give the lowest answer that "
                "means liked as liked_from, and empty any cell that stands for no answer."
            )
    return np.where(np.isnan(answers), np.nan, answers >= liked_from)


def _refuse_unclicked(parts: Sequence[Column]) -> None:
    """An impression that nobody clicked has no behaviour, and would get an average weight."""
    if unclicked := (_values(parts, "yes or no") == 0).sum():
        table, position = parts[0].table, parts[0].position
        raise InputError(
            f"{table.origin}: {table.describe(position)} says that {unclicked:,} rows were not "
            "clicked, and every row is taken for a click. Keep only the clicks."
        )


def _summary(table: Table, used: dict[int, str], rows: int) -> str:
    def names(role: str | None) -> list[str]:
        return [name for at, name in enumerate(table.names) if used.get(at) == role]

    taken = [f"{some_of(names(role), 20)} as the {role}" for role in dict.fromkeys(used.values())]
    ignored = f" Ignored {some_of(names(None), 20)}." if names(None) else ""
    return f"Read {rows:,} clicks, taking {'; '.join(taken)}.{ignored}"
