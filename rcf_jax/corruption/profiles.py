"""The one builder of fake profiles: targets, selected items and fillers."""

import math
from typing import Literal, NamedTuple, Self

import numpy as np

from rcf_jax.corruption import drawing
from rcf_jax.corruption.knowledge import Knowledge
from rcf_jax.corruption.threat import Corrupted, Threat, random_stream
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.vocabulary import UNKNOWN, Vocabulary, as_text
from rcf_jax.errors import InputError, some_of
from rcf_jax.settings import checked, setting

Intent = Literal["push", "nuke"]

_WELL_EXPOSED_SHARE = 0.02
_BURST_SHARE = 0.01  # of the whole period
_RATING_DISGUISES = ("rating_noise", "user_shift", "target_shift")


class Entries(NamedTuple):
    """Rows of fake profiles, which are numbered from 0. Ratings are not yet on the scale."""

    profile: np.ndarray
    item: np.ndarray
    rating: np.ndarray

    @classmethod
    def leading(cls, items: np.ndarray, counts: np.ndarray, rating: float) -> Self:
        """The first `counts[profile]` of `items` for each profile."""
        profile = drawing.owners(counts)
        return cls(profile, items[drawing.places(profile)], np.full(len(profile), float(rating)))

    @classmethod
    def joined(cls, *parts: "Entries") -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Attack(Threat):
    """Plants profiles that rate the targets, some selected items, and fillers.

    As it stands this is the random attack. Another one overrides `selected`, `filler_pool` or
    `filler_ratings`, or else all of `cover`.

    Attributes:
        level: Fake users for each genuine one. Any level above 0 plants at least one.
        intent: Whether the targets get the highest rating or the lowest.
        targets: Item ids. By default the seed draws one, by `choose_targets`.
        length: Rows in a profile, targets included. By default the genuine users' mean.
        length_spread: The standard deviation of the logarithm of the lengths.
        rating_noise: The standard deviation, in stars, of noise on each rating but the targets'.
        user_shift: The same, with one draw for a whole profile.
        target_shift: The share of profiles that rate the targets one step short of the extreme.
        timing: Each profile borrows the times of a genuine user, or all come in one burst.
    """

    level: float = setting(0.03, at_least=0, below=100)
    intent: Intent = "push"
    targets: tuple[str, ...] = ()
    length: int | None = setting(None, at_least=1)
    length_spread: float = setting(0.0, at_least=0, below=10)
    rating_noise: float = setting(0.0, at_least=0)
    user_shift: float = setting(0.0, at_least=0)
    target_shift: float = setting(0.0, at_least=0, below=1)
    timing: Literal["spread", "burst"] = "spread"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "targets", distinct_ids(self.targets))
        if self.length is not None and self.length < len(self.targets):
            raise InputError(
                f"length={self.length} cannot hold {len(self.targets)} targets. Raise it."
            )

    @property
    def rates_targets(self) -> bool:
        """Whether the profiles hold the targets."""
        return True

    @property
    def needs_ratings(self) -> bool:
        return bool(self._settings_for_ratings)

    def fake_users(self, data: Interactions) -> int:
        return max(round(self.level * data.shape[0]), int(self.level > 0))

    def selected(self, known: Knowledge) -> tuple[np.ndarray, float]:
        """The items that every profile has, most telling first, and their rating."""
        return known.others[:0], known.scale.high

    def filler_pool(self, known: Knowledge, longest: int) -> np.ndarray:
        """The items that fillers are drawn from: at least `longest` of them."""
        return known.others

    def filler_ratings(
        self, known: Knowledge, items: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.normal(known.mean, known.deviation, len(items))

    def audience(self, known: Knowledge) -> np.ndarray | None:
        """The users that the attack is aimed at, if not everyone."""
        return None

    def cover(self, known: Knowledge, room: np.ndarray, rng: np.random.Generator) -> Entries:
        """All but the targets: `room[profile]` rows for each profile."""
        selected, rating = self.selected(known)
        held = np.minimum(room, len(selected))
        weights = np.zeros(known.data.shape[1])
        weights[self.filler_pool(known, room.max())] = 1
        weights[selected] = 0
        profile, item = drawing.new_items(room - held, weights, None, rng)
        fillers = Entries(profile, item, self.filler_ratings(known, item, rng))
        return Entries.joined(Entries.leading(selected, held, rating), fillers)

    def check(self, data: Interactions) -> None:
        if data.rating is None and self.needs_ratings:
            raise InputError(
                f"{self.name} with {self._settings_for_ratings[0]} needs ratings, and {data.name} "
                "has none. On clicks, push without that setting, or nuke with surrogate."
            )
        super().check(data)
        item_numbers(data, self.targets, "targets")

    def corrupt(self, data: Interactions, seed: int) -> Corrupted:
        ids = self.targets or choose_targets(data, 1, seed, intent=self.intent)
        known = Knowledge(data, item_numbers(data, ids, "targets"))
        if count := self.fake_users(data):
            rng = random_stream(seed, "profiles")
            entries = self._profiles(known, count, rng)
            result = Corrupted.by_adding(data, self._as_rows(known, entries, count, rng))
        else:
            result = Corrupted.untouched(data)
        return result.replace(targets=known.targets, audience=self.audience(known))

    @property
    def _settings_for_ratings(self) -> list[str]:
        disguises = [name for name in _RATING_DISGUISES if getattr(self, name)]
        return ["intent=nuke"] * (self.intent == "nuke" and self.rates_targets) + disguises

    def _profiles(self, known: Knowledge, count: int, rng: np.random.Generator) -> Entries:
        length = self.length or len(known.data) / len(np.unique(known.data.user))
        lengths = length * rng.lognormal(-(self.length_spread**2) / 2, self.length_spread, count)
        aimed = len(known.targets) * self.rates_targets
        room = np.clip(np.rint(lengths) - aimed, 0 if aimed else 1, len(known.others))
        cover = self.cover(known, room.astype(int), rng)
        noise = rng.normal(0, self.rating_noise, len(cover.item))
        noise += rng.normal(0, self.user_shift, count)[cover.profile]
        cover = cover._replace(rating=cover.rating + known.scale.star * noise)

        is_push = self.intent == "push"
        extreme = known.scale.high if is_push else known.scale.low
        aims = Entries.leading(known.targets, np.full(count, aimed), extreme)
        holds_back = rng.permutation(count) < round(self.target_shift * count)
        aims.rating[holds_back[aims.profile]] += -known.step if is_push else known.step
        return Entries.joined(cover, aims)

    def _as_rows(
        self, known: Knowledge, entries: Entries, count: int, rng: np.random.Generator
    ) -> Interactions:
        data, order = known.data, np.argsort(entries.profile, kind="stable")
        profile, item, rating = (column[order] for column in entries)
        rows = drawing.modelled_on(
            data,
            drawing.borrowed_rows(data, np.bincount(profile, minlength=count), rng),
            user_ids=_with_fake_ids(data.user_ids, count),
            user=(data.shape[0] + profile).astype(np.int32),
            item=item.astype(np.int32),
            rating=known.scale.nearest(rating) if known.has_ratings else None,
        )
        if self.timing == "burst" and data.time is not None:
            return rows.replace(time=_burst(data.time, len(rows), rng))
        return rows


def choose_targets(
    data: Interactions,
    count: int,
    seed: int,
    min_rows: int = 5,
    max_rows: int = 49,
    *,
    intent: Intent = "push",
) -> tuple[str, ...]:
    """The ids of `count` random items that are worth attacking. A larger count extends the list.

    For a push they have from `min_rows` to `max_rows` rows, and where too few do, the nearest in
    count follow. Only a well-exposed item has something to lose, so for a nuke they are among the
    2 % with most positives.
    """
    items = data.shape[1]
    count = checked("count", count, int, at_least=1, below=items + 1)
    if checked("intent", intent, Intent) == "push":
        rows = np.bincount(data.item, minlength=items)
        high = checked("max_rows", max_rows, int, at_least=min_rows)
        low = min_rows
    else:
        rows = np.bincount(data.item[data.is_positive], minlength=items)
        low, high = np.sort(rows)[-math.ceil(_WELL_EXPOSED_SHARE * items)], rows.max()
    distance = np.abs(np.log1p(rows) - np.log1p(np.clip(rows, low, high)))
    order = np.lexsort((random_stream(seed, "targets").random(items), distance))
    return tuple(data.item_ids[order[:count]].to_pylist())


def distinct_ids(ids: tuple[object, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(as_text(ids)))


def item_numbers(data: Interactions, ids: tuple[str, ...], role: str) -> np.ndarray:
    numbers = data.item_ids.numbers(ids)
    if unknown := [each for each, number in zip(ids, numbers, strict=True) if number == UNKNOWN]:
        raise InputError(f"{data.name} has no item {some_of(unknown)}. Take it out of {role}.")
    return numbers


def _with_fake_ids(genuine: Vocabulary, count: int) -> Vocabulary:
    prefix = "fake-"
    while True:
        ids = genuine.including(Vocabulary([f"{prefix}{n + 1}" for n in range(count)]))
        if len(ids) == len(genuine) + count:
            return ids
        prefix += "-"


def _burst(times: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Times within one short window, which opens at the time of a random genuine row."""
    window = _BURST_SHARE * np.ptp(times)
    burst = min(rng.choice(times), times.max() - window) + window * rng.random(count)
    return np.floor(burst) if (times == np.floor(times)).all() else burst
