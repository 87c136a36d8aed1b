"""What is known beside the interactions: features of ids, and what was said of pairs."""

import dataclasses
import functools
import hashlib
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rcf_jax.errors import InputError

TEXT = pa.large_string()
OF_PAIRS = ("reviews", "aspects")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SideData:
    """Tables that are keyed by the ids as text, so that no split or renumbering has to move them.

    They may therefore cover held-out rows. Methods read them through `Interactions`, which shows
    only the part that belongs to its own rows.

    Attributes:
        user_features, item_features: `user` or `item`, and then columns of text (categories), of
            float64, or of lists of text (sets). Null is missing.
        reviews: `user`, `item`, `text`, and perhaps helpful `votes`. At most one for a pair.
        aspects: `user`, `item`, `aspect`, `opinion`, and a `polarity` of −1, 0 or 1.
    """

    user_features: pa.Table | None = None
    item_features: pa.Table | None = None
    reviews: pa.Table | None = None
    aspects: pa.Table | None = None

    @property
    def tables(self) -> dict[str, pa.Table]:
        found = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return {name: table for name, table in found.items() if table is not None}

    def replace(self, **tables: pa.Table | None) -> Self:
        return dataclasses.replace(self, **tables) if tables else self

    def updated(self, newer: "SideData") -> Self:
        """These tables with the entries of `newer`, which replace those of the same id or pair."""
        changed = {
            name: _overlaid(own, table, 2 if name in OF_PAIRS else 1)
            for name, table in newer.tables.items()
            if (own := getattr(self, name)) is not table
        }
        return self.replace(**changed)

    @functools.cached_property
    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for name, table in self.tables.items():
            flat = [pc.binary_join(x, pa.scalar("|", TEXT)) if is_set(x) else x for x in table]
            sink = pa.BufferOutputStream()
            pyarrow.csv.write_csv(pa.table(flat, table.column_names), sink)
            digest.update(name.encode())
            digest.update(sink.getvalue())
        return digest.digest()


def is_set(column: pa.ChunkedArray) -> bool:
    return pa.types.is_list(column.type)


def meaning(column: pa.ChunkedArray) -> str:
    return "sets" if is_set(column) else "categories" if column.type == TEXT else "numbers"


def _overlaid(older: pa.Table | None, newer: pa.Table, key_columns: int) -> pa.Table:
    if older is None:
        return newer
    for name in [x for x in newer.column_names[key_columns:] if x in older.column_names]:
        if newer[name].null_count == len(newer):  # nothing shows what an empty column holds
            newer = newer.drop_columns(name)
        elif newer[name].type != older[name].type:
            raise InputError(
                f"The new feature {name!r} is taken as {meaning(newer[name])}, and the known one "
                f"as {meaning(older[name])}. Give it the same kind of values, or leave it out."
            )
    old, new = (
        pc.binary_join_element_wise(*table.columns[:key_columns], pa.scalar("\0", TEXT))
        for table in (older, newer)
    )
    kept = older.filter(pc.invert(pc.is_in(old, new)))
    return pa.concat_tables([kept, newer], promote_options="default")
