"""From the cells of one data set and ranking to means, intervals and paired tests."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rcf_jax.data.interactions import Interactions
from rcf_jax.evaluation import groups
from rcf_jax.metrics import exposure, rating, significance
from rcf_jax.metrics.ranking import PER_USER
from rcf_jax.studies.cells import Cell

BySeed = Mapping[int, Cell]

UNTESTED = significance.Estimate(math.nan, math.nan, math.nan), math.nan


def rows(
    cells: Mapping[str, BySeed], figures: Sequence[str], baseline: str | None
) -> Iterator[dict[str, Any]]:
    """A row for each figure and each variant, whose cells are given by its label."""
    for figure in figures:
        values = {label: _values(by_seed, figure) for label, by_seed in cells.items()}
        means = {label: significance.estimate(each.to_numpy()) for label, each in values.items()}
        best = max(means, key=lambda label: rating.sign_of(figure) * means[label].mean)
        reference = baseline if baseline is not None and baseline in cells else best
        tests = paired(values, reference, reference == baseline) if _is_per_user(figure) else {}
        for label, by_seed in cells.items():
            training = [cell.record["training"] for cell in by_seed.values()]
            difference, p_value = tests.get(label, UNTESTED)
            yield {
                "variant": label,
                "metric": figure,
                "mean": means[label].mean,
                "margin": means[label].margin,
                "against": reference,
                "difference": difference.mean,
                "p_holm": p_value,
                "seeds": len(by_seed),
                "seconds": float(np.median([each["seconds"] for each in training])),
                "device": ", ".join(sorted({each["device"] for each in training})),
            }


def fairness(
    cells: Mapping[str, BySeed], figures: Sequence[str], data: Interactions
) -> Iterator[dict[str, Any]]:
    """Each variant's exposure at the first cut-off, and its first figure of users by group."""
    cutoffs = [figure.partition("@")[2] for figure in figures if "@" in figure]
    shown = [f"{name}@{k}" for k in cutoffs[:1] for name in exposure.MEASURES]
    # A cleaner shortens histories, and all variants must have the same groups.
    activity = pd.Series(np.diff(data.positives.indptr), data.user_ids.tolist())
    for label, by_seed in cells.items():
        if all(cell.record["test"].keys() >= set(shown) for cell in by_seed.values()):
            for figure in shown:
                found = significance.estimate(_values(by_seed, figure).to_numpy())
                yield {
                    "variant": label,
                    "metric": figure,
                    "mean": found.mean,
                    "margin": found.margin,
                }
        for figure in itertools.islice(filter(_is_per_user, figures), 1):
            users = _over_seeds(by_seed, figure)
            users[groups.ACTIVITY] = activity.reindex(users.index, fill_value=0)
            audit = groups.audit(users.reset_index(), figure, data.side.user_features)
            yield from audit.assign(variant=label, metric=figure).to_dict("records")


def _over_seeds(cells: BySeed, figure: str) -> pd.DataFrame:
    """One figure for each user. An error is over all the ratings that any seed tested."""
    rows = pd.concat([cell.per_user for cell in cells.values()])
    if figure not in rating.ORDERS:
        return rows[[figure]].groupby("user").mean()
    order, counts = rating.ORDERS[figure], rows["ratings"].groupby("user").sum()
    sums = (rows[figure] ** order * rows["ratings"]).groupby("user").sum()
    return pd.DataFrame({figure: (sums / counts) ** (1 / order), "ratings": counts})


def _is_per_user(figure: str) -> bool:
    return figure.partition("@")[0] in (*PER_USER, *rating.ORDERS)


def _values(cells: BySeed, figure: str) -> pd.DataFrame:
    """Users × seeds. A figure of all lists together, such as coverage, has a row for each seed."""
    if _is_per_user(figure):
        return pd.DataFrame({seed: _by_user(cell.per_user, figure) for seed, cell in cells.items()})
    return pd.Series({seed: cell.record["test"][figure] for seed, cell in cells.items()}).to_frame()


def _by_user(per_user: pd.DataFrame, figure: str) -> pd.Series:
    if figure not in rating.ORDERS:
        return per_user[figure]
    return pd.Series(rating.influences(figure, per_user[figure], per_user["ratings"]))


def paired(
    values: Mapping[str, pd.DataFrame], reference: str, was_named: bool
) -> dict[str, tuple[significance.Estimate, float]]:
    """Each other variant's difference from `reference`, and its adjusted p-value."""
    others = [label for label in values if label != reference]
    pairs = [(label, reference) for label in others]
    if not was_named:  # any variant could have come out best, so the family is every pair
        pairs += itertools.combinations(others, 2)
    gaps = [significance.estimate((values[a] - values[b]).to_numpy()) for a, b in pairs]
    adjusted = significance.holm(np.array([gap.p_value for gap in gaps]))
    return {label: (gap, p) for label, gap, p in zip(others, gaps, adjusted, strict=False)}
