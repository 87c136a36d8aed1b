"""What an attacker is granted: the genuine training rows, and statistics of their items."""

import functools

import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.scale import Scale


class Knowledge:
    """Clicks count as ratings that are all 1, so that one recipe serves both kinds of data.

    Attributes:
        targets: The numbers of the items that the attack is aimed at.
        others: The remaining items, those with most rows first.
        rating: One for each row.
        mean, deviation: Of all the ratings.
        counts: Each item's number of rows.
    """

    def __init__(self, data: Interactions, targets: np.ndarray) -> None:
        self.data, self.targets = data, targets
        self.has_ratings = data.rating is not None
        self.scale = data.scale if self.has_ratings else Scale(1, 1)
        self.rating = np.ones(len(data)) if data.rating is None else data.rating.astype(float)
        self.mean, self.deviation = self.rating.mean(), self.rating.std()
        self.counts = np.bincount(data.item, minlength=data.shape[1])
        by_count = np.argsort(-self.counts, kind="stable")
        self.others = by_count[~np.isin(by_count, targets)]

    @property
    def step(self) -> float:
        return self.scale.step or self.scale.star

    @functools.cached_property
    def item_means(self) -> np.ndarray:
        return self._by_item(self.rating, self.mean)

    @functools.cached_property
    def residuals(self) -> np.ndarray:
        """Each rating less its item's mean."""
        return self.rating - self.item_means[self.data.item]

    @functools.cached_property
    def item_deviations(self) -> np.ndarray:
        return np.sqrt(self._by_item(self.residuals**2, self.deviation**2))

    def typical_ratings(self, items: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw from each item's own normal law."""
        return rng.normal(self.item_means[items], self.item_deviations[items])

    def _by_item(self, values: np.ndarray, fallback: float) -> np.ndarray:
        """The mean of `values` for each item, or `fallback` where it has under two rows."""
        sums = np.bincount(self.data.item, values, len(self.counts))
        return np.where(self.counts >= 2, sums / np.maximum(self.counts, 1), fallback)
