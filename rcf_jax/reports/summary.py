"""A run's record in words and rows, for the terminal and the page alike."""

import math
from typing import Any

import pandas as pd
import pyarrow as pa

Grid = list[list[str]]  # the first row is the header

_METRIC_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "hr": "HR",
    "ndcg": "NDCG",
    "recall": "Recall",
    "capped_recall": "Capped recall",
    "precision": "Precision",
    "map": "MAP",
    "mrr": "MRR",
    "coverage": "Coverage",
    "gini": "Gini",
    "exposure_gini": "Exposure Gini",
    "popularity": "Mean popularity",
    "tail_share": "Long-tail share",
}
SIFTING = {
    "row_auc": "Row AUC",
    "level_correlation": "Level correlation",
    "level_ratio": "Level ratio",
}
_COUNT_NAMES = {
    "ratings": "ratings predicted",
    "ratings_of_unknown_ids": "of them for a user or item with no known rating",
    "ratings_already_seen": "left out because they are in the history",
    "users": "users evaluated",
    "users_without_target": "skipped for lack of a target",
    "users_without_history": "skipped for lack of a history",
    "targets_outside_catalogue": "targets outside the catalogue count as misses",
    "targets_already_seen": "targets already seen count as misses",
}


def heading(record: dict[str, Any]) -> str:
    return f"{record['model']} on {record['data']['name']}"


def protocol(record: dict[str, Any]) -> str:
    return f"Test: {with_refit(record['protocol'], record['refit'])}."


def with_refit(protocol: str, refit: bool) -> str:
    return f"{protocol}; refitted on training and validation" if refit else protocol


def metric_title(name: str) -> str:
    metric, at, cutoff = name.partition("@")
    return f"{_METRIC_NAMES[metric]}{at}{cutoff}"


def measure_title(name: str) -> str:
    return (SIFTING | {"activity_gap": "Gap by activity"}).get(name) or metric_title(name)


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as JSON values, with None for NaN."""
    return pa.Table.from_pandas(frame, preserve_index=False).to_pylist()


def counts(record: dict[str, Any]) -> str:
    found = [
        f"{n:,} {words}"
        for name, words in _COUNT_NAMES.items()
        if (n := record["counts"].get(name))
    ]
    return f"Mean ± standard error. {'; '.join(found)}."


def settings(record: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_worded(at)}" for name, at in record["settings"].items()) or "none"


def _worded(value: Any) -> str:
    """A blend's members are tables of a model and its settings."""
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return str(value)
    own = ({name: at for name, at in table.items() if name != "model"} for table in value)
    return " + ".join(
        f"{table['model']} ({settings({'settings': each})})"
        for table, each in zip(value, own, strict=True)
    )


def tuning(preset: dict[str, Any]) -> str:
    found = preset["found"]
    score, before = found["validation"], found.get("validation_of_defaults")
    defaults = "failed" if before is None else f"gave {before:.4f}"
    return (
        f"Best of {found['trials']} trials of {preset['method']}: {settings(preset)}\n"
        f"Validation: {found['protocol']}.\n"
        f"{metric_title(found['metric'])} is {score:.4f}, and the defaults {defaults}."
    )


def figure(metric: str, value: float | None, margin: float | None = None) -> str:
    """A value, and after ± its margin or error if it has one."""
    shape = "{:,.1f}" if metric.startswith("popularity") else "{:.4f}"
    return " ± ".join(
        shape.format(x) for x in (value, margin) if x is not None and math.isfinite(x)
    )


def metrics(record: dict[str, Any]) -> Grid:
    """A row for each metric and a column for each cut-off."""

    def cell(name: str) -> str:
        if name not in record["test"]:
            return ""
        return figure(name, record["test"][name], record["standard_error"][name])

    columns = list(dict.fromkeys("".join(name.partition("@")[1:]) for name in record["test"]))
    rows = [[title, *(cell(name + at) for at in columns)] for name, title in _METRIC_NAMES.items()]
    return [["", *columns], *(row for row in rows if any(row[1:]))]


def recommendations(lists: pd.DataFrame) -> Grid:
    shown = lists.assign(score=lists["score"].map("{:.4g}".format)).astype(object).fillna("")
    return [list(shown.columns), *shown.map(str).to_numpy().tolist()]
