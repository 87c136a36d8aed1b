"""Natural noise: honest users' stray clicks, shared accounts, lost clicks and careless ratings."""

import abc
from typing import Literal

import numpy as np

from rcf_jax.corruption import drawing
from rcf_jax.corruption.threat import Corrupted, Threat, random_stream, register
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.sampling import one_per_user, some_per_user
from rcf_jax.data.scale import Scale
from rcf_jax.errors import InputError
from rcf_jax.settings import setting

_SHAPE = 0.5  # of the Gamma and Beta laws: most users are nearly clean, and a few very noisy
_TRIES = 10


class Noise(Threat):
    """Noise in the rows of genuine users.

    Attributes:
        spread: Whether each user has a level of their own, with mean `level`, or all have the same.
    """

    spread: Literal["uneven", "even"] = "uneven"


class AddedRows(Noise):
    """A user with n positives gains Poisson(level · n · g) more, where g ~ Gamma(0.5, mean 1).

    They gain at most half of the items they lack.
    """

    level: float = setting(0.5, at_least=0, below=1e6)

    def gains(self, data: Interactions, rng: np.random.Generator) -> np.ndarray:
        users, items = data.shape
        proneness = rng.gamma(_SHAPE, 1 / _SHAPE, users) if self.spread == "uneven" else 1
        gained = rng.poisson(self.level * np.diff(data.positives.indptr) * proneness)
        return np.minimum(gained, (items - np.diff(data.seen.indptr)) // 2)


@register("false_positives")
class FalsePositives(AddedRows):
    """Adds random items. A new row takes its other columns from one of the user's own positives.

    Attributes:
        draw: Items are drawn uniformly, or in proportion to their count of positives + 1.
    """

    draw: Literal["uniform", "popularity"] = "uniform"

    def corrupt(self, data: Interactions, seed: int) -> Corrupted:
        rng, items = random_stream(seed, "noise"), data.shape[1]
        liked = data.take(data.is_positive)
        starts, gained = liked.seen.indptr, self.gains(data, rng)
        weights = np.ones(items)
        if self.draw == "popularity":
            weights += np.bincount(liked.item, minlength=items)
        user, item = drawing.new_items(gained, weights, data.seen, rng)
        own_rows = rng.integers(starts[user], starts[user + 1])
        return Corrupted.by_adding(data, drawing.modelled_on(liked, own_rows, item=item))


@register("shared_accounts")
class SharedAccounts(AddedRows):
    """Adds a random part of one other user's positives, with their ratings and times.

    These rows fit one another, so unlike random items they look like a second taste.
    """

    def corrupt(self, data: Interactions, seed: int) -> Corrupted:
        rng, liked = random_stream(seed, "noise"), data.take(data.is_positive)
        gained = self.gains(data, rng)
        users = np.flatnonzero(gained).astype(np.int32)
        offered = _offered(data, liked, users, _guests(data, liked, users, gained[users], rng))
        taken = some_per_user(offered, np.ones(len(offered), bool), gained, rng)
        return Corrupted.by_adding(data, offered.take(taken))


def _guests(
    data: Interactions,
    liked: Interactions,
    users: np.ndarray,
    wanted: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """For each user, a random other with `wanted` items that are new to them, or the best tried."""
    guests, most, lengths = users.copy(), np.zeros(len(users), int), wanted.copy()
    for _ in range(_TRIES):
        short = np.flatnonzero(most < wanted)
        drawn = drawing.users_with(liked, lengths[short], rng)
        offered = _offered(data, liked, users[short], drawn)
        new = np.diff(offered.seen.indptr)[users[short]]  # none, if they drew themselves
        is_better = new > most[short]
        guests[short[is_better]], most[short[is_better]] = drawn[is_better], new[is_better]
        # Items in common take up part of a history, so the next one must be longer.
        lengths[short] += (wanted[short] - new) * (drawn != users[short])
    return guests


def _offered(
    data: Interactions, liked: Interactions, users: np.ndarray, guests: np.ndarray
) -> Interactions:
    """The positives of each user's guest that the user lacks, as the user's own rows."""
    owner = users.repeat(np.diff(liked.seen.indptr)[guests])
    rows = drawing.modelled_on(liked, drawing.rows_of(liked, guests), user=owner)
    return rows.take(~data.has_pairs(rows))


class RowNoise(Noise):
    """Strikes each row of a user with a chance drawn from Beta(0.5, ·), whose mean is `level`."""

    level: float = setting(0.2, at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.level > 1:
            raise InputError(
                f"level={self.level:g} is not valid: for {self.name} it is a share of the rows, "
                "so it must be at most 1."
            )

    def struck(self, data: Interactions, rng: np.random.Generator) -> np.ndarray:
        chance = np.full(data.shape[0], self.level)
        if self.spread == "uneven" and 0 < self.level < 1:
            chance = rng.beta(_SHAPE, _SHAPE * (1 - self.level) / self.level, data.shape[0])
        return rng.random(len(data)) < chance[data.user]


@register("missing_positives")
class MissingPositives(RowNoise):
    """Takes positives out. A user who would lose all of them keeps one, and can still be served."""

    def corrupt(self, data: Interactions, seed: int) -> Corrupted:
        rng = random_stream(seed, "noise")
        lost = self.struck(data, rng) & data.is_positive
        left = np.bincount(data.user[data.is_positive & ~lost], minlength=data.shape[0])
        lost &= ~one_per_user(data, lost & (left == 0)[data.user], rng, latest=False)
        return Corrupted.untouched(data.take(~lost)).replace(removed=data.take(lost))


class RatingNoise(RowNoise):
    """Gives the rows that it strikes a new rating. One that comes out the same is not `changed`."""

    @property
    def needs_ratings(self) -> bool:
        return True

    @abc.abstractmethod
    def misrated(self, ratings: np.ndarray, scale: Scale, rng: np.random.Generator) -> np.ndarray:
        """What each of `ratings` becomes, before it is rounded to the scale."""

    def corrupt(self, data: Interactions, seed: int) -> Corrupted:
        rng, scale = random_stream(seed, "noise"), data.scale
        old = data.require_ratings(self.name)
        struck = self.struck(data, rng)
        new = scale.nearest(self.misrated(old, scale, rng))
        changed = struck & (np.abs(new - old) > 1e-5 * scale.star)
        noisy = data.replace(rating=np.where(changed, new, old))
        return Corrupted.untouched(noisy).replace(changed=changed)


@register("redrawn")
class Redrawn(RatingNoise):
    """Redraws ratings uniformly from the scale."""

    def misrated(self, ratings: np.ndarray, scale: Scale, rng: np.random.Generator) -> np.ndarray:
        margin = (scale.step or 0) / 2  # so that rounding gives the two ends their full share
        return rng.uniform(scale.low - margin, scale.high + margin, len(ratings))


@register("stepped")
class Stepped(RatingNoise):
    """Moves ratings one step up or down, and inwards at the ends of the scale.

    A continuous scale's step is a quarter of its range.
    """

    def misrated(self, ratings: np.ndarray, scale: Scale, rng: np.random.Generator) -> np.ndarray:
        move = (scale.step or scale.star) * rng.choice([-1, 1], len(ratings))
        leaves = np.abs(scale.clip(ratings + move) - (ratings + move)) > 1e-5 * scale.star
        return ratings + np.where(leaves, -move, move)


@register("reflected")
class Reflected(RatingNoise):
    """Turns a rating r into low + high − r, as from someone who reads the scale backwards."""

    def misrated(self, ratings: np.ndarray, scale: Scale, rng: np.random.Generator) -> np.ndarray:
        return 2 * scale.middle - ratings
