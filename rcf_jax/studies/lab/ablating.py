"""`ablate`: a method with each of its parts removed in turn, judged on the validation rows."""

import collections
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from rcf_jax import files
from rcf_jax.corruption import Attack, Threat
from rcf_jax.corruption.noise import FalsePositives
from rcf_jax.data.splits import Split, hold_out_some
from rcf_jax.errors import InputError, unknown_name
from rcf_jax.methods.method import Method, method_of
from rcf_jax.metrics import significance
from rcf_jax.reports import ablation
from rcf_jax.settings import checked
from rcf_jax.studies import datasets, designing, jobs, tabulating, workfolder
from rcf_jax.studies.lab.bench import Dose
from rcf_jax.studies.lab.grid import Plan
from rcf_jax.studies.lab.suite import Suite
from rcf_jax.studies.presets import MethodLike
from rcf_jax.training import hosts

_log = logging.getLogger("rcf_jax")

_WHOLE = "whole"

# By noise and measure, then by variant and seed: a value for each user, or else a single one.
_Values = dict[tuple[str, str], dict[str, dict[int, Any]]]


@dataclasses.dataclass(frozen=True, eq=False)
class Ablation(ablation.Report):
    """An ablation's `results` and `failures`, and the folder that holds its table."""

    folder: files.Path


def ablate(
    method: MethodLike,
    data: Any,
    workdir: files.PathLike | None = None,
    *,
    parts: Sequence[str] | None = None,
    threats: Any = (),
    seeds: int = 3,
    k: int = 10,
    refit: bool = False,
    code: jobs.Code = (),
    progress: bool = True,
    **options: Any,
) -> Ablation:
    """Leaves `results.csv` in `workdir`. Called again, it computes only the runs that are missing.

    Each model stops on a tenth of the training rows, which is as noisy as the rest, and is scored
    on the untouched validation rows. Nothing depends on the test rows.

    Args:
        method: One that declares `parts`.
        data: Anything that `load` takes.
        workdir: By default `runs/ablate-<data>`.
        parts: Those to remove. By default all.
        threats: Noises as for `stress`, each at its highest level. Clean data is always run.
        seeds, k: As for `stress`.
        refit: Whether each model is trained again with that tenth, which doubles the time.
        code, progress: As for `run`.
        **options: The keywords of `load` and `split`.
    """
    variants = _variants(method_of(method, {}), parts)
    for name in options.keys() - datasets.OPTIONS:
        raise unknown_name("option", name, datasets.OPTIONS)
    fixed = {"threats": threats or (), "seeds": seeds, "k": k, "retune": True}
    suite, name = designing.design(Suite, "ablate", variants, data, None, options | fixed)
    plan, refit = Plan.of(suite, *suite.datasets), checked("refit", refit, bool)
    noises: dict[str, Threat] = {"clean": FalsePositives(level=0)}
    for trial in plan.trials:
        if isinstance(trial.threat, Attack):
            raise InputError(f"{trial.label} is an attack. Give a noise, or use stress.")
        noises[trial.label] = trial.threat.replace(level=max(trial.levels))

    folder, failures = files.path_of(workdir or f"runs/{workfolder.name(name)}"), jobs.Failures()
    values: _Values = collections.defaultdict(lambda: collections.defaultdict(dict))
    with workfolder.claim(folder, {"command": "ablate"}, [ablation.FILE]):
        for seed in range(suite.seeds):
            bench = plan.bench(seed, folder, code)
            bench = dataclasses.replace(bench, split=_without_test(bench.split, seed), refit=refit)
            for noise, threat in noises.items():
                dose = Dose(threat, bench.split.train_and_validation, seed)
                for label, subject in plan.subjects.items():
                    where = f"{label}, seed {seed}: {noise}"
                    _log.log(logging.INFO if progress else logging.DEBUG, "%s", where)
                    with failures.surviving(where):
                        for measure, found in bench.in_detail(subject, dose).items():
                            values[noise, measure][label][seed] = found
        results = pd.DataFrame(_rows(values), columns=ablation.COLUMNS)
        done = Ablation(plan.protocol, results, failures.lines, folder)
        hosts.once(ablation.write, done, folder)
    return done


def _variants(method: Method, parts: Sequence[str] | None) -> dict[str, Method]:
    if not method.parts:
        raise InputError(
            f"{method.name} declares no parts to remove. Give its class `parts`, or compare "
            "settings of your choice with compare."
        )
    variants = {_WHOLE: method}
    for part in method.parts if parts is None else checked("parts", parts, tuple[str, ...]):
        if part not in method.parts:
            raise unknown_name(f"part of {method.name}", part, method.parts)
        variants[f"without {part}"] = _without(method, part)
    return variants


def _without(method: Method, part: str) -> Method:
    """A given setting that only this part uses goes with it, since it would be refused as idle."""
    method = method.replace(**method.parts[part])
    idle = (each for each in dataclasses.fields(method) if each.name in method.idle_settings)
    return method.replace(**{x.name: x.default for x in idle if "guess" not in x.metadata})


def _without_test(split: Split, seed: int) -> Split:
    """Each part moves up: validation is the test, and a tenth of training is the validation."""
    held, judged = hold_out_some(split.train, seed), split.validation.replace(label=None)
    return Split(split.protocol, held.history, held, judged, split.train, split.train)


def _rows(values: _Values) -> Iterator[tuple[Any, ...]]:
    for (noise, measure), by_variant in values.items():
        tables = {label: _table(by_seed) for label, by_seed in by_variant.items()}
        tests = tabulating.paired(tables, _WHOLE, True) if _WHOLE in tables else {}
        for label, table in tables.items():
            found = significance.estimate(table.to_numpy())
            gap, p_value = tests.get(label, tabulating.UNTESTED)
            figures = found.mean, found.margin, gap.mean, gap.margin, p_value
            yield noise, label, measure, *figures, len(by_variant[label])


def _table(by_seed: dict[int, Any]) -> pd.DataFrame:
    """Users × seeds. A single figure has a row for each seed, which is then the only sample."""
    is_per_user = isinstance(next(iter(by_seed.values())), dict)
    return pd.DataFrame(by_seed) if is_per_user else pd.Series(by_seed).to_frame()
