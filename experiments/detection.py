"""Measures the detectors and the audit on simulated attacks, clean data, noise and real spammers.

python -m experiments.detection --dataset=ml-100k --parts=attacks,clean,noise,spammers
"""

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags
from rcf_jax.data import public
from rcf_jax.errors import unknown_name
from rcf_jax.reports import terminal
from rcf_jax.studies import detecting

_ALL = ["attacks", "clean", "noise", "spammers"]
_PARTS = flags.DEFINE_list("parts", _ALL, "What to measure. spammers always uses amazon-spam.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "How many seeds to average.", lower_bound=1)
flags.declare_key_flag("dataset")
flags.declare_key_flag("data_dir")


def main() -> None:
    for part in set(_PARTS.value) - set(_ALL):
        raise unknown_name("part", part, _ALL)
    data, seeds = data_flags.load(), _SEEDS.value
    for part in _PARTS.value:
        if part == "attacks":
            table = detecting.on_attacks(data, seeds)
        elif part == "clean":
            table = detecting.on_clean_data(data)
        elif part == "noise":
            table = detecting.on_noise(data, seeds)
        else:
            data_dir = data_flags.load_options().get("data_dir")
            spam = rcf.load("amazon-spam", data_dir=data_dir)
            table = detecting.on_spammers(spam, public.known_spammers(spam, data_dir), seeds)
        cells = table.map("{:.3f}".format).reset_index()
        terminal.print_grid([list(cells), *cells.to_numpy().tolist()])


if __name__ == "__main__":
    binary.launch(main)
