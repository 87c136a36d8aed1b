"""Accuracy by group of users, after Ekstrand et al. (FAT* 2018)."""

import collections
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.data import cold
from rcf_jax.data.fields import Field, Fields
from rcf_jax.data.side import TEXT
from rcf_jax.metrics import rating, significance

ACTIVITY, MISSING, OTHERS = "activity", "(missing)", "(others)"
COLUMNS = ("attribute", "group", "users", "mean", "margin", "gap", "p_holm")
MIN_USERS = 10  # a smaller group's mean is mostly chance, and tells of single people

_BANDS, _MAX_GROUPS, _MAX_MEMBERS = 4, 25, 8
_YES = 2  # the code of a set that has the member


class Grouping(NamedTuple):
    """One way to divide users: the groups' labels, and each user's group. None is empty."""

    attribute: str
    labels: list[str]
    codes: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes)

    def gap(self, means: np.ndarray) -> float:
        """The highest less the lowest of the groups that are large enough to say."""
        means = means[self.sizes >= MIN_USERS]
        return float(np.ptp(means)) if len(means) > 1 else np.nan

    def means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes, values) / self.sizes


def by_activity(rows: Any) -> Grouping:
    """Quarters of the users by the rows in their history, as far as equal counts allow."""
    rows = np.asarray(rows).round()
    edges = np.unique(np.quantile(rows, np.arange(1, _BANDS) / _BANDS, method="lower"))
    codes = np.unique(np.searchsorted(edges, rows), return_inverse=True)[1]
    spans = pd.Series(rows).groupby(codes).agg(["min", "max"]).to_numpy()
    labels = [" to ".join(dict.fromkeys(f"{end:,.0f}" for end in span)) for span in spans]
    return Grouping(ACTIVITY, [f"{x} {'row' if x == '1' else 'rows'}" for x in labels], codes)


def activity_gap(values: Any, rows: Any) -> float:
    """The gap in the mean of `values` between those quarters. It is NaN for too few users."""
    grouping = by_activity(rows)
    return grouping.gap(grouping.means(values))


def by_attributes(users: pd.Series, features: pa.Table) -> Iterator[Grouping]:
    """`features` has the ids first. No label holds a value that only a few users have."""
    own = features.remove_column(0).take(cold.places_of(pa.array(users, TEXT), features[0]))
    own = pa.table(list(map(_rounded, own.columns)), own.column_names)
    fields, members = Fields.of(own, _BANDS + 1), collections.defaultdict(list)
    columns = list(zip(fields.fields, fields.names, fields.codes(own).T, strict=True))
    for field, _, codes in sorted(columns, key=lambda column: -np.sum(column[2] == _YES)):
        if field.member is None or np.sum(codes == _YES) >= MIN_USERS:
            members[field.column].append(field.member)
    for field, name, codes in columns:
        if field.member in members[field.column][:_MAX_MEMBERS]:
            name = f"{name} (attribute)" if name == ACTIVITY else name
            yield _grouping(name, field, codes, own[field.column].is_null().to_numpy())


def _rounded(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Numbers to a hundredth of their spread or more, or bands would end on someone's postcode."""
    if not pa.types.is_floating(cells.type) or pc.count_distinct(cells).as_py() <= _MAX_GROUPS:
        return cells
    spread = np.ptp(np.quantile(pc.unique(cells).drop_null().to_numpy(), [0.25, 0.75]))
    values = cells.to_numpy().round(1 - int(np.floor(np.log10(spread))))
    return pa.chunked_array([pa.array(values + 0.0, from_pandas=True)])  # no label says −0


def _grouping(name: str, field: Field, codes: np.ndarray, is_missing: np.ndarray) -> Grouping:
    sizes = np.bincount(codes, minlength=len(field.levels) + 1)[1:]
    commonest = np.argsort(-sizes, kind="stable")[:_MAX_GROUPS]
    is_named = np.isin(codes - 1, commonest[sizes[commonest] >= MIN_USERS])
    codes = np.where(is_named, codes - 1, len(field.levels) + is_missing)
    present, codes = np.unique(codes, return_inverse=True)
    labels = [*field.levels, OTHERS, MISSING]
    if field.edges:  # the lowest and the highest value are one person's each
        labels[0] = re.sub(".* to ", "up to ", labels[0])
        labels[-3] = re.sub(" to .*", " and over", labels[-3])
    return Grouping(name, [labels[code] for code in present], codes)


def audit(per_user: pd.DataFrame, metric: str, features: pa.Table | None) -> pd.DataFrame:
    """A row for each group of each attribute that divides the users, with `COLUMNS`.

    Args:
        per_user: Each `user`, their `activity` and their `metric`; for an error, their `ratings`.
        metric: The figure to compare.
        features: The users' attributes, after their ids.
    """
    per_user = per_user[per_user[metric].notna()]
    values = per_user[metric].to_numpy(float)
    counts = per_user["ratings"].to_numpy(float) if metric in rating.ORDERS else None
    groupings = [] if features is None else list(by_attributes(per_user["user"], features))
    if ACTIVITY in per_user:
        groupings.append(by_activity(per_user[ACTIVITY]))
    groupings = [each for each in groupings if np.sum(each.sizes >= MIN_USERS) > 1]

    def estimate(members: np.ndarray) -> significance.Estimate:
        own = values[members]
        own = own if counts is None else rating.influences(metric, own, counts[members])
        return significance.estimate(own[:, None])

    rows: list[tuple[Any, ...]] = []
    tests = significance.holm(np.array([_p_value(values, each) for each in groupings]))
    for grouping, p_value in zip(groupings, tests, strict=True):
        found = [estimate(grouping.codes == code) for code in range(len(grouping.labels))]
        gap = grouping.gap(np.array([each.mean for each in found]))
        for label, size, each in zip(grouping.labels, grouping.sizes, found, strict=True):
            # Users who all score the same, as a few may with no hit, give no interval.
            figures = (each.mean, each.margin or np.nan) if size >= MIN_USERS else (np.nan, np.nan)
            rows.append((grouping.attribute, label, size, *figures, gap, p_value))
    return pd.DataFrame(rows, columns=COLUMNS)


def _p_value(values: np.ndarray, grouping: Grouping) -> float:
    counted = (grouping.sizes >= MIN_USERS)[grouping.codes]
    codes = np.unique(grouping.codes[counted], return_inverse=True)[1]
    return significance.kruskal_wallis(values[counted], codes)
