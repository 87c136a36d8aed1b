"""`compare`: variants × data sets × seeds on identical splits, in a folder that can grow."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from rcf_jax import files
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.splits import Split
from rcf_jax.errors import InputError
from rcf_jax.methods.gradient import GradientMethod
from rcf_jax.methods.method import Method
from rcf_jax.methods.mf import MF
from rcf_jax.reports import comparison, summary
from rcf_jax.reports.comparison import Report
from rcf_jax.settings import checked
from rcf_jax.studies import cells, cleaning, designing, jobs, tabulating, workfolder
from rcf_jax.studies.datasets import Dataset, with_clean_rows
from rcf_jax.studies.plan import Study, Variant, chosen
from rcf_jax.studies.presets import MethodLike
from rcf_jax.training import hosts, replicas

_log = logging.getLogger("rcf_jax")


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison(Report):
    """A study's `results`, `failures` and `fairness`, and the folder that holds its tables."""

    folder: files.Path


def compare(
    study: files.PathLike | Sequence[MethodLike] | Mapping[str, MethodLike],
    data: Any = None,
    workdir: files.PathLike | None = None,
    *,
    variants: Sequence[str] | None = None,
    datasets: Sequence[str] | None = None,
    clean: str | None = None,
    side_by_side: bool | None = None,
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
        side_by_side: Whether gradient methods train several seeds at once. By default they do
            where that should be faster.
        code, progress: As for `run`.
        **options: Keys of a study file, such as `seeds`, or of its data sets, such as `protocol`
            and `data_dir`. They override the file's.
    """
    design, name = designing.design(Study, "compare", study, data, clean, options)
    side_by_side = checked("side_by_side", side_by_side, bool | None)
    running = chosen("variant", design.variants, variants)
    used = [
        dataset
        for dataset in chosen("data set", design.datasets, datasets)
        if any(variant.runs_on(dataset) for variant in design.variants)
    ]
    # A mistake in the study is found before anything is trained or written.
    for dataset in used:
        for variant in running:
            if variant.runs_on(dataset):
                _refuse_mistakes(variant, dataset, design.figures)
    loaded = {dataset: dataset.load() for dataset in used}
    for dataset, rows in loaded.items():
        split, _ = dataset.splits(rows, 0, design.predicts_ratings)
        for variant in running:
            if variant.runs_on(dataset) and (method := variant.method(dataset)[0]).predicts_ratings:
                method.suited_to(split.train)

    folder = files.path_of(workdir or f"runs/{workfolder.name(name)}")
    store = cells.Store(
        folder=folder,
        figures=design.figures,
        refit=design.refit,
        code=[*code, *design.plugins],
        progress=progress,
    )
    runner = _Runner(design, store, {variant.label for variant in running}, side_by_side)
    with workfolder.claim(folder, {"command": "compare"}, comparison.FILES):
        results = [row for dataset in used for row in runner.rows(dataset, loaded.pop(dataset))]
        frame = pd.DataFrame(results, columns=comparison.COLUMNS)
        fairness = pd.DataFrame(runner.fairness, columns=comparison.FAIRNESS_COLUMNS)
        failures = runner.failures.lines
        done = Comparison(design.title, design.notes, frame, failures, fairness, folder)
        hosts.once(comparison.write, done, folder)
    return done


class _Seed(NamedTuple):
    """What a seed decides. `seen_by` gives a split as a variant's treatment leaves it."""

    number: int
    split: Split
    tests: dict[str, Split]
    methods: dict[str, Method]
    seen_by: Callable[..., Split]


@dataclasses.dataclass
class _Runner:
    """Gathers a study's cells, computing those of the variants in `running`."""

    study: Study
    store: cells.Store
    running: set[str]
    side_by_side: bool | None
    failures: jobs.Failures = dataclasses.field(default_factory=jobs.Failures)
    fairness: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    def rows(self, dataset: Dataset, data: Interactions) -> Iterator[dict[str, Any]]:
        variants = {each.label: each for each in self.study.variants if each.runs_on(dataset)}
        found: dict[tuple[str, str], dict[int, cells.Cell]] = collections.defaultdict(dict)
        seeds = self._seeds(variants.values(), dataset, data)
        width = replicas.width(len(data), sum(data.shape), self.side_by_side)
        while wave := list(itertools.islice(seeds, width)):
            tests = wave[0].tests
            for label, variant in variants.items():
                for seed, outcome in self._started(variant, dataset, wave):
                    with self._surviving(label, f"{dataset.label}, seed {seed}"):
                        for ranking, cell in zip(tests, outcome(), strict=True):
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
            protocol = dataset.over_seeds(protocol, self.study.seeds)
            heading = {"dataset": dataset.label, "protocol": protocol}
            audit = tabulating.fairness(table, self.study.figures, data)
            self.fairness += [heading | row for row in audit]
            for row in tabulating.rows(table, self.study.figures, self.study.baseline):
                published = variants[row["variant"]].published(dataset).get(ranking, {})
                yield heading | row | {"published": published.get(row["metric"], float("nan"))}

    def _seeds(
        self, variants: Iterable[Variant], dataset: Dataset, data: Interactions
    ) -> Iterator[_Seed]:
        tuned_for = None
        for seed in range(self.study.seeds):
            split, tests = dataset.splits(data, seed, self.study.predicts_ratings)
            seen_by = functools.cache(functools.partial(_seen_by, seed=seed))
            # Another split's training and validation rows would hold this one's test rows.
            if (test_rows := split.test.fingerprint()) != tuned_for:
                tuned_for = test_rows
                methods = dict(self._methods(variants, dataset, split, seen_by))
            yield _Seed(seed, split, tests, methods, seen_by)

    def _started(
        self, variant: Variant, dataset: Dataset, wave: Sequence[_Seed]
    ) -> Iterator[tuple[int, Callable[[], list[cells.Cell | None]]]]:
        """For each seed, a function that gives the variant's cells, or raises its failure."""
        label, compute = variant.label, variant.label in self.running
        wave = [seed for seed in wave if label in seed.methods]
        descends = all(isinstance(seed.methods[label], GradientMethod | MF) for seed in wave)
        together = compute and descends and len(wave) > 1

        def cells_of(seed: _Seed) -> list[cells.Cell | None]:
            if compute and self.store.progress:
                _log.info("%s on %s, seed %d", label, dataset.label, seed.number)
            splits = (seed.split, *seed.tests.values())
            own, *ranked = (seed.seen_by(variant.treatment, split) for split in splits)
            has_bar = self.store.progress and (not together or seed is wave[0])
            store = dataclasses.replace(self.store, progress=has_bar)
            return store.cells(seed.methods[label], own, ranked, seed.number, compute)

        work = [functools.partial(cells_of, seed) for seed in wave]
        outcomes = replicas.side_by_side(work) if together else work
        return zip((seed.number for seed in wave), outcomes, strict=True)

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

    def _surviving(self, label: str, where: str) -> contextlib.AbstractContextManager[None]:
        return self.failures.surviving(f"{label} on {where}", listed=label in self.running)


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
