"""Plots the loss of true and false positives over training: plain, under T-CE and under R-CE.

python -m experiments.noise_losses --dataset=sgdl-ml100k --output=losses.png
"""

from absl import flags
from matplotlib import figure

from experiments import binary, data_flags
from rcf_jax.methods.method import method_of
from rcf_jax.studies.memorising import DENOISERS, losses_by_label

_MODEL = flags.DEFINE_string("model", "gmf", "A method whose scores are logits.")
_OUTPUT = flags.DEFINE_string("output", "losses.png", "The picture to write.")
flags.adopt_module_key_flags(data_flags)


def main() -> None:
    data, canvas = data_flags.load(), figure.Figure(figsize=(9, 2.8), layout="constrained")
    panels = canvas.subplots(1, len(DENOISERS), sharey=True)
    for panel, (denoise, title) in zip(panels, DENOISERS.items(), strict=True):
        losses = losses_by_label(method_of(_MODEL.value, {"denoise": denoise}), data)
        losses.add_suffix(" positives").plot(ax=panel, title=title, legend=panel is panels[0])
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("cross-entropy")
    canvas.savefig(_OUTPUT.value, dpi=110)


if __name__ == "__main__":
    binary.launch(main)
