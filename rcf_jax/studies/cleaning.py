"""Cleaners and defences: from rows to rows that deserve more trust, and a list of what changed."""

import abc
import dataclasses
import logging
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from rcf_jax.corruption.threat import random_stream
from rcf_jax.data import sampling
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.splits import HeldOut, Split
from rcf_jax.detectors import detector_of
from rcf_jax.errors import InputError
from rcf_jax.methods.method import method_of
from rcf_jax.registers import name_in
from rcf_jax.settings import Settings, checked_seed, named, setting
from rcf_jax.studies.cross_fitting import cross_fitted

_NO_CLASS = -1


class Cleaner(Settings, abc.ABC):
    """Changes the ratings or the weights of some rows. A row of weight 0 is then removed.

    Attributes:
        by_account: Whether it judges whole accounts. They are kept out of training, but still
            served from their histories.
    """

    by_account: ClassVar[bool] = False

    @abc.abstractmethod
    def revised(self, data: Interactions, seed: int) -> Interactions:
        """The same pairs, with their new columns."""

    def __str__(self) -> str:
        usual = type(self)().settings
        changed = [f"{name}={at}" for name, at in self.settings.items() if at != usual[name]]
        name = name_in(CLEANERS, type(self)) or type(self).__name__
        return ":".join(filter(None, [name, ",".join(changed)]))


class _ByPrediction(Cleaner):
    """Compares ratings with cross-fitted predictions.

    Attributes:
        predictor: The rating method that makes them.
    """

    predictor: str = "user_pearson"

    def predictions(self, data: Interactions, seed: int) -> np.ndarray:
        if not method_of(self.predictor, {}).predicts_ratings:
            raise InputError(
                f"The predictor {self.predictor} gives no ratings. Use one such as mf."
            )
        return cross_fitted(self.predictor, data.replace(min_rating=None), seed)


class Toledo(_ByPrediction):
    """Class-based detection and correction (Toledo, Mota and Martínez, 2015).

    Ratings are low, middle or high. A user's or an item's class is the band that holds at least
    half of its ratings. A rating is suspect if it lies outside the class that both share, and is
    replaced by its prediction if that is far from it.

    Attributes:
        bands: "global" cuts the scale in thirds, and far is one star of five. "user" and "item" cut
            at each one's mean ± standard deviation, and judge a rating by that side's.
    """

    bands: Literal["global", "user", "item"] = "global"

    def revised(self, data: Interactions, seed: int) -> Interactions:
        ratings = data.require_ratings("The cleaner toledo")
        suspect, far = self.suspects(data)
        predictions = self.predictions(data, seed)
        replaced = suspect & (np.abs(predictions - ratings) > far)
        return data.replace(rating=np.where(replaced, predictions, ratings))

    def suspects(self, data: Interactions) -> tuple[np.ndarray, Any]:
        """A mask of the suspect rows, and how far a prediction must be from each."""
        ratings, bands, classes, far = data.require_ratings("The cleaner toledo"), {}, {}, {}
        for side in ("user", "item"):
            owner = getattr(data, side)
            low, high, far[side] = self._cuts(data, owner, ratings)
            bands[side] = (ratings >= low).astype(int) + (ratings >= high)
            counts = np.bincount(3 * owner + bands[side], minlength=3 * owner.max() + 3)
            holds_half = 2 * (counts := counts.reshape(-1, 3)) >= counts.sum(axis=1, keepdims=True)
            classes[side] = np.where(holds_half.any(axis=1), holds_half.argmax(1), _NO_CLASS)[owner]
        side = "item" if self.bands == "item" else "user"
        agree = (classes["user"] == classes["item"]) & (classes["user"] != _NO_CLASS)
        return agree & (bands[side] != classes[side]), far[side]

    def _cuts(self, data: Interactions, owner: np.ndarray, ratings: np.ndarray) -> tuple[Any, ...]:
        if self.bands == "global":
            low, high, _ = scale = data.scale
            third = scale.nearest(low + (high - low) / 3) - low
            return low + third, high - third, scale.star
        counts = np.maximum(np.bincount(owner), 1)
        mean = (np.bincount(owner, ratings) / counts)[owner]
        deviation = np.sqrt(np.bincount(owner, (ratings - mean) ** 2) / counts)[owner]
        return mean - deviation, mean + deviation, deviation


class OMahony(_ByPrediction):
    """Removes the ratings that are far from their prediction (O'Mahony et al., 2006).

    Every user and item keeps at least its best predicted rating.

    Attributes:
        threshold: The largest error that stays, as a share of the scale's range.
    """

    threshold: float = setting(0.6, above=0)

    def revised(self, data: Interactions, seed: int) -> Interactions:
        errors = np.abs(data.require_ratings("The cleaner omahony") - self.predictions(data, seed))
        kept = errors <= self.threshold * (data.scale.high - data.scale.low)
        for owner in (data.user, data.item):
            order = np.lexsort((errors, owner))
            kept[order[sampling.runs(owner[order])[0]]] = True
        return with_weights(data, kept)


