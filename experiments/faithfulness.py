"""Measures how far a score falls without the items that its explanation cites.

python -m experiments.faithfulness --dataset=ml-1m --models=ease,ials,multvae
"""

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags
from rcf_jax.evaluation import faithfulness
from rcf_jax.methods.method import method_of
from rcf_jax.reports import terminal

_MODELS = flags.DEFINE_list("models", ["ease", "ials", "multvae"], "Each as name:setting=value.")
_USERS = flags.DEFINE_integer("users", 500, "How many users to sample.", lower_bound=1)
_K = flags.DEFINE_integer("k", 5, "How many recommendations of each to explain.", lower_bound=1)
_SEED = flags.DEFINE_integer("seed", 0, "Decides the training and the samples.", lower_bound=0)
for _name in data_flags.UNSPLIT:
    flags.declare_key_flag(_name)


def main() -> None:
    data_flags.refuse_split_flags("the measurement of faithfulness")
    methods = {name: method_of(name, {}) for name in _MODELS.value}
    if not methods:
        raise rcf.InputError("Which models? Name them, as in --models=ease,multvae.")
    data, rows = data_flags.load(), []
    for name, method in methods.items():
        model = rcf.fit(method, data, validation=False, seed=_SEED.value)
        pairs = faithfulness.removals(model, _USERS.value, _K.value, _SEED.value)
        found = faithfulness.summary(pairs)
        rows.append([name, *(f"{x:,}" if type(x) is int else f"{x:.3g}" for x in found.values())])
    terminal.print_grid([["model", *found], *rows])


if __name__ == "__main__":
    binary.launch(main)
