"""Fairness in words, rows and a plot: accuracy by group, exposure, and a re-ranker's trade."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from rcf_jax.evaluation import groups
from rcf_jax.metrics import exposure
from rcf_jax.reports import summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GROUPS_LEGEND = (
    "Mean ± half the 95 % interval over users. The gap is the highest mean less the lowest, and p "
    "is from the Kruskal-Wallis test under Holm's correction for the number of attributes. "
    f"Values that fewer than {groups.MIN_USERS} users have are pooled as {groups.OTHERS}, and a "
    "group that small has no figure."
)
EXPOSURE_LEGEND = (
    "A Gini is over the whole catalogue, and 0 if all items are listed equally. Exposure weighs a "
    "place by 1/log₂(rank + 1). Popularity is an item's training users, and the long tail is all "
    f"but the most popular {exposure.HEAD_SHARE:.0%} of the items."
)
_TRADED = {"coverage": "Coverage@{k}", "exposure_gini": "Exposure Gini@{k}", "user_gap": "User gap"}


def exposure_note(record: dict[str, Any]) -> str:
    """What the rows on exposure mean, or why there are none."""
    measured = {name.partition("@")[0] for name in record["test"]}
    if "gini" in measured:
        return EXPOSURE_LEGEND
    if "coverage" in measured:
        return "Coverage is of lists among the negatives. Exposure needs full ranking."
    return ""


def by_group(record: dict[str, Any], at_most: int | None = None) -> summary.Grid:
    """Of an attribute with more than `at_most` groups, only the highest and lowest are shown."""
    title = summary.metric_title(record["fairness"]["metric"])
    grid = [["Attribute", "Group", "Users", title, "Gap", "p"]]
    frame = pd.DataFrame(record["fairness"]["groups"], columns=groups.COLUMNS)
    for name, rows in frame.astype({"mean": float, "margin": float}).groupby(
        "attribute", sort=False
    ):
        if at_most and len(rows) > at_most:
            name = f"{name} (ends of {len(rows)})"
            rows = rows[rows["users"] >= groups.MIN_USERS].sort_values("mean").iloc[[-1, 0]]
        for number, row in enumerate(rows.itertuples()):
            first, *last = ("", "", "") if number else (name, f"{row.gap:.4f}", _p(row.p_holm))
            grid.append([first, row.group, f"{row.users:,}", _mean(row), *last])
    return grid


def groups_of_variants(rows: pd.DataFrame) -> summary.Grid:
    """A column for each `variant`, from rows with `groups.COLUMNS`."""
    variants = list(rows["variant"].unique())
    grid = [["Attribute", "Group", "Users", *variants]]
    for name, of_attribute in rows.groupby("attribute", sort=False):
        for number, (group, own) in enumerate(of_attribute.groupby("group", sort=False)):
            cells = {row.variant: _mean(row) for row in own.itertuples()}
            heading = ["" if number else name, group, f"{own['users'].max():,.0f}"]
            grid.append([*heading, *(cells.get(variant, "") for variant in variants)])
        gaps = {x.variant: f"{x.gap:.4f} ({_p(x.p_holm)})" for x in of_attribute.itertuples()}
        grid.append(["", "gap (p)", "", *(gaps.get(variant, "") for variant in variants)])
    return grid


def exposure_of_variants(rows: pd.DataFrame) -> summary.Grid:
    """A row for each `variant` and a column for each `metric`."""
    metrics = list(rows["metric"].unique())
    grid = [["Variant", *map(summary.metric_title, metrics)]]
    for variant, own in rows.groupby("variant", sort=False):
        cells = {x.metric: summary.figure(x.metric, x.mean, x.margin) for x in own.itertuples()}
        grid.append([variant, *(cells.get(metric, "") for metric in metrics)])
    return grid


def reranker(record: dict[str, Any]) -> str:
    found = record["reranking"]
    [chosen] = (point for point in found["curve"] if point["chosen"])
    return (
        f"Re-ranked by {found['name']} with {summary.settings(found)}. On validation, where it was "
        f"set, it costs {chosen['loss']:.1%} of NDCG@{found['settings']['k']}."
    )


def before_and_after(record: dict[str, Any]) -> summary.Grid:
    """The test without the re-ranker and with it, at the length that it was set for."""
    found = record["reranking"]
    grid = [["", "Before", "After", "Change"]]
    for name, before in found["before"].items():
        after = found["after"][name]
        title = _TRADED[name] if name == "user_gap" else summary.metric_title(name)
        change = f"{after / before - 1:+.1%}" if before else ""
        grid.append([title, summary.figure(name, before), summary.figure(name, after), change])
    return grid


def draw_trade(reranking: dict[str, Any], canvas: "Figure") -> None:
    """Exposure and the gap between users against the accuracy lost, for each setting tried."""
    from matplotlib import ticker

    curve, settings = pd.DataFrame(reranking["curve"]).astype(float), reranking["settings"]
    lines = {reranking["name"]: curve}
    if "user_strength" in curve:
        by_strength = curve.iloc[1:].groupby("user_strength")
        lines = {f"user_strength={at:g}": pd.concat([curve[:1], x]) for at, x in by_strength}
    chosen = curve[curve["chosen"] == 1]
    for panel, (name, title) in zip(canvas.subplots(1, 3), _TRADED.items(), strict=True):
        for label, points in lines.items():
            panel.plot(points["loss"], points[name], marker=".", label=label)
        panel.plot(chosen["loss"], chosen[name], "ko", mfc="none", markersize=11, label="chosen")
        panel.axvline(settings["max_loss"], color="grey", linestyle=":", label="max_loss")
        panel.set_title(title.format(k=settings["k"]), fontsize=10)
        panel.set_xlabel(f"NDCG@{settings['k']} lost on validation")
        panel.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
        panel.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    canvas.legend(
        *panel.get_legend_handles_labels(), loc="outside upper left", ncols=5, frameon=False
    )


def _mean(row: Any) -> str:
    return summary.figure("", row.mean, row.margin)


def _p(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}"
