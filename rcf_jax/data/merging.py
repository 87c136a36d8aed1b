"""Sorting rows by pair, and merging the rows of a repeated pair into one."""

import functools
from collections.abc import Callable

import numpy as np

from rcf_jax.data.interactions import VALUE_ROLES, Interactions
from rcf_jax.data.rerating import agreed_by_pair
from rcf_jax.errors import InputError

# A rule takes a column in which each pair's rows are adjacent, oldest first, and where they start.
Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _sizes(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.diff(starts, append=len(values))


def _sum(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, starts, dtype=np.float64)


_RULES: dict[str, Rule] = {
    "first": lambda values, starts: values[starts],
    "last": lambda values, starts: values[starts + _sizes(values, starts) - 1],
    "mean": lambda values, starts: _sum(values, starts) / _sizes(values, starts),
    "max": np.maximum.reduceat,
    "min": np.minimum.reduceat,
}
DUPLICATE_RULES = ("auto", *_RULES, "rerating", "error")


def merged(rows: Interactions, rule: str) -> Interactions:
    """`rows`, which may be in any order and repeat pairs, as the class promises them."""
    rows = rows.take(_pair_order(rows))
    repeats = (rows.user[1:] == rows.user[:-1]) & (rows.item[1:] == rows.item[:-1])
    if not repeats.any():
        return rows
    if rule == "error":
        at = np.flatnonzero(repeats)[:1]
        raise InputError(
            f"{repeats.sum():,} rows of {rows.name} repeat a pair, such as user "
            f"{rows.user_ids[rows.user[at]][0]} with item {rows.item_ids[rows.item[at]][0]}. "
            f"Remove them, or set duplicates to one of {', '.join(DUPLICATE_RULES[:-1])}."
        )
    if rule == "auto":
        rule = "mean" if rows.time is None else "last"

    is_first, is_repeated = np.r_[True, ~repeats], np.r_[False, repeats] | np.r_[repeats, False]
    repeated = rows.take(is_repeated)
    if rows.time is not None or rule not in ("first", "last", "rerating"):
        # Values break ties in time, so that the order of the file has no say.
        times = [] if repeated.time is None else [repeated.time]
        order = np.lexsort([*repeated.columns.values(), *times, repeated.pair_keys])
        repeated = repeated.take(order)
    starts, result = np.flatnonzero(is_first[is_repeated]), rows.take(is_first)
    rules = {
        "time": _RULES["first" if rule == "first" else "last"],
        "count": _sum,
        "label": _RULES["max"],
    }
    if rule == "rerating":
        rows.require_ratings("duplicates=rerating")
        rules["rating"] = functools.partial(agreed_by_pair, scale=rows.scale)
    for role in result.columns.keys() & VALUE_ROLES:
        merge = rules.get(role, _RULES.get(rule, _RULES["mean"]))
        result.columns[role][is_repeated[is_first]] = merge(repeated.columns[role], starts)

    note = f"Merged {repeats.sum():,} rows that repeat a pair, by the rule duplicates={rule}"
    note += "." if rows.count is None else "; counts are added up."
    if result.rating is not None and (disputed := np.isnan(result.rating)).any():
        note += f" Dropped {disputed.sum():,} pairs whose ratings disagree."
        result = result.take(~disputed)
        if not len(result):
            raise InputError(f"No pair of {rows.name} has ratings that agree. Use duplicates=mean.")
    return result.replace(notes=(*rows.notes, note))


def _pair_order(rows: Interactions) -> np.ndarray:
    """The stable order by user and then item."""
    users, items = rows.shape
    row_bits = len(rows).bit_length()
    if users * items << row_bits >= 2**63:
        return np.argsort(rows.pair_keys, kind="stable")
    # Sorting keys that carry their row number is several times faster than argsort.
    keys = rows.user * np.int64(items)
    keys += rows.item
    keys <<= row_bits
    keys |= np.arange(len(rows), dtype=np.uint32)
    keys.sort()
    keys &= (1 << row_bits) - 1
    return keys
