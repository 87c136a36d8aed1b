"""Trains a method, tests it, and saves the model, its metrics and a report.

python -m experiments.run --model=multvae --dataset=ratings.csv --workdir=out
"""

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags, host_flags, method_flags
from rcf_jax.reports import terminal
from rcf_jax.studies.presets import with_preset

_PRESET = flags.DEFINE_string("preset", None, "A method and settings from tune. --set overrides.")
_CUTOFFS = flags.DEFINE_list("cutoffs", None, "List lengths. 10,20,50,100, or none for ratings.")
_REFIT = flags.DEFINE_bool(
    "refit", False, "Train again on training plus validation before the test."
)
_RERANK = flags.DEFINE_string(
    "rerank", None, "two_sided or xquad, set on validation. Settings follow as in xquad:k=20."
)
_MONITORS = (
    flags.DEFINE_bool("tensorboard", False, "Write learning curves to the work folder."),
    flags.DEFINE_bool("profile", False, "Write a JAX trace of the first epochs there."),
)
for module in (binary, data_flags, host_flags, method_flags):
    flags.adopt_module_key_flags(module)


def main() -> None:
    model = method_flags.MODEL.value or (None if _PRESET.value else method_flags.DEFAULT_MODEL)
    method, _ = with_preset(model, _PRESET.value, method_flags.settings())
    run = rcf.run(
        method,
        data_flags.split(method, method_flags.SEED.value),
        binary.WORKDIR.value,
        seed=method_flags.SEED.value,
        cutoffs=_CUTOFFS.value,
        refit=_REFIT.value,
        rerank=_RERANK.value,
        code=binary.PLUGINS.value,
        **binary.given(_MONITORS),
    )
    terminal.print_run(run.record, run.examples)
    print(f"The model, metrics.json and report.html are in {run.folder}")


if __name__ == "__main__":
    binary.launch(main, host_flags.join)
