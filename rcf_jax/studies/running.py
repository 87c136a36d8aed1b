"""The main job: train, test, save and report one method, in a folder that it can resume from."""

import dataclasses
import importlib.metadata
import inspect
import logging
import pathlib
import platform
import re
import shutil
import time
from collections.abc import Sequence
from typing import Any

import pandas as pd

from rcf_jax import files
from rcf_jax._version import __version__
from rcf_jax.data.splits import Split
from rcf_jax.evaluation import results
from rcf_jax.fitting import Trainer
from rcf_jax.methods.method import Method, method_of
from rcf_jax.reports import page
from rcf_jax.serving import storage
from rcf_jax.serving.model import Model, restore
from rcf_jax.studies import workfolder
from rcf_jax.training import devices

_log = logging.getLogger("rcf_jax")

MODEL, _METRICS, _REPORT, _CHECKPOINTS = "model", "metrics.json", "report.html", "checkpoints"


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A finished job.

    Attributes:
        folder: Where its files are.
        model: The saved model, which knows every row, held out or not.
        result: The test, taken before the model was told the held-out rows.
        record: The content of `metrics.json`.
        examples: Recommendations for the first few users.
    """

    folder: pathlib.Path
    model: Model
    result: results.Result
    record: dict[str, Any] = dataclasses.field(repr=False)
    examples: pd.DataFrame = dataclasses.field(repr=False)


def run(
    method: str | Method | type[Method],
    split: Split,
    workdir: files.PathLike | None = None,
    *,
    seed: int = 0,
    cutoffs: int | Sequence[int] = results.CUTOFFS,
    refit: bool = False,
    code: Sequence[files.PathLike] = (),
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Leaves `metrics.json`, `report.html` and `model/` in `workdir`.

    Called again, it resumes an interrupted job, or only tests a finished one anew.

    Args:
        method, seed, progress, **settings: As for `fit`.
        split: What `split` returned.
        workdir: By default `runs/<method>-<data>-<digest of the job>`.
        cutoffs: The list lengths to report.
        refit: Whether to train again on training plus validation before the test.
        code: Source files that the result depends on, beside the method's own.
    """
    method, cutoffs = method_of(method, settings), results.checked_cutoffs(cutoffs)
    trainer = Trainer(seed=seed, progress=progress)
    results.ranking_task(results.true_targets(split.test), split.protocol)  # fail before training
    method.suited_to(split.train).phases(split.train)
    job = _job(method, split, trainer.seed, refit, code)
    name = re.sub(r"[^\w.-]+", "_", f"{method.name}-{split.data.name}"[:80])
    folder = pathlib.Path(workdir or f"runs/{name}-{workfolder.digest(job)}").expanduser()

    with workfolder.claim(folder, job, (MODEL, _METRICS, _REPORT, _CHECKPOINTS)):
        if storage.is_model(folder / MODEL):
            _log.info("%s already holds this model, so it is only tested.", folder)
            model = restore(folder / MODEL)
        else:
            if (folder / _CHECKPOINTS).exists():
                _log.info("Resuming the run in %s.", folder)
            trainer, started = trainer.replace(folder=folder / _CHECKPOINTS), time.monotonic()
            model = trainer.fit(
                method, split.train, split.validation, refit and split.train_and_validation
            )
            facts = {
                "seconds": round(time.monotonic() - started, 2),
                "device": devices.describe_device(),
            }
            model = Model(model.method, model.params, split.everything, model.training | facts)
            model.save(folder / MODEL)
        shutil.rmtree(folder / _CHECKPOINTS, ignore_errors=True)

        # The job's identity vouches that these parameters never saw the test rows.
        untold = dataclasses.replace(model, history=split.train)
        result = results.evaluate(untold, split, cutoffs)
        record = _record(model, split, result, job)
        examples = model.recommend(model.history.user_ids.ids[:3], k=5)
        files.write_json(folder / _METRICS, record)
        files.write_text(folder / _REPORT, page.render(record, model.training["curve"], examples))
    return Run(folder, model, result, record, examples)


def _job(
    method: Method, split: Split, seed: int, refit: bool, code: Sequence[files.PathLike]
) -> dict[str, Any]:
    own = [
        kind
        for kind in type(method).__mro__
        if not re.match(r"(rcf_jax\.|abc$|builtins$)", kind.__module__)
    ]
    sources = [
        *code,
        *filter(None, (getattr(inspect.getmodule(kind), "__file__", None) for kind in own)),
    ]
    texts = sorted({pathlib.Path(source).read_bytes().hex() for source in sources})
    parts = (split.train, split.validation, split.validation.negatives)
    return {
        "method": method.name,
        "settings": method.settings,
        "seed": seed,
        "refit": bool(refit),
        "data fingerprint": split.data.fingerprint(),
        "protocol": split.protocol,
        "split": workfolder.digest([part.fingerprint() for part in parts if part is not None]),
        "version of the plug-in code": workfolder.digest(texts) if texts else None,
    }


def _record(
    model: Model, split: Split, result: results.Result, job: dict[str, Any]
) -> dict[str, Any]:
    data, libraries = split.data, ("jax", "jaxlib", "flax", "optax", "numpy")
    return {
        "model": model.method.name,
        "protocol": result.protocol,
        "test": result.summary,
        "standard_error": result.standard_error,
        "counts": result.counts,
        "settings": model.method.settings,
        "seed": job["seed"],
        "refit": job["refit"],
        "training": {name: value for name, value in model.training.items() if name != "curve"},
        "data": {
            "name": data.name,
            "fingerprint": job["data fingerprint"],
            "users": data.shape[0],
            "items": data.shape[1],
            "rows": {part: len(getattr(split, part)) for part in ("train", "validation", "test")},
            "notes": list(data.notes),
        },
        "versions": {"rcf_jax": __version__, "python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in libraries},
        "device": devices.describe_device(),
    }
