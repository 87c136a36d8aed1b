"""Trains a method, tests it, and saves the model, its metrics and a report.

python -m experiments.run --model=multvae --dataset=ratings.csv --workdir=out
"""

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags
from rcf_jax.evaluation.results import CUTOFFS, checked_cutoffs
from rcf_jax.methods.method import method_of
from rcf_jax.reports import terminal

_MODEL = flags.DEFINE_string(
    "model", "multvae", f"One of {', '.join(rcf.METHODS)}, or a plug-in's."
)
_SETTINGS = flags.DEFINE_multi_string("set", [], "A setting of the method, as key=value.")
_CUTOFFS = flags.DEFINE_list("cutoffs", list(map(str, CUTOFFS)), "The list lengths to report.")
_SEED = flags.DEFINE_integer("seed", 0, "Decides the split and the training.")
_REFIT = flags.DEFINE_bool(
    "refit", False, "Train again on training plus validation before the test."
)
flags.adopt_module_key_flags(binary)
flags.adopt_module_key_flags(data_flags)


def main() -> None:
    method = method_of(_MODEL.value, binary.assignments("set", _SETTINGS.value))
    run = rcf.run(
        method,
        data_flags.split(data_flags.load(), _SEED.value),
        binary.WORKDIR.value,
        seed=_SEED.value,
        cutoffs=checked_cutoffs(_CUTOFFS.value),
        refit=_REFIT.value,
        code=binary.PLUGINS.value,
    )
    terminal.print_run(run.record, run.examples)
    print(f"The model, metrics.json and report.html are in {run.folder}")


if __name__ == "__main__":
    binary.launch(main)
