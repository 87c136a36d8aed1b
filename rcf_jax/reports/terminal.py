"""Printing results."""

import re
from typing import Any

import pandas as pd
from rich import box, console, table

from rcf_jax.reports import summary

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_run(record: dict[str, Any], examples: pd.DataFrame) -> None:
    print(f"\n{_printable(summary.heading(record))}\n{summary.protocol(record)}")
    print_grid(summary.metrics(record))
    print(f"{summary.counts(record)}\nSettings: {summary.settings(record)}")
    print("\nSample recommendations")
    print_grid(summary.recommendations(examples))


def print_grid(grid: summary.Grid) -> None:
    header, *rows = [[_printable(cell) for cell in row] for row in grid]
    shown = table.Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        shown.add_row(*row)
    # Wide enough that no figure or id is ever cut short.
    console.Console(markup=False, emoji=False, highlight=False, width=10_000).print(shown)


def _printable(text: str) -> str:
    return _CONTROL.sub(" ", text)
