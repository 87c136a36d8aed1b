"""A study's cells: one trained model's test under one ranking, kept as one Parquet file.

A file is named by all that decides it and by nothing else, so that it can serve another label,
another study or another machine.
"""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from rcf_jax import files
from rcf_jax.data.splits import Split
from rcf_jax.evaluation import results
from rcf_jax.fitting import Trainer
from rcf_jax.methods.method import Method
from rcf_jax.serving.model import Model
from rcf_jax.studies import jobs, tuning, workfolder
from rcf_jax.studies.presets import Preset
from rcf_jax.training import hosts

_RECORD = b"rcf_jax"
_KEY_LENGTH = 16


class Cell(NamedTuple):
    """How the model was trained and how it did, and the figures that are shown, by user."""

    record: dict[str, Any]
    per_user: pd.DataFrame


@dataclasses.dataclass(frozen=True, kw_only=True)
class Store:
    """The cells and presets of a work folder. What is missing is computed only if `compute`."""

    folder: files.Path
    figures: Sequence[str]
    refit: bool
    code: jobs.Code
    progress: bool

    def tuned(
        self, method: Method, fixed: dict[str, Any], split: Split, trials: int, compute: bool
    ) -> Method | None:
        job = self._job(method, split, 0, False)
        job |= {"fixed": sorted(fixed), "ranges": method.search_ranges}
        name = workfolder.name(method.name, job, _KEY_LENGTH)
        path = self.folder / "presets" / f"{name}-{trials}-trials.toml"
        if compute and not path.exists():
            options: dict[str, Any] = {"code": self._code(method), "progress": self.progress}
            workdir = self.folder / "tuning" / name
            tuning.tune(method, split, workdir, trials=trials, preset=path, **options, **fixed)
        return method.replace(**Preset.read(path).settings) if path.exists() else None

    def cells(
        self, method: Method, split: Split, tests: Sequence[Split], seed: int, compute: bool
    ) -> list[Cell | None]:
        """A cell for each of `tests`, which share one training on `split`."""
        job = workfolder.shared(self._job(method, split, seed, self.refit))
        paths = [self._path(job, test) for test in tests]
        found = list(map(self._read, paths))
        if all(found) or not compute:
            return found
        checkpoints = self.folder / "checkpoints" / workfolder.digest(job, _KEY_LENGTH)
        trainer = Trainer(seed=seed, progress=self.progress, folder=checkpoints)
        model = jobs.timed_fit(trainer, method, split, self.refit)
        for path, test in zip(paths, tests, strict=True):
            hosts.once(_write, path, self._tested(model, test))
        hosts.once(files.remove_folder, checkpoints)
        return list(map(self._read, paths))

    def _code(self, method: Method) -> jobs.Code:
        return self.code if jobs.can_use_plugins(method) else ()

    def _job(self, method: Method, split: Split, seed: int, refit: bool) -> dict[str, Any]:
        job = jobs.identity(method, split, seed, refit, self._code(method))
        return job | {"derived settings": method.suited_to(split.train).settings}

    def _path(self, job: dict[str, Any], split: Split) -> files.Path:
        test = jobs.fingerprints(split.test, split.test.history, split.test.negatives)
        title = f"{job['method']}-seed{job['seed']}"
        name = workfolder.name(title, [job, split.protocol, test], _KEY_LENGTH)
        return self.folder / "cells" / f"{name}.parquet"

    def _tested(self, model: Model, split: Split) -> pa.Table:
        # The usual cut-offs are kept too, so that showing another rarely needs a new training.
        asked = [int(name.partition("@")[2]) for name in self.figures if "@" in name]
        result = results.evaluate(model, split, [*results.CUTOFFS, *asked] if asked else None)
        record = {
            "model": model.method.name,
            "data": split.data.name,
            "protocol": result.protocol,
            "test": result.summary,
            "counts": result.counts,
            "settings": model.method.settings,
            "training": model.training,
            "versions": jobs.versions(),
        }
        table = pa.Table.from_pandas(result.per_user, preserve_index=False)
        return table.replace_schema_metadata({_RECORD: json.dumps(record)})

    def _read(self, path: files.Path) -> Cell | None:
        """None for a file that is missing, was copied only in part, or lacks a cut-off."""
        try:
            with parquet.ParquetFile(pa.BufferReader(path.read_bytes())) as file:
                record = json.loads(file.metadata.metadata[_RECORD])
                table = file.read(["user", "ratings", *self.figures])
        except (FileNotFoundError, pa.ArrowInvalid):
            return None
        if not record["test"].keys() >= set(self.figures):
            return None
        return Cell(record, table.to_pandas().set_index("user"))


def _write(path: files.Path, table: pa.Table) -> None:
    path.parent.mkdir(exist_ok=True)
    with files.replacing(path) as file:
        parquet.write_table(table, file, compression="zstd")
