"""Self-contained HTML pages, and a run's report."""

import functools
import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pandas as pd

from rcf_jax.reports import fairness, summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def render(record: dict[str, Any], curve: list[dict[str, Any]], examples: pd.DataFrame) -> str:
    reranking = record.get("reranking")
    return fill(
        "run.html",
        record=record,
        summary=summary,
        fairness=fairness,
        examples=examples,
        plot=_plot(record["training"], curve),
        trade=reranking and svg(functools.partial(fairness.draw_trade, reranking)),
    )


def fill(template: str, **values: Any) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rcf_jax.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template(template).render(values)


def svg(draw: Callable[["Figure"], None], width: float = 9, height: float = 3) -> str:
    """A figure as an element of a page. Its text stays text, whatever it holds."""
    from matplotlib import figure, rc_context

    style: Any = {
        "axes.spines.top": False,
        "axes.spines.right": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "0",
        "text.parse_math": False,
    }
    with rc_context(style):
        canvas, text = figure.Figure(figsize=(width, height), layout="constrained"), io.StringIO()
        draw(canvas)
        canvas.savefig(
            text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return text.getvalue()[text.getvalue().index("<svg") :]


def _plot(training: dict[str, Any], curve: list[dict[str, Any]]) -> str | None:
    """The learning curve and the settings that were tried, as SVG, if there is either."""
    metric = f"validation {training['validation_metric'].upper()}"
    series = {
        title: [
            (step, point[name]) for step, point in enumerate(curve, 1) if point[name] is not None
        ]
        for name, title in (("loss", "training loss"), ("validation", metric))
    }
    series = {title: points for title, points in series.items() if len(points) > 1}
    panels = len(series) + bool(training["trials"])
    if not panels:
        return None

    def draw(canvas: "Figure") -> None:
        axes = canvas.subplots(1, panels, squeeze=False)[0]
        for panel, (title, points) in zip(axes, series.items(), strict=False):
            panel.plot(*zip(*points, strict=True), marker="." if len(points) < 40 else "")
            panel.set(title=title, xlabel="epoch")
            kept = [point for point in points if point[1] == training["validation"]][-1:]
            if title == metric and kept:  # a blend's figure is on none of its members' curves
                panel.plot(*zip(*kept, strict=True), "o", color="C1", label="kept")
                panel.legend(frameon=False)
        if training["trials"]:
            _plot_trials(axes[-1], training, metric)

    return svg(draw)


def _plot_trials(panel: "Axes", training: dict[str, Any], metric: str) -> None:
    trials = sorted(training["trials"], key=lambda trial: list(trial["settings"].values()))
    labels = [", ".join(f"{name}={at:g}" for name, at in t["settings"].items()) for t in trials]
    scores = [trial["validation"] for trial in trials]
    panel.scatter(
        scores, labels, c=["C1" if at == training["validation"] else "C0" for at in scores]
    )
    panel.set(title="settings tried", xlabel=metric)
    panel.grid(axis="y", alpha=0.3)
