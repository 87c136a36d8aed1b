"""Scores narre's order of each item's reviews on the helpful votes, which it never trains on.

python -m experiments.useful_reviews --dataset=amazon-musical-instruments
"""

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags, method_flags
from rcf_jax.evaluation import usefulness
from rcf_jax.methods.method import method_of
from rcf_jax.reports import terminal

_SEEDS = flags.DEFINE_integer("seeds", 3, "How many models to train.", lower_bound=1)
for _name in (*data_flags.UNSPLIT, "set"):
    flags.declare_key_flag(_name)


def main() -> None:
    data_flags.refuse_split_flags("the order of reviews")
    for flag in binary.given([method_flags.MODEL, method_flags.SEED]):
        raise rcf.InputError(f"--{flag} has no effect here. Leave it out, or use --seeds.")
    data, method = data_flags.load(), method_of("narre", method_flags.settings())
    reviews = usefulness.candidates(data)
    models = [rcf.fit(method, data, seed=seed) for seed in range(_SEEDS.value)]
    found = usefulness.compared(models, data)
    print(
        f"\n{reviews['item'].nunique():,} items have a review with a helpful vote: "
        f"{reviews['useful'].sum():,} of their {len(reviews):,}."
    )
    grid = [["", *found["metric"].unique()]]
    for ranker, own in found.groupby("ranker", sort=False):
        grid.append([ranker, *map("{:.3f} ± {:.3f}".format, own["mean"], own["margin"])])
        if ranker != method.name:
            gaps = map("{:+.3f} ± {:.3f}".format, own["difference"], own["difference_margin"])
            grid.append([f"  {method.name} less that", *gaps])
    terminal.print_grid(grid)
    print("Mean over items ± half the 95 % interval over items and seeds.")


if __name__ == "__main__":
    binary.launch(main)
