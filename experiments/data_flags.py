"""The flags that say which data to read and how to split it."""

from typing import Any

from absl import flags

import rcf_jax as rcf
from experiments import binary
from rcf_jax.data.splits import PROTOCOLS, usual_protocol
from rcf_jax.studies.cleaning import CLEANERS

DATASET = flags.DEFINE_string("dataset", "synthetic", "A public set, a file, a glob or a folder.")
_COLUMNS = flags.DEFINE_list("columns", [], "Roles by name or position: user=uid,item=2,rating=")
_LOAD = (
    flags.DEFINE_string("data_dir", None, "Where public sets are. The default is RCF_DATA_DIR."),
    flags.DEFINE_string("validation", None, "Your own validation rows."),
    flags.DEFINE_string("test", None, "Your own test rows."),
    flags.DEFINE_string("titles", None, "A file of item ids and titles."),
    flags.DEFINE_string("user_features", None, "A file of user ids and what is known of each."),
    flags.DEFINE_string("item_features", None, "A file of item ids and what is known of each."),
    flags.DEFINE_string("aspects", None, "A file of user, item, aspect, opinion and polarity."),
    flags.DEFINE_string("format", None, "The files' format, where it cannot be recognised."),
    flags.DEFINE_string("encoding", "utf-8", "The encoding of text files."),
    flags.DEFINE_string(
        "duplicates", "auto", "For repeated pairs: first, last, mean, max, min, rerating, error."
    ),
    flags.DEFINE_float("drop_below", None, "Drop the rows rated below this."),
    flags.DEFINE_integer("min_user_rows", 1, "Drop users with fewer rows (k-core)."),
    flags.DEFINE_integer("min_item_rows", 1, "Drop items with fewer rows (k-core)."),
)
_SPLIT = (
    flags.DEFINE_string(
        "protocol",
        None,
        f"{', '.join(PROTOCOLS)}. By default leave_one_out; holdout for a method that predicts "
        "ratings; given for data with a test set.",
    ),
    flags.DEFINE_float("min_rating", None, "Lower-rated rows are seen, but are not positives."),
    flags.DEFINE_integer("negatives", None, "Rank targets against this many sampled items."),
    flags.DEFINE_float("validation_share", None, "For the protocols that hold out a share."),
    flags.DEFINE_float("test_share", None, "For the protocols that hold out a share."),
    flags.DEFINE_float("cold_share", None, "For cold_rows: rows given a new id. By default 0.3."),
    flags.DEFINE_integer("folds", None, "For k_fold. By default 5."),
    flags.DEFINE_integer(
        "fold", None, "The fold to test on, from 0. By default the seed picks it."
    ),
)
CLEAN = flags.DEFINE_string(
    "clean", None, f"Clean the training rows: {', '.join(CLEANERS)}, or name:setting=value."
)
# The shared flags that apply to a binary that splits nothing and keeps no run.
UNSPLIT = (
    *("dataset", "data_dir", "columns", "titles", "format", "encoding", "duplicates"),
    *("drop_below", "min_user_rows", "min_item_rows", "plugin", "accelerator"),
)


def refuse_split_flags(job: str) -> None:
    for module in (__name__, binary):
        for flag in flags.FLAGS.get_flags_for_module(module):
            if flag.present and flag.name not in UNSPLIT:
                raise rcf.InputError(f"--{flag.name} has no effect on {job}. Leave it out.")


def load_options() -> dict[str, Any]:
    columns = binary.assignments("columns", _COLUMNS.value)
    return binary.given(_LOAD) | ({"columns": columns} if columns else {})


def split_options() -> dict[str, Any]:
    return binary.given(_SPLIT)


def load() -> rcf.Interactions:
    return rcf.load(DATASET.value, **load_options())


def split(method: rcf.Method, seed: int) -> rcf.Split:
    """The data, split and cleaned as the flags say."""
    data = load()
    usual: dict[str, Any] = {"protocol": usual_protocol(data, method.predicts_ratings)}
    parts = rcf.split(data, seed=seed, **usual | split_options())
    return rcf.clean(parts, CLEAN.value, seed).data if CLEAN.value else parts
