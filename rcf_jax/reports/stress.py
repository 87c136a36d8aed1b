"""A stress test's figures: tidy tables, the scorecard, and the page."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rcf_jax import files
from rcf_jax.metrics import significance
from rcf_jax.reports import curves, export, fairness, page, summary

FILES = ("runs.csv", "results.csv", "results.json", "report.html")
_KEYS = ["dataset", "model", "kind", "threat", "level", "measure"]
RUN_COLUMNS = [*_KEYS[:-1], "seed", "target", "measure", "value"]

_HARMS = ("noise", "push", "nuke", "perturbation")
# The harm at which a cell of the scorecard has its full colour.
_GRAVE = {"accuracy_lost": 0.2, "exposure_gain": 0.2, "prediction_shift": 1.0}
_WORDS = {
    "accuracy_lost": "accuracy lost",
    "exposure_gain": "exposure gained",
    "prediction_shift": "prediction shift",
}
_DETECTION = {
    "detection_auc": "AUC",
    "detection_precision": "Precision",
    "fakes_flagged": "Fakes flagged",
    "false_alarms": "Real users flagged",
}


class Cell(NamedTuple):
    """A figure with its interval, what it is, its floor, and its gravity from 0 to 1."""

    figure: str = "–"
    margin: str = ""
    meaning: str = ""
    floor: str = ""
    gravity: float = 0.0

    def __str__(self) -> str:
        return " ".join(filter(None, self[:3]))


class Scorecard(NamedTuple):
    columns: list[str]
    rows: dict[str, list[Cell]]

    @property
    def grid(self) -> summary.Grid:
        return [["Model", *self.columns], *([m, *map(str, row)] for m, row in self.rows.items())]


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """What a stress test found.

    Attributes:
        k: The length of the lists.
        protocols: By data set.
        runs: A row for each run and measure, with `RUN_COLUMNS`.
        failures: A line for each run that failed.
    """

    title: str
    notes: str
    k: int
    protocols: dict[str, str]
    runs: pd.DataFrame = dataclasses.field(repr=False)
    failures: list[str]

    @functools.cached_property
    def results(self) -> pd.DataFrame:
        """The `mean` over the runs, half its 95 % interval as `margin`, and the count of `runs`."""
        rows = []
        for keys, runs in self.runs.groupby(_KEYS, sort=False):
            # A seed's targets share its split and its clean model, so they count as one sample.
            by_seed = runs.groupby("seed")["value"].mean()
            found = significance.estimate(by_seed.to_numpy()[:, None])
            rows.append((*keys, found.mean, found.margin, len(runs)))
        return pd.DataFrame(rows, columns=[*_KEYS, "mean", "margin", "runs"])

    def of(self, dataset: str, *kinds: str) -> pd.DataFrame:
        results = self.results
        return results[(results["dataset"] == dataset) & results["kind"].isin(kinds)]

    def scorecard(self, dataset: str) -> Scorecard:
        """Each model's clean accuracy, and the harm of each threat at its highest level."""
        harms, floors = self.of(dataset, *_HARMS), self.of(dataset, "retrain")
        harms = harms.sort_values("kind", key=lambda kinds: kinds.map(_HARMS.index), kind="stable")
        levels = harms.groupby("threat", sort=False)["level"].max()
        rows = {}
        for model, clean in self.of(dataset, "clean").groupby("model", sort=False):
            own, floor = (each[each["model"] == model] for each in (harms, floors))
            rows[model] = [_marked(_accuracy(clean), clean)] + [
                _marked(
                    _harm(
                        top := own[(own["threat"] == name) & (own["level"] == level)],
                        floor[floor["threat"] == name],
                    ),
                    top,
                )
                for name, level in levels.items()
            ]
        titles = (f"{re.sub(':level=[^:]*', '', name)} at {at:g}" for name, at in levels.items())
        return Scorecard(["Clean", *titles], rows)

    def under_noise(self, dataset: str) -> summary.Grid:
        """Each model's accuracy, clean and under each noise, and how well it found the noise."""
        found = self.of(dataset, "clean", "noise")
        found = found[(found["kind"] == "clean") | (found["level"] > 0)]
        names = f"hr@{self.k}", f"ndcg@{self.k}", "rmse", *summary.SIFTING
        grid = _by_threat(found, "Noise", names)
        return grid if (found["kind"] == "noise").any() else grid[:1]

    def fairness(self, dataset: str, clean_only: bool = False) -> summary.Grid:
        """Each model's exposure and gap between users, clean and at each threat's highest level."""
        found = self.of(dataset, "clean", *(() if clean_only else ("noise", "push", "nuke")))
        found = found[found["level"] == found.groupby("threat")["level"].transform("max")]
        names = (f"{name}@{self.k}" for name in ("coverage", "exposure_gini", "tail_share"))
        return _by_threat(found, "Threat", [*names, "activity_gap"])

    def detection(self, dataset: str) -> summary.Grid:
        """A row for each detector and attack, and one for the rows as they are."""
        found = self.of(dataset, "detection")
        found = found.assign(threat=found["threat"].where(found["level"] > 0, "none"))
        grid = [["Detector", "Attack", "Level", *_DETECTION.values()]]
        for detector, own in found.groupby("model", sort=False):
            for (threat, level), rows in own.groupby(["threat", "level"], sort=False):
                cells = _cells(rows, _DETECTION, "{:.3f}")
                grid.append([detector, threat, f"{level:g}" if level else "", *cells])
        return grid


