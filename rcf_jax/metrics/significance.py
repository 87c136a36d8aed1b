"""Intervals and tests for a figure that was measured for many users under a few seeds."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special


class Estimate(NamedTuple):
    """A mean, its standard error and the degrees of freedom. One value leaves the last two NaN."""

    mean: float
    error: float
    freedom: float

    @property
    def margin(self) -> float:
        """Half the width of the 95 % interval."""
        return float(self.error * special.stdtrit(self.freedom, 0.975))

    @property
    def p_value(self) -> float:
        """Of the two-sided t-test that the true mean is zero."""
        if self.error == 0:
            return float(self.mean == 0)
        return float(2 * special.stdtr(self.freedom, -abs(self.mean) / self.error))


def estimate(values: np.ndarray) -> Estimate:
    """The mean over seeds of the mean over users, taking both users and seeds as samples.

    A user's values under several seeds are not independent, so each user counts once. A seed can
    move all users together, which no number of users averages out, so that variance is added.

    Args:
        values: [users, seeds], NaN where a seed's split does not test the user. For a paired
            test, the differences between two variants.
    """
    tested = ~np.isnan(values)
    values = values[tested.any(axis=1)][:, tested.any(axis=0)].astype(float)
    users, seeds = values.shape
    if users < 2:
        return Estimate(float(values.mean()) if users else math.nan, math.nan, math.nan)
    seed_means, seed_sizes = np.nanmean(values, axis=0), (~np.isnan(values)).sum(axis=0)
    centred = values - seed_means
    user_shares = np.nansum(centred / seed_sizes, axis=1) / seeds
    of_users = (user_shares**2).sum() * users / (users - 1)
    of_seeds = _seed_variance(seed_means, centred) if seeds > 1 else 0
    variance, freedom = of_users + of_seeds, users - 1
    if of_seeds:  # Welch and Satterthwaite's approximation
        freedom = variance**2 / (of_users**2 / (users - 1) + of_seeds**2 / (seeds - 1))
    return Estimate(float(seed_means.mean()), math.sqrt(variance), float(freedom))


def _seed_variance(seed_means: np.ndarray, centred: np.ndarray) -> float:
    """The variance of the mean of `seed_means`, less the noise that the users' term counts."""
    count = np.count_nonzero(~np.isnan(centred))
    residuals = centred - np.nanmean(centred, axis=1, keepdims=True)
    noise = np.nansum(residuals**2) / max(count - sum(centred.shape) + 1, 1)
    return max(seed_means.var(ddof=1) / len(seed_means) - noise / count, 0)


def kruskal_wallis(values: np.ndarray, groups: np.ndarray) -> float:
    """The p-value, with ties allowed for, that groups numbered from 0 have one distribution.

    `scipy.stats` has this too, but importing it would add half a second to every run.
    """
    _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (ties.cumsum() - (ties + len(values)) / 2)[which]  # less their mean
    sizes, spread = np.bincount(groups), (ranks**2).sum()
    if not spread:
        return 1.0
    between = (np.bincount(groups, ranks) ** 2 / sizes).sum()
    return float(special.chdtrc(len(sizes) - 1, (len(values) - 1) * between / spread))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjusts a family of tests, so that a level bounds the chance of any false finding."""
    order = np.argsort(p_values)  # NaN goes last, and stays NaN
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
