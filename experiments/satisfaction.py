"""Learns which clicks were liked from a labelled part of a log, and writes the rows with weights.

python -m experiments.satisfaction --dataset=clicks.csv --label=satisfied --output=weighted.csv
python -m experiments.satisfaction --models=ease,ials --seeds=3
"""

import logging

import pandas as pd
from absl import flags

import rcf_jax as rcf
from experiments import binary, data_flags
from rcf_jax.data import public
from rcf_jax.metrics.significance import Estimate
from rcf_jax.reports import export, terminal
from rcf_jax.studies import audit_files
from rcf_jax.studies.satisfying import ranking, weighing

_SEED = flags.DEFINE_integer("seed", 0, "Decides the folds, and simulated clicks.")
_OPTIONS = (
    flags.DEFINE_string("label", "satisfied", "The answers: 0/1, yes/no or 1 to 5, or empty."),
    flags.DEFINE_list("behaviour", None, "The columns to learn from. By default all numeric ones."),
    flags.DEFINE_string("dwell", None, "The dwell time, if its name is not a usual one."),
    flags.DEFINE_float("liked_from", None, "The lowest answer that means liked."),
    flags.DEFINE_float("trust", weighing.TRUST, "The chance that an answer is meant."),
    _SEED,
)
_OUTPUT = flags.DEFINE_string("output", None, "A .csv, .parquet or .jsonl file for the rows.")
_MODELS = flags.DEFINE_list("models", [], "Measure these under each weighting of simulated clicks.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "With --models: how many to average.", lower_bound=2)
_SHARED = ("dataset", "columns", "format", "encoding")
for _name in _SHARED:
    flags.declare_key_flag(_name)


def _refuse(names: list[str], job: str) -> None:
    for name in names:
        if flags.FLAGS[name].present:
            raise rcf.InputError(f"--{name} has no effect on {job}. Leave it out.")


def _print(table: pd.DataFrame) -> None:
    cells = table.reset_index()
    terminal.print_grid([list(cells), *cells.to_numpy().tolist()])


def _weigh(log: str | pd.DataFrame) -> None:
    path, options = _OUTPUT.value, data_flags.load_options()
    audit_files.check_outputs(filter(None, [path]), data_flags.DATASET.value, options)
    found = rcf.satisfaction(log, **options, **binary.given(_OPTIONS))
    _print(found.quality.map("{:.3f}".format))
    _print(found.importances.map("{:.3f}".format).rename_axis("measure").to_frame())
    if path:
        rows = found.data.to_frame()
        audit_files.check_ids_survive(rows, path)
        export.write_frame(rows, path)
        print(f"Wrote {len(rows):,} weighted rows to {path}.")


def _measure(rated: rcf.Interactions) -> None:
    logging.getLogger("rcf_jax").setLevel(logging.WARNING)
    found = ranking.compare_weights(rated, _MODELS.value, _SEEDS.value)
    by_seed = found.pivot_table("ndcg@10", ["model", "seed"], "weights", sort=False)
    plain = by_seed.pop("none")

    def change(gains: pd.Series) -> str:
        gain = Estimate(gains.mean(), gains.sem(), len(gains) - 1)
        return f"{gain.mean:+.4f} ± {gain.margin:.4f}"

    table = by_seed.sub(plain, axis=0).groupby("model", sort=False).agg(change)
    table.insert(0, "no weights", plain.groupby("model").mean().map("{:.4f}".format))
    _print(table)
    print("NDCG@10 on liked test clicks, and its change ± half the 95 % interval over seeds.")


def main() -> None:
    data_flags.refuse_split_flags("satisfaction")
    others = {*data_flags.UNSPLIT} - {*_SHARED, "plugin", "accelerator"}
    _refuse(sorted(others) + ([] if _MODELS.value else [_SEEDS.name]), "these weights")
    dataset = data_flags.DATASET.value
    is_simulated = dataset.partition(":")[0] == "synthetic"
    if dataset in public.PUBLIC_SETS:
        raise rcf.InputError(f"{dataset} has no behaviour or answers. Give a log of your own.")
    if _MODELS.value and not is_simulated:
        raise rcf.InputError("--models needs the truth of simulated clicks. Leave --dataset out.")
    if _MODELS.value:
        _refuse([*binary.given([*_OPTIONS, _OUTPUT]), *_SHARED[1:]], "--models")
        _measure(rcf.load(dataset))
    else:
        log = rcf.simulate_clicks(rcf.load(dataset), seed=_SEED.value) if is_simulated else dataset
        _weigh(log)


if __name__ == "__main__":
    binary.launch(main)
