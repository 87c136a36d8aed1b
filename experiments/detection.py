"""Measures the detectors and the audit on simulated attacks, clean data, noise and real spammers.

python -m experiments.detection --dataset=ml-100k --parts=attacks,clean,noise,spammers
python -m experiments.detection --dataset=sgdl-ml100k --parts=labels --models=sieve
"""

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags
from rcf_jax.data import public
from rcf_jax.errors import unknown_name
from rcf_jax.reports import terminal
from rcf_jax.studies import detecting

_USUAL = ["attacks", "clean", "noise", "spammers"]
_ALL = [*_USUAL, "labels"]
_PARTS = flags.DEFINE_list("parts", _USUAL, f"Of {', '.join(_ALL)}. spammers uses amazon-spam.")
_MODELS = flags.DEFINE_list("models", [], "For labels: methods for the audit to judge rows with.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "How many seeds to average.", lower_bound=1)
for _name in data_flags.UNSPLIT:
    flags.declare_key_flag(_name)


def main() -> None:
    for part in set(_PARTS.value) - set(_ALL):
        raise unknown_name("part", part, _ALL)
    data_flags.refuse_split_flags("the measurement of detectors")
    if _MODELS.value and "labels" not in _PARTS.value:
        raise rcf.InputError("--models has no effect on these parts. Add --parts=labels.")
    data, seeds = data_flags.load(), _SEEDS.value
    for part in _PARTS.value:
        if part == "attacks":
            table = detecting.on_attacks(data, seeds)
        elif part == "clean":
            table = detecting.on_clean_data(data)
        elif part == "noise":
            table = detecting.on_noise(data, seeds)
        elif part == "labels":
            table = detecting.on_labels(data, _MODELS.value, seeds)
        else:
            data_dir = data_flags.load_options().get("data_dir")
            spam = rcf.load("amazon-spam", data_dir=data_dir)
            table = detecting.on_spammers(spam, public.known_spammers(spam, data_dir), seeds)
        cells = table.map("{:.3f}".format).reset_index()
        terminal.print_grid([list(cells), *cells.to_numpy().tolist()])


if __name__ == "__main__":
    binary.launch(main)
