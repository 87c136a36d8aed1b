"""`compare`: variants × data sets × seeds on identical splits, in a folder that can grow."""

import collections
import contextlib
import dataclasses
import functools
import logging
import os
import pathlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from rcf_jax import files
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.splits import Split
from rcf_jax.errors import InputError, unknown_name
from rcf_jax.methods.method import Method, method_of
from rcf_jax.reports import comparison, summary
from rcf_jax.reports.comparison import Report
from rcf_jax.studies import cells, cleaning, jobs, plan, tabulating, workfolder
from rcf_jax.studies.datasets import Dataset, with_clean_rows
from rcf_jax.studies.plan import Study, Variant
from rcf_jax.studies.presets import MethodLike

_log = logging.getLogger("rcf_jax")

_STUDY_OPTIONS = ("title", "notes", "seeds", "cutoffs", "metrics", "refit", "baseline")


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison(Report):
    """A study's `results` and `failures`, and the folder that holds its tables."""

    folder: pathlib.Path


def compare(
    study: files.PathLike | Sequence[MethodLike] | Mapping[str, MethodLike],
    data: Any = None,
    workdir: files.PathLike | None = None,
    *,
    variants: Sequence[str] | None = None,
    datasets: Sequence[str] | None = None,
    clean: str | None = None,
    code: jobs.Code = (),
    progress: bool = True,
    **options: Any,
) -> Comparison:
    """Leaves tables in `workdir` as CSV, Markdown, LaTeX and HTML.

    Called again, it computes only the cells that are missing. One that fails is listed in
    `.failures`, and the others go on.

    Args:
        study: A study file, or else methods and preset files, in a list or by label.
        data: For a list of methods, anything that `load` takes.
        workdir: By default `runs/<study file's name>` or `runs/compare-<data>`.
        variants: The labels to run. Other variants are shown as far as they are finished.
        datasets: The labels to run and show.
        clean: A cleaner. Each variant is then run a second time, on cleaned training rows.
        code, progress: As for `run`.
        **options: Keys of a study file, such as `seeds`, or of its data sets, such as `protocol`
            and `data_dir`. They override the file's.
    """
    design, name = _design(study, data, options)
    if clean:
        cleaned = [
            dataclasses.replace(v, label=f"{v.label} + {clean}", clean=clean)
            for v in design.variants
        ]
        design = dataclasses.replace(design, variants=[*design.variants, *cleaned])
    for plugin in design.plugins:
        jobs.import_plugin(plugin)
    running = _chosen("variant", design.variants, variants)
    used = [
        dataset
        for dataset in _chosen("data set", design.datasets, datasets)
        if any(variant.runs_on(dataset) for variant in design.variants)
    ]
    # A mistake in the study is found before anything is trained or written.
    for dataset in used:
        for variant in running:
            if variant.runs_on(dataset):
                _refuse_mistakes(variant, dataset, design.figures)
    loaded = {dataset: dataset.load() for dataset in used}
    for dataset, rows in loaded.items():
        dataset.splits(rows, 0, design.predicts_ratings)

    folder = pathlib.Path(workdir or f"runs/{workfolder.name(name)}").expanduser()
    store = cells.Store(
        folder=folder,
        figures=design.figures,
        refit=design.refit,
        code=[*code, *design.plugins],
        progress=progress,
    )
    runner = _Runner(design, store, {variant.label for variant in running})
    with workfolder.claim(folder, {"command": "compare"}, comparison.FILES):
        results = [row for dataset in used for row in runner.rows(dataset, loaded.pop(dataset))]
        frame = pd.DataFrame(results, columns=comparison.COLUMNS)
        done = Comparison(design.title, design.notes, frame, runner.failures, folder)
        comparison.write(done, folder)
    return done


