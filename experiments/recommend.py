"""Recommends from a saved model.

python -m experiments.recommend --workdir=out --users=1,2 --k=10
"""

import sys
from typing import Any

import pyarrow as pa
from absl import flags

import rcf_jax as rcf
from experiments import binary
from rcf_jax.reports import export, summary, terminal
from rcf_jax.studies.running import model_in

_OUTPUT = flags.DEFINE_string("output", None, "A .csv, .parquet or .jsonl file to write.")
_REQUEST = (
    flags.DEFINE_list("users", None, "User ids. All users by default."),
    flags.DEFINE_list("history", None, "Item ids: of someone new, or to add to those of --users."),
    flags.DEFINE_integer("k", 10, "The length of a list."),
    flags.DEFINE_list("allow", None, "Only these items may be listed."),
    flags.DEFINE_list("block", None, "These items may not be listed."),
    flags.DEFINE_bool("include_seen", False, "Let a user's own items be listed."),
    flags.DEFINE_string("fallback", None, "popular: serve unknown users the most popular items."),
    flags.DEFINE_bool("explain", False, "Say which items of the history raised each score most."),
    flags.DEFINE_bool("approximate", False, "On a TPU, miss about 5% of the best items for speed."),
)
_FEATURES = (
    flags.DEFINE_string("user_features", None, "A file of new users' features."),
    flags.DEFINE_string("item_features", None, "A file of new items' features."),
)
_ENCODING = flags.DEFINE_string("encoding", "utf-8", "The encoding of those files.")
flags.adopt_module_key_flags(binary)


def main() -> None:
    if binary.WORKDIR.value is None:
        raise rcf.InputError("Which model? Give the folder of a run as --workdir.")
    model = model_in(binary.WORKDIR.value)
    users, items = (flag.value for flag in _FEATURES)
    if users or items:
        model = model.with_features(users, items, _ENCODING.value)
    request: dict[str, Any] = {flag.name: flag.value for flag in _REQUEST}
    parts = model.recommend_in_parts(**request)
    if _OUTPUT.value:
        export.write(parts, _OUTPUT.value)
    elif sys.stdout.isatty() and (request["users"] or request["history"]):
        terminal.print_grid(summary.recommendations(pa.concat_tables(parts).to_pandas()))
    else:
        export.write_csv(parts, sys.stdout.buffer)


if __name__ == "__main__":
    binary.launch(main)
