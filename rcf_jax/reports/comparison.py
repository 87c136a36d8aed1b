"""A study's results as tables: CSV, Markdown, LaTeX and HTML."""

import dataclasses
import math
import re
from typing import Any, NamedTuple

import pandas as pd

from rcf_jax import files
from rcf_jax.errors import printable
from rcf_jax.evaluation import groups
from rcf_jax.reports import export, fairness, page, summary

FILES = ("results.csv", "results.md", "results.tex", "report.html", "fairness.csv")
COLUMNS = (
    *("dataset", "protocol", "variant", "metric", "mean", "margin", "published"),
    *("against", "difference", "p_holm", "seeds", "seconds", "device"),
)
FAIRNESS_COLUMNS = ("dataset", "protocol", "variant", "metric", *groups.COLUMNS)
LEGEND = (
    "Mean ± half the 95 % interval, over users and seeds. ↑ and ↓: higher or lower than the "
    "variant marked •, by a paired test at 5 % under Holm's correction. "
    "Training time is the median."
)

_FAIRNESS_LEGEND = f"{fairness.EXPOSURE_LEGEND} By group: {fairness.GROUPS_LEGEND}"
_LEVEL = 0.05
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # \\ would take these as options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "•": r"$\bullet$"}
)


class Table(NamedTuple):
    title: str
    caption: str
    grid: summary.Grid


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """What a study found.

    Attributes:
        results: A row for each data set, protocol, variant and metric, with `COLUMNS`.
        failures: A line for each cell that failed.
        fairness: Rows as of `Result.by_group`, and rows of exposure, which have no `attribute`.
    """

    title: str
    notes: str
    results: pd.DataFrame = dataclasses.field(repr=False)
    failures: list[str]
    fairness: pd.DataFrame = dataclasses.field(repr=False)

    @property
    def tables(self) -> list[Table]:
        tests = self.results.groupby(["dataset", "protocol"], sort=False)
        return [_table(dataset, protocol, rows) for (dataset, protocol), rows in tests]

    @property
    def fairness_tables(self) -> list[Table]:
        tables = []
        for (dataset, protocol), rows in self.fairness.groupby(["dataset", "protocol"], sort=False):
            if len(of_items := rows[rows["attribute"].isna()]):
                caption = f"Test: {protocol}. Intervals are over seeds."
                grid = fairness.exposure_of_variants(of_items)
                tables.append(Table(f"{dataset}: exposure", caption, grid))
            for metric, of_users in rows[rows["attribute"].notna()].groupby("metric"):
                title = f"{dataset}: {summary.metric_title(metric)} by group"
                caption = f"Test: {protocol}. Activity is a user's rows in all the data."
                tables.append(Table(title, caption, fairness.groups_of_variants(of_users)))
        return tables


def write(report: Report, folder: files.Path) -> None:
    csv, *others, fairness_csv = (folder / name for name in FILES)
    export.write_frame(report.results, csv)
    export.write_frame(report.fairness, fairness_csv)
    html = page.fill("comparison.html", report=report, legends=(LEGEND, _FAIRNESS_LEGEND))
    for path, text in zip(others, (_markdown(report), _latex(report), html), strict=True):
        files.write_text(path, text)


def _table(dataset: str, protocol: str, rows: pd.DataFrame) -> Table:
    variants = rows.drop_duplicates("variant")
    columns = [["Variant", *variants["variant"]]]
    for metric, figures in rows.groupby("metric", sort=False):
        columns.append([summary.metric_title(metric), *map(_figure, figures.itertuples())])
        if figures["published"].notna().any():
            published = ("" if math.isnan(at) else f"{at:.4f}" for at in figures["published"])
            columns.append(["published", *published])
    columns.append(["Training", *(f"{seconds:,.1f} s" for seconds in variants["seconds"])])
    caption = f"Test: {protocol}."
    for fact in ("Seeds", "Device"):
        values = list(map(str, variants[fact.lower()]))
        if len(set(values)) > 1:
            columns.append([fact, *values])
        else:
            caption += f" {fact}: {values[0]}."
    return Table(dataset, caption, [list(row) for row in zip(*columns, strict=True)])


def with_margin(figure: str, margin: float) -> str:
    return figure if math.isnan(margin) else f"{figure} ± {margin:.4f}"


def arrow(row: Any) -> str:
    """The mark of a significant difference, if it is one."""
    if row.p_holm < _LEVEL:
        return " ↑" if row.difference > 0 else " ↓"
    return ""


def _figure(row: Any) -> str:
    mark = " •" if row.variant == row.against else arrow(row)
    return with_margin(f"{row.mean:.4f}", row.margin) + mark


def _markdown(report: Report) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&#~$]", r"\\\g<0>", printable(text))

    blocks = [f"# {escaped(report.title)}", escaped(report.notes)]
    for tables, legend in ((report.tables, LEGEND), (report.fairness_tables, _FAIRNESS_LEGEND)):
        for title, caption, grid in tables:
            header, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in grid)
            lines = [header, "|---" * len(grid[0]) + "|", *rows]
            blocks += [f"## {escaped(title)}", escaped(caption), "\n".join(lines)]
        blocks.append(legend if tables else "")
    blocks += [f"Failed: {escaped(failure)}" for failure in report.failures]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _latex(report: Report) -> str:
    def escaped(text: str) -> str:
        return printable(text).translate(_LATEX)

    lines = [r"% Needs \usepackage{booktabs}."]
    lines += [f"% Failed: {escaped(failure)}" for failure in report.failures]
    for dataset, caption, grid in report.tables:
        header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in grid)
        lines += [
            *("", r"\begin{table}", r"\centering"),
            rf"\caption{{{escaped(f'{dataset}. {caption} {LEGEND}')}}}",
            rf"\begin{{tabular}}{{{'l' * len(grid[0])}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            *(r"\end{tabular}", r"\end{table}"),
        ]
    return "\n".join(lines) + "\n"
