"""What a detector is, and the register of detectors by name."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.vocabulary import Vocabulary
from rcf_jax.detectors.averages import lengths
from rcf_jax.errors import InputError
from rcf_jax.registers import entering
from rcf_jax.settings import Settings, checked_seed, named

_OUTLYING = 3.5  # robust standard deviations above the median


class Detector(Settings, abc.ABC):
    """A way to tell planted users from real ones. A subclass gives `measure`, and perhaps `cut`."""

    @abc.abstractmethod
    def measure(self, data: Interactions, seed: int) -> np.ndarray:
        """One number per user, higher for the more suspect. Every user of `data` has a row."""

    def cut(self, scores: np.ndarray) -> float:
        """The score above which a user is flagged: by default, that of an outlier."""
        from scipy import stats  # a third of a second, which every command would pay

        spread = stats.median_abs_deviation(scores, scale="normal") or scores.std()
        return float(np.median(scores) + _OUTLYING * spread)

    def scores(self, data: Interactions, seed: int = 0) -> np.ndarray:
        """One number per user, higher for the more suspect. A user with no rows gets the lowest."""
        measured = self.measure(with_active_users(data), checked_seed(seed))
        scores = np.full(data.shape[0], measured.min(), np.float64)
        scores[lengths(data) > 0] = measured
        return scores

    def flagged(self, data: Interactions, seed: int = 0) -> np.ndarray:
        """Whether each user is past the detector's own cut."""
        return self.past_cut(data, self.scores(data, seed))

    def past_cut(self, data: Interactions, scores: np.ndarray) -> np.ndarray:
        """`flagged`, for a caller that has the scores already."""
        is_active = lengths(data) > 0
        return is_active & (scores > self.cut(scores[is_active]))


DETECTORS: dict[str, type[Detector]] = {}

_Kind = TypeVar("_Kind", bound=type[Detector])


def register(name: str) -> Callable[[_Kind], _Kind]:
    """A class decorator that lets `detector_of` find a detector by name."""
    return entering(DETECTORS, "detector", name)


def detector_of(detector: str | Detector, settings: Mapping[str, Any] | None = None) -> Detector:
    """An instance, or a name as in "pca" or "pca:components=2", with `settings` changed."""
    return named(DETECTORS, "detector", detector, settings or {})


def with_active_users(data: Interactions) -> Interactions:
    """The same rows in the same order, without the users who have none."""
    if not isinstance(data, Interactions):
        raise InputError(f"Expected rows, not {type(data).__name__}. Pass it to rcf.load first.")
    if not len(data):
        raise InputError(f"{data.name} has no rows to examine. Use more data.")
    is_active = lengths(data) > 0
    return data.replace(
        user_ids=Vocabulary(data.user_ids.ids.filter(is_active)),
        user=(np.cumsum(is_active, dtype=np.int32) - 1)[data.user],
        given=None,
    )
