"""The scale that ratings are given on."""

from typing import Any, NamedTuple, Self

import numpy as np

_USUAL_SHARE = 0.98  # the rest may lie between the steps, as the means of repeated ratings do
_MAX_STEPS = 100


class Scale(NamedTuple):
    """The lowest and highest rating, and the step between ratings, or None if they have none."""

    low: float
    high: float
    step: float | None = None

    @classmethod
    def of(cls, ratings: np.ndarray) -> Self:
        values, counts = np.unique(ratings, return_counts=True)
        low, high = float(values[0]), float(values[-1])
        for steps in range(1, _MAX_STEPS + 1) if high > low else ():
            places = (values - low) * (steps / (high - low))
            if counts[np.abs(places - np.rint(places)) < 1e-3].sum() >= _USUAL_SHARE * len(ratings):
                return cls(low, high, (high - low) / steps)
        return cls(low, high)

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    @property
    def star(self) -> float:
        """A quarter of the range: one star of five. Settings that are distances count in these."""
        return (self.high - self.low) / 4 or 1.0

    def clip(self, ratings: Any) -> np.ndarray:
        return np.clip(ratings, self.low, self.high).astype(np.float32)

    def nearest(self, ratings: Any) -> np.ndarray:
        """The ratings that someone could have given."""
        if self.step is None:
            return self.clip(ratings)
        return self.clip(self.low + self.step * np.rint((ratings - self.low) / self.step))
