"""Printing results."""

from typing import Any

import pandas as pd
from rich import box, console, table

from rcf_jax.reports import ablation, comparison, stress, summary


def print_run(record: dict[str, Any], examples: pd.DataFrame) -> None:
    print(f"\n{summary.printable(summary.heading(record))}\n{summary.protocol(record)}")
    print_grid(summary.metrics(record))
    print(f"{summary.counts(record)}\nSettings: {summary.settings(record)}")
    print("\nSample recommendations")
    print_grid(summary.recommendations(examples))


def print_comparison(report: comparison.Report) -> None:
    print(f"\n{summary.printable(report.title)}\n{summary.printable(report.notes)}".rstrip())
    for dataset, caption, grid in report.tables:
        print(f"\n{summary.printable(dataset)}\n{caption}")
        print_grid(grid)
    print(comparison.LEGEND)


def print_stress(report: stress.Report) -> None:
    for dataset, protocol in report.protocols.items():
        print(f"\n{summary.printable(dataset)}\nTest: {protocol}. Lists of {report.k}.")
        print_grid([list(row) for row in zip(*report.scorecard(dataset).grid, strict=True)])
        if len(noisy := report.under_noise(dataset)) > 1:
            print_grid(noisy)
    print("Mean ± half the 95 % interval over seeds.")


def print_ablation(report: ablation.Report) -> None:
    print(f"\nValidation rows of: {report.protocol}.")
    for noise, grid in report.tables:
        print(f"\n{summary.printable(noise)}")
        print_grid(grid)
    print(ablation.LEGEND)


def print_grid(grid: summary.Grid) -> None:
    header, *rows = [[summary.printable(cell) for cell in row] for row in grid]
    shown = table.Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        shown.add_row(*row)
    # Wide enough that no figure or id is ever cut short.
    console.Console(markup=False, emoji=False, highlight=False, width=10_000).print(shown)
