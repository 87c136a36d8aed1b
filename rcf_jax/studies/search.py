"""Which settings to try next, and when to give a trial up. Optuna is used here and nowhere else.

Both follow from the seed and the earlier trials alone, so a resumed search equals an unbroken one.
"""

import typing
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from rcf_jax.evaluation.validation import Goal
from rcf_jax.methods.method import Method
from rcf_jax.settings import rounded

_RANDOM_TRIALS = 8
_MIN_RIVALS = 4
_GRACE_SHARE = 1 / 3
_PRUNED_QUANTILE = 0.25

# A validation: the phase, the share of its planned epochs that was done, and the score.
Point = tuple[str, float, float]


class Trial(NamedTuple):
    """Settings that were tried. A pruned trial has its best score so far, and a failed one none."""

    settings: dict[str, Any]
    state: Literal["finished", "pruned", "failed"]
    validation: float | None
    curve: Sequence[Point]
    seconds: float


def suggest(
    method: Method, names: Sequence[str], trials: Sequence[Trial], seed: int
) -> dict[str, Any]:
    """Values for the settings `names`, by a tree-structured Parzen estimator."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    tried = [method.replace(**trial.settings) for trial in trials]
    axes = {name: _Axis(method, name, getattr(tried[0], name)) for name in names}
    space = {name: axis.distribution() for name, axis in axes.items()}
    trial_seed = int(np.random.default_rng([seed, len(trials)]).integers(2**32))
    sampler = optuna.samplers.TPESampler(seed=trial_seed, n_startup_trials=_RANDOM_TRIALS)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for trial, candidate in zip(trials, tried, strict=True):
        params = {name: axis.position(getattr(candidate, name)) for name, axis in axes.items()}
        # Optuna would ignore a failure. As the worst score, it steers the search away.
        value = -np.inf if trial.validation is None else Goal.of(method).sign * trial.validation
        study.add_trial(optuna.trial.create_trial(params=params, distributions=space, value=value))
    return {name: axes[name].value(at) for name, at in study.ask(space).params.items()}


def is_hopeless(curve: Sequence[Point], trials: Sequence[Trial], sign: int = 1) -> bool:
    """Whether a running trial trails three quarters of the finished ones at the same stage.

    Stages are shares of a phase, since trials differ in length and their schedules stretch with it.
    """
    phase, share, _ = curve[-1]

    def best_so_far(points: Sequence[Point]) -> float:
        scores = (sign * score for name, at, score in points if name == phase and at <= share)
        return max(scores, default=-np.inf)

    rivals = [best_so_far(trial.curve) for trial in trials if trial.state == "finished"]
    if len(rivals) < _MIN_RIVALS or not _GRACE_SHARE <= share < 1:
        return False
    return best_so_far(curve) < sorted(rivals)[int(_PRUNED_QUANTILE * len(rivals))]


class _Axis:
    """Translates between a setting's values and Optuna's, which must lie within the range."""

    def __init__(self, method: Method, name: str, default: Any) -> None:
        self._range, self._choices = method.search_ranges[name], []
        hint = typing.get_type_hints(type(method))[name]
        self._whole = int in (hint, *typing.get_args(hint))
        if isinstance(self._range, list):
            declared = (getattr(method.replace(**{name: each}), name) for each in self._range)
            self._choices = list(dict.fromkeys([*declared, default]))

    def distribution(self) -> Any:
        from optuna import distributions

        if self._choices:
            return distributions.CategoricalDistribution(range(len(self._choices)))
        low, high = self._range
        kind: Any = distributions.FloatDistribution
        if self._whole:
            kind = distributions.IntDistribution
        return kind(low, high, log=low > 0 and high / low >= 10)

    def position(self, value: Any) -> Any:
        return self._choices.index(value) if self._choices else self._clipped(value or 0)

    def value(self, position: Any) -> Any:
        if self._choices:
            return self._choices[position]
        return position if self._whole else self._clipped(rounded(position))

    def _clipped(self, number: float) -> float:
        return min(max(number, self._range[0]), self._range[1])
