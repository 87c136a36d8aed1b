"""One source of rows, such as a folder of shards, a frame or a matrix, as `Interactions`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from rcf_jax.data import cells, files, roles
from rcf_jax.data.interactions import VALUE_ROLES, Interactions
from rcf_jax.data.merging import merged
from rcf_jax.data.reviews import reviews_of
from rcf_jax.data.side import SideData
from rcf_jax.data.tables import ReadOptions, Table
from rcf_jax.data.titles import with_own_titles
from rcf_jax.data.vocabulary import Vocabulary
from rcf_jax.errors import InputError

_MEANINGS = {
    "label": "Only evaluation sees the labels: rows labelled 0 are trained on like any other.",
    "count": "Counts are not ratings or weights: each row is one positive, whatever its count.",
}
_PARSERS = {"title": cells.parse_text, "review": cells.parse_prose, "votes": cells.parse_votes}


@dataclasses.dataclass
class Reader:
    """Reads the parts of one data set, the training rows first, with the same options."""

    choices: roles.Choices = dataclasses.field(default_factory=dict)
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    duplicates: str = "auto"

    def read(self, source: Any, held_out: bool = False) -> Interactions:
        """The rows of `source`. Those that are `held_out` need only have a user and an item."""
        if isinstance(source, Interactions):
            return source
        # Denoised targets would flatter every model.
        rule = "auto" if held_out and self.duplicates == "rerating" else self.duplicates
        return merged(self._unmerged(source, held_out), rule)

    def _unmerged(self, source: Any, held_out: bool) -> Interactions:
        if sparse.issparse(source):
            rows = _from_matrix(source, self.choices)
        else:
            rows = self._from_files(source, held_out)
        return rows if held_out else _explained(rows, self.choices)

    def _from_files(self, source: Any, held_out: bool) -> Interactions:
        is_name = functools.partial(roles.is_column_name, choices=self.choices)
        tables = files.open_tables(source, dataclasses.replace(self.options, is_name=is_name))
        if tables[0].is_lists:
            self.options = dataclasses.replace(self.options, expects_lists=True)
        choices = dict(self.choices)
        # Labels serve only the test, so the training rows may lack them.
        for role in choices.keys() - {"user", "item"} if held_out else choices.keys() & {"label"}:
            if (choice := choices[role]) and roles.find_column(tables[0], choice) is None:
                del choices[role]
        return from_tables(tables, choices).replace(name=files.name_of(source))


def _explained(rows: Interactions, choices: roles.Choices) -> Interactions:
    """Notes what training will make of the columns. Ratings that are all 1 only mark rows."""
    notes = [meaning for role, meaning in _MEANINGS.items() if role in rows.columns]
    if "rating" not in choices and rows.rating is not None and (rows.rating == 1).all():
        rows = rows.replace(rating=None)
        notes.append("Every rating is 1, so the rows are taken as unrated.")
    return rows.replace(notes=(*rows.notes, *notes))


def from_tables(tables: Sequence[Table], choices: roles.Choices) -> Interactions:
    """All the rows, in the order of the files."""
    first, assigned = tables[0], [roles.assign_roles(table, choices) for table in tables]
    _require_alike(tables, assigned)
    shards = [_parse(table, positions) for table, positions in zip(tables, assigned, strict=True)]
    if any("review" in shard for shard in shards):
        texts = _joined([x.pop("review", cells.no_text(len(x["user"]))) for x in shards])
    else:
        texts = None
    taken = {role: at for role, at in assigned[0].items() if role != "review"}
    fields: dict[str, Any] = {}
    for role, position in taken.items():
        parts = [shard.pop(role) for shard in shards]
        if role in (*VALUE_ROLES, "votes"):
            fields[role] = np.concatenate(parts) if len(parts) > 1 else parts[0]
            if role not in choices:
                roles.refuse_doubtful(first, role, position, fields[role])
        elif role == "title":
            fields[role] = _joined(parts)
        else:
            fields[f"{role}_ids"], fields[role] = Vocabulary.encode(_joined(parts))
    del parts
    pa.default_memory_pool().release_unused()
    titles, votes = (fields.pop(role, None) for role in ("title", "votes"))
    rows = Interactions(**fields)
    reviews = None if texts is None else reviews_of(rows, texts, votes)
    notes = [note for table in tables for note in table.notes]
    notes.append(_summary(tables, taken if reviews is None else assigned[0], len(rows)))
    rows = rows.replace(side=SideData(reviews=reviews), notes=tuple(notes))
    return rows if titles is None else with_own_titles(rows, titles)


def _parse(table: Table, positions: dict[str, int]) -> dict[str, Any]:
    columns = dict(zip(positions, table.columns(list(positions.values())), strict=True))
    parsed: dict[str, Any] = {}
    for role in reversed(positions):
        column = columns.pop(role)
        pa.default_memory_pool().release_unused()  # the text of the column before
        if role in VALUE_ROLES:
            parsed[role] = cells.parse_values(column, role)
        else:
            parsed[role] = _PARSERS.get(role, cells.parse_ids)(column)
    return parsed


def _joined(parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    if len({part.type for part in parts}) > 1:
        parts = [part.cast(pa.large_string()) for part in parts]
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


def _require_alike(tables: Sequence[Table], assigned: Sequence[dict[str, int]]) -> None:
    first = tables[0]
    for table, positions in zip(tables, assigned, strict=True):
        differing = (positions.keys() ^ assigned[0].keys()) - {"review"}
        if differing or table.has_header != first.has_header:
            raise InputError(
                f"{table.origin} is not laid out like the other shards. {table.listing()} "
                f"{first.origin} differs. {first.listing()} Name only files that belong together."
            )


def _summary(tables: Sequence[Table], positions: dict[str, int], rows: int) -> str:
    first = tables[0]
    read = f"Read {rows:,} rows" + (f" from {len(tables):,} files" if len(tables) > 1 else "")
    if first.is_lists:
        return f"{read} as adjacency lists: each line is a user and then their items."
    taken = ", ".join(f"{first.describe(at)} as the {role}" for role, at in positions.items())
    unused = [first.describe(at) for at in range(len(first.names)) if at not in positions.values()]
    header = "" if first.has_header else " with no header (columns count from 0)"
    more = f" and {len(unused) - 8} more" if len(unused) > 8 else ""
    ignored = f" Ignored {', '.join(unused[:8])}{more}." if unused else ""
    return f"{read}{header}, taking {taken}.{ignored}"


def _from_matrix(matrix: Any, choices: roles.Choices) -> Interactions:
    """Row and column numbers are the ids. The stored values are the matrix's column 2."""
    entries = sparse.coo_array(matrix, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    if entries.ndim != 2 or entries.nnz == 0:
        raise InputError("The matrix has no users × items entries. Pass one with non-zero values.")
    columns = pa.table({"row": entries.row, "column": entries.col})
    if choices or (entries.data != 1).any():
        are_counts = entries.data.max() > roles.MOST_STARS and not (entries.data % 1).any()
        name = "count" if are_counts else "rating"
        columns = columns.append_column(name, pa.array(entries.data.astype(np.float64)))
    table = Table(
        "The matrix",
        columns.column_names,
        lambda positions: columns.select(positions).columns,
        lambda at: f"entry ({entries.row[at]}, {entries.col[at]})",
    )
    rows = from_tables([table], {"user": "row", "item": "column", **choices})
    shape = entries.shape[::-1] if choices.get("user") in (1, "column") else entries.shape
    users, items = map(Vocabulary.counting, shape)
    return rows.renumbered(users, items).replace(name="matrix")
