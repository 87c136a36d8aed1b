"""Trains accm, and plots how far it leans on features for the new and the known ids of the test.

python -m experiments.cold_start --dataset=ml-100k --output=attention.png
"""

from typing import Any

import pandas as pd
from absl import flags
from matplotlib import figure

import rcf_jax as rcf
from experiments import binary, data_flags
from rcf_jax.methods.method import method_of
from rcf_jax.studies.attending import content_weights

_OUTPUT = flags.DEFINE_string("output", "attention.png", "The picture to write.")
_SEED = flags.DEFINE_integer("seed", 0, "Decides the split and the training.")
_SETTINGS = flags.DEFINE_multi_string("set", [], "A setting of accm, as key=value.")
flags.adopt_module_key_flags(data_flags)


def main() -> None:
    canvas = figure.Figure(figsize=(8, 2.8), layout="constrained")
    if _OUTPUT.value.rpartition(".")[2].lower() not in ("png", "svg", "pdf"):
        raise rcf.InputError(f"Cannot draw into {_OUTPUT.value}. Name a .png, .svg or .pdf file.")
    usual: dict[str, Any] = {"protocol": "cold_rows"}
    split = rcf.split(data_flags.load(), seed=_SEED.value, **usual | data_flags.split_options())
    method = method_of("accm", binary.assignments("set", _SETTINGS.value))
    model = rcf.fit(method, split.train, validation=split.validation, seed=_SEED.value)
    print(f"Test RMSE under {split.cut}: {rcf.evaluate(model, split).summary['rmse']:.4f}")

    weights = content_weights(model, split)
    is_new = (weights["ratings"] == "new").map({True: "new", False: "known"}).rename("id")
    print("Mean content weight of the test rows:")
    print(weights.groupby(["side", is_new])["weight"].mean().unstack().round(3).to_string())
    _draw(canvas, weights)
    canvas.savefig(_OUTPUT.value, dpi=100)


def _draw(canvas: figure.Figure, weights: pd.DataFrame) -> None:
    panels = canvas.subplots(1, 2, sharey=True)
    for panel, (side, rows) in zip(panels, weights.groupby("side", sort=False), strict=False):
        groups = rows.groupby("ratings", observed=True)["weight"]
        labels, values = zip(*groups, strict=True)
        drawn = panel.boxplot(
            values,
            whis=(5, 95),
            tick_labels=labels,
            showfliers=False,
            patch_artist=True,
            medianprops={"color": "black"},
        )
        for box, label in zip(drawn["boxes"], labels, strict=True):
            box.set_facecolor("C1" if label == "new" else "C0")
        panel.set(xlabel=f"the {side}'s training ratings", ylim=(0, 1))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("content weight")


if __name__ == "__main__":
    binary.launch(main)
