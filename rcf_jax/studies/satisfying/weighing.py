"""`satisfaction`: from a log of clicks to rows that are weighted by how likely they were liked."""

import dataclasses
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rcf_jax.data.click_log import ClickLog, read_click_log
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.merging import merged
from rcf_jax.errors import InputError
from rcf_jax.metrics import detection
from rcf_jax.settings import checked, checked_seed
from rcf_jax.studies.satisfying import quality, trees

_log = logging.getLogger("rcf_jax")

TRUST = 0.9
_MIN_ANSWERS = 20  # of each kind
_MIN_WEIGHT = 1e-3
_CHANCE = 0.01  # the p-value that the trees must reach
_DISGUISED_AUC = 0.98


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Satisfaction:
    """Weights for the rows of a click log, and how far to believe them.

    Attributes:
        data: The log's pairs. A `weight` is the probability of satisfaction, and is never 0.
        quality: AUC, accuracy and F1 of the trees and of simple rules, cross-validated by person.
        importances: For each measure, the AUC that is lost when it is shuffled.
        beats_chance: If False, the trees were not used: a click with no answer has the mean answer.
        dwell_threshold: The dwell time that best divides the answers, if there is such a column.
    """

    data: Interactions
    quality: pd.DataFrame
    importances: pd.Series
    beats_chance: bool
    dwell_threshold: float | None

    def __repr__(self) -> str:
        return f"Satisfaction of {self.data!r}; AUC {self.quality.loc[quality.TREES, 'auc']:.3f}"


def satisfaction(
    log: Any,
    label: str | int = "satisfied",
    behaviour: Iterable[str | int] | str | None = None,
    *,
    dwell: str | int | None = None,
    liked_from: float | None = None,
    trust: float = TRUST,
    held_out: Interactions | None = None,
    columns: Mapping[str, str | int | None] | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
    seed: int = 0,
) -> Satisfaction:
    """Learns from the clicks that have an answer which of the others were liked.

    A person's clicks are judged by trees that saw none of that person's answers. A pair that was
    clicked again gets the mean over its answered clicks, or over all if none has an answer.

    Args:
        log: A path, a glob, a folder or a frame, with a row for each click.
        label: The column of answers: 0/1, yes/no or 1 to 5, and empty where there is none.
        behaviour: The columns to learn from. By default all other numeric ones, less ids and
            verdicts such as a rating.
        dwell: The dwell time, for the threshold in `.quality`, if its name is not a usual one.
        liked_from: The lowest answer that means liked. From 1 to 5 it is 4 by default.
        trust: The chance that an answer is meant. The rest of its row's weight is the trees'.
        held_out: Pairs whose answers and behaviour are not read, such as `split.test`.
        columns, format, encoding: As in `load`. A rating, a count or a label is kept only if named.
        seed: Decides the folds.

    Raises:
        InputError: The log cannot be read, has too few answers, or gives them away in a column.
    """
    trust = checked("trust", trust, float, at_least=0, below=1)
    liked_from = checked("liked_from", liked_from, float | None)
    rng = np.random.default_rng(checked_seed(seed))
    if not isinstance(held_out, Interactions | None):
        raise InputError(f"held_out is a {type(held_out).__name__}. Pass rows, such as split.test.")
    named = None if behaviour is None else _listed(behaviour)
    clicks = read_click_log(log, label, named, dwell, liked_from, columns, format, encoding)
    clicks = clicks if held_out is None else clicks.without(held_out)
    _require_answers(clicks)
    if behaviour is None:
        _refuse_disguised_label(clicks)

    folds = trees.folds_by_person(clicks, rng)
    log_odds, importances = trees.judge(clicks, folds, rng)
    known = ~np.isnan(clicks.liked)
    liked, person = clicks.liked[known] == 1, clicks.rows.user[known]
    edge = quality.edge_over_chance(liked, log_odds[known], person)
    beats_chance = bool(edge.mean > 0 and edge.p_value < _CHANCE)
    chances = trees.calibrated(log_odds, clicks.liked) if beats_chance else liked.mean()

    note = (
        f"{len(liked):,} clicks of {len(np.unique(person)):,} people have an answer, and "
        f"{liked.mean():.0%} of them were liked. On people held out, the trees' AUC is "
        f"{edge.mean + 0.5:.3f} ± {edge.margin:.3f} (95 %)."
    )
    rows = clicks.rows.replace(notes=(*clicks.rows.notes, note))
    data = weighted(rows, clicks.liked, chances, trust)
    for note in data.notes:
        _log.info("%s", note)
    if not beats_chance:
        _log.warning(
            "The trees are not clearly better than chance, so every click without an answer gets "
            "the same weight. Gather more answers, or other measures of behaviour."
        )
    threshold = None
    if clicks.dwell is not None:
        threshold = quality.best_threshold(quality.dwell_times(clicks)[known], liked)
    figures = quality.quality(clicks, folds, log_odds)
    return Satisfaction(data, figures, importances, beats_chance, threshold)


