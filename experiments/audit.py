"""Ranks the users who look planted, the items they aim at, and the rows that look like noise.

python -m experiments.audit --dataset=ratings.csv --output=users.csv --known_bad=17,203
"""

from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags
from rcf_jax import files
from rcf_jax.reports import export, queues
from rcf_jax.studies import audit_files, running

_OPTIONS = (
    flags.DEFINE_list("known_bad", None, "Ids of accounts that are known to be planted."),
    flags.DEFINE_list("known_good", None, "Ids of accounts that are known to be real."),
    flags.DEFINE_integer("seed", 0, "Decides every random choice."),
)
_MODEL = flags.DEFINE_string(
    "model", None, "What judges the rows: a method, as name or name:key=value, or a model's folder."
)
_OUTPUTS = (
    flags.DEFINE_string("output", None, "A .csv, .parquet or .jsonl file for the ranked users."),
    flags.DEFINE_string("items_output", None, "A file for the ranked items."),
    flags.DEFINE_string("rows_output", None, "A file for the rows, ranked as honest noise."),
    flags.DEFINE_string("evidence_output", None, "A file for the rows behind what is flagged."),
    flags.DEFINE_string("cleaned_output", None, "A file for the data without the flagged users."),
)
_DROP_NOISE = flags.DEFINE_bool("drop_noise", False, "Leave flagged rows out of that file too.")
for _name in data_flags.UNSPLIT:
    flags.declare_key_flag(_name)
flags.set_default(data_flags.DATASET, "")


def _check_shared_flags() -> None:
    data_flags.refuse_split_flags("the audit")
    if not data_flags.DATASET.value:
        raise rcf.InputError("Which data? Give a file, a folder or a public set as --dataset.")


def _model() -> rcf.Model | str | None:
    """A method's name wins over a folder of that name, which can be written as ./name."""
    text = _MODEL.value
    if text is None or text.partition(":")[0] in rcf.METHODS:
        return text
    return running.model_in(text) if "/" in text or files.path_of(text).is_dir() else text


def main() -> None:
    _check_shared_flags()
    outputs = binary.given(_OUTPUTS)
    if _DROP_NOISE.value and "cleaned_output" not in outputs:
        raise rcf.InputError("--drop_noise has no effect by itself. Add --cleaned_output=FILE.")
    data = data_flags.load()
    audit_files.check_outputs(outputs.values(), data_flags.DATASET.value, data_flags.load_options())
    found = rcf.audit(data, _model(), **binary.given(_OPTIONS))
    frames = {
        "output": lambda: found.users,
        "items_output": lambda: found.items,
        "rows_output": lambda: found.rows,
        "evidence_output": found.evidence,
    }
    if path := outputs.pop("cleaned_output", None):  # first, so that a refusal writes nothing
        cleaned = found.cleaned(_DROP_NOISE.value).to_frame(reviews=True)
        audit_files.check_ids_survive(cleaned, path)
        export.write_frame(cleaned, path)
    for name, path in outputs.items():
        export.write_frame(frames[name](), path)
    queues.print_queues(repr(found), found.users, found.items, found.rows, found.sifted)


if __name__ == "__main__":
    binary.launch(main)
