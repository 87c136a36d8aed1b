"""Removes each part of a method in turn, and scores what is left on the validation rows.

python -m experiments.ablate --model=sieve --dataset=ml-100k --threats=false_positives --seeds=3
"""

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags, host_flags, method_flags, study_flags
from rcf_jax.methods.method import method_of
from rcf_jax.reports import terminal

_OPTIONS = (
    flags.DEFINE_list("parts", None, "The parts to remove. By default all."),
    flags.DEFINE_list("threats", None, "Noises beside clean data, such as redrawn:level=0.1."),
    flags.DEFINE_integer("seeds", None, "How many seeds, from 0. By default 3."),
    flags.DEFINE_integer("k", None, "The length of the lists. By default 10."),
    flags.DEFINE_bool("refit", None, "Train again with the tenth that chose the stopping point."),
)
for module in (binary, data_flags, host_flags, method_flags):
    flags.adopt_module_key_flags(module)


def main() -> None:
    for name in ("seed", "clean", "study", "models"):
        if flags.FLAGS[name].present:
            raise rcf.InputError(f"--{name} has no effect on an ablation. Leave it out.")
    if not method_flags.MODEL.value:
        raise rcf.InputError("Which method? Name one that has parts as --model.")
    done = rcf.ablate(
        method_of(method_flags.MODEL.value, method_flags.settings()),
        data_flags.DATASET.value,
        binary.WORKDIR.value,
        code=binary.PLUGINS.value,
        **binary.given(_OPTIONS) | data_flags.load_options() | data_flags.split_options(),
    )
    terminal.print_ablation(done)
    print(f"The table is in {done.folder}")
    study_flags.exit_on(done.failures)


if __name__ == "__main__":
    binary.launch(main, host_flags.join)