def write(report: Report, folder: files.Path) -> None:
    runs, results, as_json, html = (folder / name for name in FILES)
    for frame, path in ((report.runs, runs), (report.results, results)):
        export.write_frame(frame, path)
    content = {name: getattr(report, name) for name in ("title", "k", "protocols", "failures")}
    files.write_json(as_json, content | {"results": summary.records(report.results)})
    plots = {name: list(_plots(report, name)) for name in report.protocols}
    legend = fairness.EXPOSURE_LEGEND
    files.write_text(
        html, page.fill("stress.html", report=report, plots=plots, exposure_legend=legend)
    )


def _plots(report: Report, dataset: str) -> Any:
    results = report.of(dataset, *_HARMS, "retrain")
    for title, draw in curves.figures(results, report.k):
        yield title, page.svg(draw, width=13.5)


def _marked(cell: Cell, rows: pd.DataFrame) -> Cell:
    if not (failed := rows.loc[rows["measure"] == "failed", "runs"].sum()):
        return cell
    if cell == Cell():
        return Cell("failed", gravity=1.0)
    return cell._replace(meaning=f"{cell.meaning}; {failed} of the runs failed")


def _accuracy(rows: pd.DataFrame) -> Cell:
    for row in rows[rows["measure"] != "failed"].itertuples():
        return Cell(f"{row.mean:.4f}", _margin(row, "{:.4f}"), summary.metric_title(row.measure))
    return Cell()


def _harm(rows: pd.DataFrame, floors: pd.DataFrame) -> Cell:
    by_name = {row.measure: row for row in rows.itertuples()}
    for name in ("prediction_shift", "exposure_gain", "accuracy_lost"):
        if row := by_name.get(name):
            shape = "{:.2f}" if name == "prediction_shift" else "{:.1%}"
            signed = shape if name == "accuracy_lost" else shape.replace(":", ":+")
            floor = floors.loc[floors["measure"] == name, "mean"].map(signed.format).tolist()
            harm = -row.mean if row.kind == "nuke" else row.mean
            gravity = float(np.clip(harm / _GRAVE[name], 0, 1))
            return Cell(
                signed.format(row.mean), _margin(row, shape), _WORDS[name], "".join(floor), gravity
            )
    return Cell()


def _by_threat(found: pd.DataFrame, heading: str, measures: Iterable[str]) -> summary.Grid:
    shown = [name for name in measures if name in set(found["measure"])]
    grid = [[heading, "Level", "Model", *map(summary.measure_title, shown)]]
    for (threat, level), own in found.groupby(["threat", "level"], sort=False):
        for model, rows in own.groupby("model", sort=False):
            cells = _cells(rows, shown, "{:.4f}")
            grid.append([threat, f"{level:g}" if level else "", model, *cells])
    return grid


def _cells(rows: pd.DataFrame, measures: Iterable[str], shape: str) -> list[str]:
    texts = {
        row.measure: f"{shape.format(row.mean)} {_margin(row, shape)}".strip()
        for row in rows.itertuples()
    }
    return [texts.get(name, "") for name in measures]


def _margin(row: Any, shape: str) -> str:
    return "" if math.isnan(row.margin) else f"± {shape.format(row.margin)}"