class RemoveFlagged(Cleaner):
    """Leaves out the accounts that a detector flags."""

    by_account = True

    detector: str = "default"

    def __post_init__(self) -> None:
        super().__post_init__()
        detector_of(self.detector)

    def revised(self, data: Interactions, seed: int) -> Interactions:
        flagged = detector_of(self.detector).flagged(data, seed)[data.user]
        return with_weights(data, ~flagged | self.spared(len(data), seed))

    def spared(self, rows: int, seed: int) -> np.ndarray:
        return np.zeros(rows, bool)


class DownweightFlagged(RemoveFlagged):
    """Keeps a random share `weight` of the flagged accounts' rows, which any method can take."""

    weight: float = setting(0.1, at_least=0, below=1)

    def spared(self, rows: int, seed: int) -> np.ndarray:
        return random_stream(seed, "thinning").random(rows) < self.weight


CLEANERS: dict[str, type[Cleaner]] = {
    "toledo": Toledo,
    "omahony": OMahony,
    "remove_flagged": RemoveFlagged,
    "downweight_flagged": DownweightFlagged,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Cleaned:
    """The cleaned rows or split, and the rows that changed.

    Attributes:
        changes: user, item, `change` ("corrected", "removed" or "down-weighted"), and the
            `rating` and `new_rating` where there are ratings.
    """

    data: Any
    changes: pd.DataFrame = dataclasses.field(repr=False)


def clean(
    data: Interactions | Split, cleaner: str | Cleaner, seed: int = 0, **settings: Any
) -> Cleaned:
    """Cleans rows, or the training rows of a split. Held-out rows are never read or changed.

    Args:
        data: What `load` or `split` returned. In a split, removed rows still count as seen.
        cleaner: A name, which may be followed by settings, as in "omahony:threshold=0.5".
        seed: Decides the folds of the cross-fitting.
        **settings: The cleaner's settings.
    """
    if not isinstance(data, Interactions | Split):
        raise InputError(f"Cannot clean a {type(data).__name__}. Pass it to rcf.load first.")
    cleaner, rows = cleaner_of(cleaner, settings), data.train if isinstance(data, Split) else data
    revised = cleaner.revised(rows, checked_seed(seed))
    changes = _changes(rows, revised)
    counts = ", ".join(f"{n:,} {what}" for what, n in changes["change"].value_counts().items())
    note = f"Cleaned {len(rows):,} training rows by {cleaner}: {counts or 'none changed'}."
    logging.getLogger("rcf_jax").info("%s", note)
    if isinstance(data, Split):
        return Cleaned(_within(data, revised, cleaner, note), changes)
    return Cleaned(
        _remaining(rows, revised).replace(given=rows.given, notes=(*rows.notes, note)), changes
    )


def cleaner_of(cleaner: str | Cleaner, settings: dict[str, Any]) -> Cleaner:
    return named(CLEANERS, "cleaner", cleaner, settings)


def with_weights(data: Interactions, factors: np.ndarray) -> Interactions:
    return data.replace(weight=(factors * _weights(data)).astype(np.float32))


def _weights(rows: Interactions) -> np.ndarray:
    return np.ones(len(rows)) if rows.weight is None else rows.weight


def _remaining(before: Interactions, after: Interactions) -> Interactions:
    rows = after.take((_weights(after) > 0) | (_weights(before) == 0))
    return rows.replace(weight=None) if np.all(rows.weight == 1) else rows


def _changes(before: Interactions, after: Interactions) -> pd.DataFrame:
    old, new = _weights(before), _weights(after)
    corrected = np.zeros(len(before), bool) | (before.rating != after.rating)
    change = np.select([new == old, new == 0], ["corrected", "removed"], "down-weighted")
    changed = corrected | (new != old)
    frame = before.take(changed).to_frame().filter(["user", "item", "rating"])
    if after.rating is not None:
        frame["new_rating"] = np.where(new == 0, np.nan, after.rating)[changed]
    return frame.assign(change=change[changed])


def _within(split: Split, revised: Interactions, cleaner: Cleaner, note: str) -> Split:
    """The split with its training rows revised, wherever they occur in it."""

    def updated(rows: Interactions) -> Interactions:
        mine, theirs = revised.has_pairs(rows), rows.has_pairs(revised)
        rows = rows if revised.weight is None else with_weights(rows, np.ones(len(rows)))
        roles = {"rating", "weight"} & rows.columns.keys() & revised.columns.keys()
        columns: dict[str, Any] = {role: rows.columns[role].copy() for role in roles}
        for role, column in columns.items():
            column[mine] = revised.columns[role][theirs]
        return rows.replace(**columns)

    def with_updated_history(held: HeldOut) -> HeldOut:
        return held.replace(history=updated(held.history))

    protocol, known = f"cleaned by {cleaner}; {split.protocol}", updated(split.train_and_validation)
    if cleaner.by_account:
        # A refit learns from an account's validation rows only if the account was let alone.
        hit = np.isin(known.user, revised.user[revised.is_positive < split.train.is_positive])
        known = with_weights(known, ~hit | revised.has_pairs(known))
        data = split.data.replace(notes=(*split.data.notes, note))
        return Split(protocol, revised, split.validation, split.test, known, data)
    return Split(
        protocol,
        revised,
        with_updated_history(split.validation),
        with_updated_history(split.test),
        known,
        updated(split.data).replace(notes=(*split.data.notes, note)),
    )
