"""Printing results."""

from typing import Any

import pandas as pd
from rich import box, console, table

from rcf_jax.errors import printable
from rcf_jax.reports import ablation, comparison, fairness, stress, summary

_MOST_GROUPS = 8


def print_run(record: dict[str, Any], examples: pd.DataFrame) -> None:
    print(f"\n{printable(summary.heading(record))}\n{summary.protocol(record)}")
    print_grid(summary.metrics(record))
    print(f"{summary.counts(record)}\nSettings: {summary.settings(record)}")
    if "reranking" in record:
        print(f"\n{fairness.reranker(record)}")
        print_grid(fairness.before_and_after(record))
    if record["fairness"]["groups"]:
        print("\nAccuracy by group, ± half the 95 % interval")
        print_grid(fairness.by_group(record, _MOST_GROUPS))
    print("\nSample recommendations")
    print_grid(summary.recommendations(examples))


def print_comparison(report: comparison.Report) -> None:
    print(f"\n{printable(report.title)}\n{printable(report.notes)}".rstrip())
    for dataset, caption, grid in report.tables:
        print(f"\n{printable(dataset)}\n{caption}")
        print_grid(grid)
    print(comparison.LEGEND)
    for title, caption, grid in report.fairness_tables:
        print(f"\n{printable(title)}\n{caption}")
        print_grid(grid)


def print_stress(report: stress.Report) -> None:
    for dataset, protocol in report.protocols.items():
        print(f"\n{printable(dataset)}\nTest: {protocol}. Lists of {report.k}.")
        print_grid([list(row) for row in zip(*report.scorecard(dataset).grid, strict=True)])
        if len(noisy := report.under_noise(dataset)) > 1:
            print_grid(noisy)
        if len(shares := report.fairness(dataset, clean_only=True)) > 1:
            print_grid([row[2:] for row in shares])
    print("Mean ± half the 95 % interval over seeds.")


def print_ablation(report: ablation.Report) -> None:
    print(f"\nValidation rows of: {report.protocol}.")
    for noise, grid in report.tables:
        print(f"\n{printable(noise)}")
        print_grid(grid)
    print(ablation.LEGEND)


def print_grid(grid: summary.Grid) -> None:
    header, *rows = [[printable(cell) for cell in row] for row in grid]
    shown = table.Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        shown.add_row(*row)
    # Wide enough that no figure or id is ever cut short.
    console.Console(markup=False, emoji=False, highlight=False, width=10_000).print(shown)