@dataclasses.dataclass
class _Runner:
    """Gathers a study's cells, computing those of the variants in `running`."""

    study: Study
    store: cells.Store
    running: set[str]
    failures: list[str] = dataclasses.field(default_factory=list)

    def rows(self, dataset: Dataset, data: Interactions) -> Iterator[dict[str, Any]]:
        variants = {each.label: each for each in self.study.variants if each.runs_on(dataset)}
        found: dict[tuple[str, str], dict[int, cells.Cell]] = collections.defaultdict(dict)
        tuned_for = None
        for seed in range(self.study.seeds):
            split, tests = dataset.splits(data, seed, self.study.predicts_ratings)
            seen_by = functools.cache(functools.partial(_seen_by, seed=seed))
            # Another split's training and validation rows would hold this one's test rows.
            if (test_rows := split.test.fingerprint()) != tuned_for:
                tuned_for = test_rows
                methods = dict(self._methods(variants.values(), dataset, split, seen_by))
            for label, method in methods.items():
                if label in self.running and self.store.progress:
                    _log.info("%s on %s, seed %d", label, dataset.label, seed)
                with self._surviving(label, f"{dataset.label}, seed {seed}"):
                    own, *ranked = (
                        seen_by(variants[label].treatment, s) for s in (split, *tests.values())
                    )
                    tested = self.store.cells(method, own, ranked, seed, label in self.running)
                    for ranking, cell in zip(tests, tested, strict=True):
                        if cell is not None:
                            found[ranking, label][seed] = cell

        for ranking, test in tests.items():
            table = {label: found[ranking, label] for label in variants if found[ranking, label]}
            if not table:
                continue
            is_ranked = any("@" in figure for figure in self.study.figures)
            protocol = summary.with_refit(
                test.protocol if is_ranked else test.cut, self.study.refit
            )
            heading = {"dataset": dataset.label, "protocol": protocol}
            for row in tabulating.rows(table, self.study.figures, self.study.baseline):
                published = variants[row["variant"]].published(dataset).get(ranking, {})
                yield heading | row | {"published": published.get(row["metric"], float("nan"))}

    def _methods(
        self,
        variants: Iterable[Variant],
        dataset: Dataset,
        split: Split,
        seen_by: Callable[..., Split],
    ) -> Iterator[tuple[str, Method]]:
        """Each variant's method, tuned on `split` if it asks to be."""
        for variant in variants:
            with self._surviving(variant.label, dataset.label):
                (method, fixed), own = variant.method(dataset), seen_by(variant.treatment, split)
                if not variant.tune:
                    yield variant.label, method
                elif tuned := self.store.tuned(
                    method, fixed, own, variant.tune, variant.label in self.running
                ):
                    yield variant.label, tuned

    @contextlib.contextmanager
    def _surviving(self, label: str, where: str) -> Iterator[None]:
        try:
            yield
        except OSError:  # a full disk would fail every cell
            raise
        except Exception as error:
            if label in self.running:
                kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
                self.failures.append(f"{label} on {where}: {kind}{' '.join(str(error).split())}")
                _log.warning("Failed: %s", self.failures[-1])


def _refuse_mistakes(variant: Variant, dataset: Dataset, figures: Sequence[str]) -> None:
    if variant.clean:
        cleaning.cleaner_of(variant.clean, {})
    errors = [figure for figure in figures if "@" not in figure]
    if not variant.method(dataset)[0].predicts_ratings and errors:
        raise InputError(
            f"{variant.label} ranks items, so it has no {errors[0]}. Ask for ranking metrics only."
        )


def _seen_by(treatment: tuple[bool, str | None], split: Split, seed: int) -> Split:
    clean_rows, cleaner = treatment
    split = with_clean_rows(split) if clean_rows else split
    return cleaning.clean(split, cleaner, seed).data if cleaner else split


def _design(study: Any, data: Any, options: dict[str, Any]) -> tuple[Study, str]:
    """The study that the arguments of `compare` describe, and a name for its folder."""
    general = {key: value for key, value in options.items() if key in _STUDY_OPTIONS}
    of_data = {key: value for key, value in options.items() if key not in general}
    if isinstance(study, str | os.PathLike) != (data is None):
        raise InputError("Give either a study file, or a list of methods and the data.")
    if data is None:
        design = plan.read(study)
        sets = [dataclasses.replace(s, options=s.options | of_data) for s in design.datasets]
        return dataclasses.replace(design, datasets=sets, **general), pathlib.Path(study).stem
    labelled = study.items() if isinstance(study, Mapping) else [(None, each) for each in study]
    name = data.name if isinstance(data, Interactions) else "data"
    name = pathlib.Path(data).name if isinstance(data, str | os.PathLike) else name
    variants = [_variant(label, model) for label, model in labelled]
    if of_data.get("protocol") == "k_fold" and of_data.get("fold") is None:
        general.setdefault("seeds", of_data.get("folds") or 5)
    design = Study(datasets=[Dataset(name, data, of_data)], variants=variants, **general)
    return design, f"compare-{name}"


def _variant(label: str | None, model: Any) -> Variant:
    if isinstance(model, str | os.PathLike) and pathlib.Path(model).suffix == ".toml":
        return Variant(label=label or str(model).removesuffix(".toml"), preset=str(model))
    return Variant(label=label or method_of(model, {}).name.rpartition(".")[2], model=model)


def _chosen(kind: str, entries: Sequence[Any], labels: Sequence[str] | None) -> list[Any]:
    known = [entry.label for entry in entries]
    for label in labels or ():
        if label not in known:
            raise unknown_name(kind, label, known)
    return [entry for entry in entries if labels is None or entry.label in labels]
