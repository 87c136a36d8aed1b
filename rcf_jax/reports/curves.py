"""Degradation curves: each measure against the level of a threat, with 95 % bands."""

import functools
import textwrap
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PERTURBATION = "Perturbed parameters"
_TITLES = {
    "prediction_shift": "Shift of the target's predicted rating",
    "exposure_gain": "Users who gain the target in their top {k}",
    "accuracy_lost": "Accuracy lost",
    "stability": "Share of the clean top {k} kept",
}
_LEVELS = {
    "noise": "noise level",
    "push": "fake users per real one",
    "nuke": "fake users per real one",
}
_MARKERS = "osD^v"


def figures(results: pd.DataFrame, k: int) -> Iterator[tuple[str, Callable[["Figure"], None]]]:
    """For each threat: its title, and what draws its figure."""
    models, is_perturbed = list(results["model"].unique()), results["kind"] == "perturbation"
    measured = results[~is_perturbed & (results["measure"] != "failed")]
    for threat, rows in measured.groupby("threat", sort=False):
        shown = [name for name in _TITLES if name in set(rows["measure"])]
        [kind] = set(rows["kind"]) - {"retrain"}
        title = threat if kind == "noise" else f"{threat} ({kind})"
        yield title, functools.partial(_draw_threat, rows, shown, kind, models, k)
    if is_perturbed.any():
        yield _PERTURBATION, functools.partial(_draw_perturbed, results[is_perturbed], models)


def _draw_threat(
    rows: pd.DataFrame, shown: list[str], kind: str, models: list[str], k: int, canvas: "Figure"
) -> None:
    panels = canvas.subplots(1, len(_TITLES))
    for panel, name in zip(panels, shown, strict=False):
        for model, own in rows[rows["measure"] == name].groupby("model", sort=False):
            is_floor = own["kind"] == "retrain"
            _curve(panel, own[~is_floor], models.index(model), model)
            for floor in own.loc[is_floor, "mean"]:
                panel.axhline(floor, color=f"C{models.index(model)}", linestyle=":", linewidth=1)
        _label(panel, _TITLES[name].format(k=k), _LEVELS[kind], name != "prediction_shift")
    for panel in panels[len(shown) :]:
        panel.set_axis_off()
    _legend(canvas, panels)


def _draw_perturbed(rows: pd.DataFrame, models: list[str], canvas: "Figure") -> None:
    panels = canvas.subplots(1, len(_TITLES), sharey=True)
    for panel, (threat, of_kind) in zip(panels, rows.groupby("threat"), strict=False):
        for model, own in of_kind[of_kind["measure"] == "accuracy_lost"].groupby(
            "model", sort=False
        ):
            start = pd.DataFrame({"level": [0.0], "mean": 0.0, "margin": 0.0})
            _curve(panel, pd.concat([start, own]), models.index(model), model)
        shares = rows[rows["measure"] == "relative_epsilon"]
        is_relative = (shares["mean"] / shares["level"]).between(0.999, 1.001).all()
        _label(panel, f"Accuracy lost: {threat}", "ε / norm" if is_relative else "ε", True)
    for panel in panels[2:]:
        panel.set_axis_off()
    _legend(canvas, panels)


def _curve(panel: "Axes", points: pd.DataFrame, number: int, label: str) -> None:
    points = points.sort_values("level")
    level, mean, margin = (points[name].to_numpy() for name in ("level", "mean", "margin"))
    marker = _MARKERS[number % len(_MARKERS)]
    panel.plot(level, mean, color=f"C{number}", marker=marker, markersize=4, label=f" {label}")
    panel.fill_between(level, mean - margin, mean + margin, color=f"C{number}", alpha=0.13, lw=0)


def _label(panel: "Axes", title: str, level: str, is_share: bool) -> None:
    from matplotlib import ticker

    panel.set_title(title, fontsize=10)
    panel.set_xlabel(level)
    panel.xaxis.set_major_locator(ticker.MaxNLocator(4))
    panel.grid(axis="y", alpha=0.25)
    if is_share:
        panel.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        panel.set_ylim(top=min(panel.get_ylim()[1], 1.02))  # a band may reach past any share


def _legend(canvas: "Figure", panels: list["Axes"]) -> None:
    lines = {
        textwrap.shorten(label, 60): line
        for panel in panels
        for line, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    canvas.legend(lines.values(), lines, loc="outside upper left", ncols=4, frameon=False)
