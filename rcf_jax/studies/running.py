"""The main job: train, test, save and report one method, in a folder that it can resume from."""

import dataclasses
import logging
from typing import Any

import jax
import pandas as pd

from rcf_jax import files
from rcf_jax.data.splits import Split
from rcf_jax.errors import InputError
from rcf_jax.evaluation import results
from rcf_jax.evaluation.ranking import require_rankable
from rcf_jax.fitting import Trainer
from rcf_jax.methods.method import Method, method_of
from rcf_jax.reports import page, summary
from rcf_jax.serving import storage
from rcf_jax.serving.model import Model, restore
from rcf_jax.serving.rerankers import Rule, rule_of
from rcf_jax.studies import jobs, reranking, workfolder
from rcf_jax.training import devices, hosts, mesh, monitoring

_log = logging.getLogger("rcf_jax")

MODEL, _METRICS, _REPORT, _CHECKPOINTS = "model", "metrics.json", "report.html", "checkpoints"
_TENSORBOARD, _PROFILE = "tensorboard", "profile"
_CURVES = ("curve", "reranking")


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

    folder: files.Path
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
    cutoffs: results.Cutoffs = None,
    refit: bool = False,
    rerank: str | Rule | None = None,
    code: jobs.Code = (),
    progress: bool = True,
    tensorboard: bool = False,
    profile: bool = False,
    **settings: Any,
) -> Run:
    """Leaves `metrics.json`, `report.html` and `model/` in `workdir`.

    Called again, it resumes an interrupted job, or only tests a finished one anew.

    Args:
        method, seed, progress, **settings: As for `fit`.
        split: What `split` returned.
        workdir: By default `runs/<method>-<data>-<digest of the job>`.
        cutoffs: As for `evaluate`.
        refit: Whether to train again on training plus validation before the test.
        rerank: A re-ranker to set on validation, such as "two_sided" or "xquad:max_loss=0.01".
        code: Source files that the result depends on, beside the method's own.
        tensorboard: Whether to write learning curves to `tensorboard/` as the training goes.
        profile: Whether to write a JAX trace of the first three epochs to `profile/`.
    """
    results.require_split(split)
    method, trainer = method_of(method, settings), Trainer(seed=seed, progress=progress)
    # Mistakes are found before training.
    results.checked_cutoffs(cutoffs)
    method.suited_to(split.train).phases(split.train)
    results.require_targets(method, results.true_targets(split.test), split.protocol)
    if cutoffs is not None:
        require_rankable(method, split.test)
    job = jobs.identity(method, split, trainer.seed, refit, code)
    rule = None if rerank is None else rule_of(rerank, {})
    if rule:
        results.require_full_ranking(split.test)
        reranking.validation_task(rule, split, method.predicts_ratings)
        job["re-ranker"] = {"name": rule.name} | rule.settings
    name = workfolder.name(f"{method.name}-{split.data.name}", job)
    folder = files.path_of(workdir or f"runs/{name}")

    with (
        workfolder.claim(folder, job, (MODEL, _METRICS, _REPORT, _CHECKPOINTS)),
        monitoring.trace(folder / _PROFILE if profile else None) as watch,
    ):
        if storage.is_model(folder / MODEL):
            model = _own_model(folder / MODEL, method, job)
            _log.info("%s already holds this model, so it is only tested.", folder)
        else:
            if (folder / _CHECKPOINTS).exists():
                _log.info("Resuming the run in %s.", folder)
            curves = folder / _TENSORBOARD if tensorboard else None
            trainer = trainer.replace(folder=folder / _CHECKPOINTS, curves=curves, watch=watch)
            model = jobs.timed_fit(trainer, method, split, refit)
            if rule:
                model = reranking.rerank(model, split, rule, progress=progress).model
            training = model.training | {"job": workfolder.digest(job)}
            model = dataclasses.replace(model, history=split.everything, training=training)
            hosts.once(model.save, folder / MODEL)
        hosts.once(files.remove_folder, folder / _CHECKPOINTS)

        # The job's identity vouches that these parameters never saw the test rows.
        untold = dataclasses.replace(model, history=split.train)
        result = results.evaluate(untold, split, cutoffs)
        record = _record(model, split, result, job)
        if rule:
            record["reranking"] = reranking.record(untold, split)
        examples = model.recommend(model.history.user_ids.ids[:3], k=5)
        hosts.once(_report, folder, record, model, examples)
    return Run(folder, model, result, record, examples)


def model_in(folder: files.PathLike) -> Model:
    """Opens a saved model, given its own folder or that of its run."""
    folder = files.path_of(folder)
    return restore(folder if storage.is_model(folder) else folder / MODEL)


def _report(
    folder: files.Path, record: dict[str, Any], model: Model, examples: pd.DataFrame
) -> None:
    files.write_json(folder / _METRICS, record)
    files.write_text(folder / _REPORT, page.render(record, model.training["curve"], examples))


def _own_model(folder: files.Path, method: Method, job: dict[str, Any]) -> Model:
    """Any other model might have learned from the test rows."""
    if storage.read_manifest(folder)["training"].get("job") != workfolder.digest(job):
        raise InputError(f"{folder} was not saved by this run. Move it, or choose another workdir.")
    return restore(folder, type(method))


def _record(
    model: Model, split: Split, result: results.Result, job: dict[str, Any]
) -> dict[str, Any]:
    data = split.data
    return {
        "model": model.method.name,
        "protocol": result.protocol,
        "test": result.summary,
        "standard_error": result.standard_error,
        "counts": result.counts,
        "fairness": {"metric": result.main_metric, "groups": summary.records(result.by_group())},
        "settings": model.method.settings,
        "seed": job["seed"],
        "refit": job["refit"],
        "training": {name: at for name, at in model.training.items() if name not in _CURVES},
        "data": {
            "name": data.name,
            "fingerprint": job["data fingerprint"],
            "users": data.shape[0],
            "items": data.shape[1],
            "rows": {part: len(getattr(split, part)) for part in ("train", "validation", "test")},
            "notes": list(data.notes),
        },
        "versions": jobs.versions(),
        "device": devices.describe_device(),
        "devices": len(mesh.training_devices()),
        "processes": jax.process_count(),
    }