def weighted(
    rows: Interactions, liked: np.ndarray, chances: np.ndarray | float, trust: float = TRUST
) -> Interactions:
    """The pairs of `rows`, weighted by their answers where they have any and else by `chances`."""
    own = pd.Series(trust * liked + (1 - trust) * chances)
    answered = own.groupby(rows.pair_keys).transform("mean").to_numpy()
    weight = np.where(np.isnan(answered), chances, answered)
    # A row of weight 0 is never a target, so an answer would have a say in what is tested.
    return merged(rows.replace(weight=np.maximum(weight, _MIN_WEIGHT, dtype=np.float32)), "mean")


def _listed(columns: Iterable[str | int] | str | int) -> list[str | int]:
    return list(str(columns).split(",") if isinstance(columns, str | int) else columns)


def _require_answers(log: ClickLog) -> None:
    likes, dislikes = (log.rows.user[log.liked == answer] for answer in (1, 0))
    found = f"{len(likes):,} clicks of {log.rows.name} are liked and {len(dislikes):,} are not"
    if bool(len(likes)) != bool(len(dislikes)):
        raise InputError(
            f"{found}, and learning takes both kinds. An empty cell is no answer: write 0 or no "
            "for a click that was not liked, or set liked_from."
        )
    if min(len(likes), len(dislikes)) < _MIN_ANSWERS:
        raise InputError(f"{found}, which is too few. Label at least {_MIN_ANSWERS} of each kind.")
    if (people := min(len(np.unique(likes)), len(np.unique(dislikes)))) < trees.FOLDS:
        raise InputError(
            f"{found}, but one kind comes from only {people} of the users, and the trees are "
            f"tested on people whom they never saw. Get each kind from at least {trees.FOLDS}."
        )
    if log.behaviour[~np.isnan(log.liked)].isna().all(axis=None):
        raise InputError(f"{found}, but none of these has any behaviour. Put both in one row.")


def _refuse_disguised_label(log: ClickLog) -> None:
    """A column that nobody named must not teach what is known only once there is an answer."""
    known = ~np.isnan(log.liked)
    for name, column in log.behaviour.items():
        is_filled = column.notna().to_numpy()
        liked, values = log.liked[known & is_filled], column.to_numpy()[known & is_filled]
        has_both = min(liked.sum(), (1 - liked).sum()) >= _MIN_ANSWERS / 2
        if len(liked) and not known.all() and not is_filled[~known].any():
            problem = "is filled only where there is an answer"
        elif name != log.dwell and has_both and _is_decisive(detection.auc(liked, values)):
            problem = "tells the answers almost without fail"
        else:
            continue
        others = ",".join(other for other in log.behaviour if other != name) or "COLUMN"
        raise InputError(
            f"In {log.rows.name}, column {name!r} {problem}, so it may be the label in disguise. "
            f"Name the columns to learn from, with it or without, as in behaviour={others!r}."
        )


def _is_decisive(auc: float) -> bool:
    return max(auc, 1 - auc) >= _DISGUISED_AUC
