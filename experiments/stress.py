"""Measures how far models survive noise, fake profiles and perturbed parameters.

python -m experiments.stress --models=ease,bpr,mf --dataset=ratings.csv
python -m experiments.stress --study=study.toml
"""

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags, host_flags, study_flags
from rcf_jax.corruption import THREATS
from rcf_jax.reports import terminal

_OPTIONS = (
    flags.DEFINE_list(
        "threats", None, f"Such as average:intent=nuke:level=0.1. Of {', '.join(THREATS)}."
    ),
    flags.DEFINE_integer("seeds", None, "How many seeds, from 0. By default 3."),
    flags.DEFINE_integer("targets", None, "The items attacked for each seed. By default 1."),
    flags.DEFINE_integer("k", None, "The length of the lists. By default 50."),
    flags.DEFINE_bool("retune", None, "Choose settings and epochs anew on the corrupted rows."),
    flags.DEFINE_bool("floor", None, "Train each model with a second seed too, unless --nofloor."),
    flags.DEFINE_list("variants", None, "Run and show only the variants with these labels."),
    flags.DEFINE_list("detectors", None, "Those to score on each attack. By default default,pca."),
    flags.DEFINE_list("epsilons", None, "The perturbations' lengths. Leave it empty for none."),
    flags.DEFINE_bool("relative", None, "They are shares of the norms, unless --norelative."),
    flags.DEFINE_list("parts", None, "The parameters to perturb, such as items."),
)
for module in (binary, data_flags, host_flags, study_flags):
    flags.adopt_module_key_flags(module)


def main() -> None:
    done = study_flags.call(rcf.stress, _OPTIONS)
    terminal.print_stress(done)
    print(f"report.html and the tables are in {done.folder}")
    study_flags.exit_on(done.failures)


if __name__ == "__main__":
    binary.launch(main, host_flags.join)
