"""Compares methods over seeds on identical splits, with intervals and paired tests.

python -m experiments.compare --models=ease,ials --dataset=ratings.csv --seeds=5
python -m experiments.compare --study=study.toml
"""

import sys

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags
from rcf_jax.reports import terminal

_STUDY = flags.DEFINE_string("study", None, "A study file. Other flags override its keys.")
_MODELS = flags.DEFINE_list("models", None, "Methods and preset files to compare on --dataset.")
_OPTIONS = (
    flags.DEFINE_integer("seeds", None, "How many seeds, from 0. By default 5."),
    flags.DEFINE_list("cutoffs", None, "The list lengths to show. By default 10,50."),
    flags.DEFINE_list("metrics", None, "Such as hr,ndcg@100. By default ndcg,recall or rmse,mae."),
    flags.DEFINE_string("baseline", None, "The label to test against. By default the best."),
    flags.DEFINE_bool("refit", None, "Train again on training plus validation before the test."),
    flags.DEFINE_list("rankings", None, "Test each model in these ways, such as full,99."),
    flags.DEFINE_float("false_below", None, "Lower-rated rows are trained on, but not targets."),
    flags.DEFINE_list("variants", None, "Run only the variants with these labels."),
    flags.DEFINE_list("datasets", None, "Run and show only the data sets with these labels."),
)
flags.adopt_module_key_flags(binary)
flags.adopt_module_key_flags(data_flags)


def main() -> None:
    if bool(_STUDY.value) == bool(_MODELS.value) or (_STUDY.value and data_flags.DATASET.present):
        raise rcf.InputError("Give either --study=FILE.toml, or --models=a,b with --dataset.")
    done = rcf.compare(
        _STUDY.value or _MODELS.value or [],
        None if _STUDY.value else data_flags.DATASET.value,
        binary.WORKDIR.value,
        clean=data_flags.CLEAN.value,
        code=binary.PLUGINS.value,
        **binary.given(_OPTIONS) | data_flags.load_options() | data_flags.split_options(),
    )
    terminal.print_comparison(done)
    print(f"The tables are in {done.folder}")
    if done.failures:
        sys.exit("\n".join(f"Error: {failure}" for failure in done.failures))


if __name__ == "__main__":
    binary.launch(main)
