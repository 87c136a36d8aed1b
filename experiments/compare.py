"""Compares methods over seeds on identical splits, with intervals and paired tests.

python -m experiments.compare --models=ease,ials --dataset=ratings.csv --seeds=5
python -m experiments.compare --study=study.toml
"""

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags, host_flags, study_flags
from rcf_jax.reports import terminal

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
    flags.DEFINE_bool("side_by_side", None, "Train seeds at once. By default where it is faster."),
)
for module in (binary, data_flags, host_flags, study_flags):
    flags.adopt_module_key_flags(module)


def main() -> None:
    done = study_flags.call(rcf.compare, _OPTIONS)
    terminal.print_comparison(done)
    print(f"The tables are in {done.folder}")
    study_flags.exit_on(done.failures)


if __name__ == "__main__":
    binary.launch(main, host_flags.join)
