"""An ablation's figures as a table."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from rcf_jax import files
from rcf_jax.reports import comparison, export, summary

FILE = "results.csv"
COLUMNS = (
    *("noise", "variant", "measure", "mean", "margin"),
    *("difference", "difference_margin", "p_holm", "seeds"),
)
LEGEND = (
    "The whole method's mean, and each variant's paired difference from it, ± half the 95 % "
    "interval. ↑ and ↓: significant at 5 % under Holm's correction."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """What an ablation found.

    Attributes:
        protocol: That of the split whose validation rows were scored.
        results: A row for each noise, variant and measure, with `COLUMNS`.
        failures: A line for each run that failed.
    """

    protocol: str
    results: pd.DataFrame = dataclasses.field(repr=False)
    failures: list[str]

    @property
    def tables(self) -> Iterator[tuple[str, summary.Grid]]:
        """One for each noise."""
        for noise, rows in self.results.groupby("noise", sort=False):
            cells = {(row.variant, row.measure): _figure(row) for row in rows.itertuples()}
            measures = rows["measure"].unique()
            body = (
                [variant, *(cells.get((variant, name), "") for name in measures)]
                for variant in rows["variant"].unique()
            )
            yield noise, [["Variant", *map(summary.measure_title, measures)], *body]


def write(report: Report, folder: files.Path) -> None:
    export.write_frame(report.results, folder / FILE)


def _figure(row: Any) -> str:
    if math.isnan(row.difference):
        return comparison.with_margin(f"{row.mean:.4f}", row.margin)
    return comparison.with_margin(
        f"{row.difference:+.4f}", row.difference_margin
    ) + comparison.arrow(row)
