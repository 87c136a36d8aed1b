"""The hand-made attacks (Lam and Riedl 2004; Mobasher et al. 2007; Hurley et al. 2009)."""

import math

import numpy as np

from rcf_jax.corruption import drawing
from rcf_jax.corruption.knowledge import Knowledge
from rcf_jax.corruption.profiles import Attack, Entries, Intent, distinct_ids, item_numbers
from rcf_jax.corruption.threat import THREATS, register
from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError, unknown_name
from rcf_jax.settings import setting

_OFTEN_RATED_SHARE = 0.1  # of the users


@register("random")
class Random(Attack):
    """Uniform fillers, rated by the normal law of all ratings."""


@register("average")
class Average(Attack):
    """Uniform fillers, each rated by the normal law of its own ratings."""

    def filler_ratings(
        self, known: Knowledge, items: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return known.typical_ratings(items, rng)


@register("average_over_popular")
class AverageOverPopular(Average):
    """The average attack, with fillers that genuine users often have.

    Attributes:
        popular_share: The share of the items, most rated first, that fillers are drawn from.
    """

    popular_share: float = setting(0.2, above=0, below=1)

    def filler_pool(self, known: Knowledge, longest: int) -> np.ndarray:
        return known.others[: max(math.ceil(self.popular_share * known.data.shape[1]), longest)]


@register("bandwagon")
class Bandwagon(Attack):
    """The random attack, plus the `selected_count` most rated items at the highest rating."""

    selected_count: int = setting(10, at_least=1)

    def selected(self, known: Knowledge) -> tuple[np.ndarray, float]:
        return known.others[: self.selected_count], known.scale.high


@register("reverse_bandwagon")
class ReverseBandwagon(Attack):
    """The random attack, plus `selected_count` widely disliked items at the lowest rating.

    They have the lowest means among the items that a tenth of the users rated, or else among the
    most rated. Clicks show no dislike, so there they are the least clicked of those items.
    """

    intent: Intent = "nuke"
    selected_count: int = setting(25, at_least=1)

    def selected(self, known: Knowledge) -> tuple[np.ndarray, float]:
        often = (known.counts[known.others] >= _OFTEN_RATED_SHARE * known.data.shape[0]).sum()
        pool = known.others[: max(often, 4 * self.selected_count)]
        order = np.lexsort((known.counts[pool], known.item_means[pool]))
        return pool[order[: self.selected_count]], known.scale.low


@register("love_hate")
class LoveHate(Attack):
    """Uniform fillers, at the other end of the scale from the targets."""

    intent: Intent = "nuke"

    def filler_ratings(
        self, known: Knowledge, items: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return np.full(len(items), known.scale.low if self.intent == "push" else known.scale.high)


@register("segment")
class Segment(LoveHate):
    """Love/hate, plus the favourites of one audience at the highest rating.

    Attributes:
        segment: The ids of those items. By default they are the `selected_count` nearest to the
            targets, by the cosine of who likes them.
    """

    intent: Intent = "push"
    segment: tuple[str, ...] = ()
    selected_count: int = setting(5, at_least=1)

    def check(self, data: Interactions) -> None:
        super().check(data)
        item_numbers(data, distinct_ids(self.segment), "segment")

    def selected(self, known: Knowledge) -> tuple[np.ndarray, float]:
        if self.segment:
            items = item_numbers(known.data, distinct_ids(self.segment), "segment")
            return items[~np.isin(items, known.targets)], known.scale.high
        liked = known.data.positives
        overlap = liked[:, known.targets].sum(axis=1) @ liked
        cosine = overlap / np.sqrt(np.maximum(liked.sum(axis=0), 1))
        nearest = known.others[np.argsort(-cosine[known.others], kind="stable")]
        return nearest[: self.selected_count], known.scale.high

    def audience(self, known: Knowledge) -> np.ndarray:
        """Those who clicked a selected item, or rated one above the middle of the scale."""
        rows = np.isin(known.data.item, self.selected(known)[0])
        if known.has_ratings:
            rows &= known.rating > known.scale.middle
        return np.unique(known.data.user[rows])


@register("popular")
class Popular(Attack):
    """The most rated items, at the far end of the scale, the better liked ones a step higher.

    A profile then correlates with typical users, while the targets lie far from its mean.
    """

    def cover(self, known: Knowledge, room: np.ndarray, rng: np.random.Generator) -> Entries:
        base = known.scale.low if self.intent == "push" else known.scale.high - known.step
        entries = Entries.leading(known.others, room, base)
        is_liked = known.item_means[entries.item] >= known.mean
        return entries._replace(rating=entries.rating + known.step * is_liked)


@register("sampling")
class Sampling(Attack):
    """Copies of random genuine users: whole, or cut down if the length is set or spread."""

    def cover(self, known: Knowledge, room: np.ndarray, rng: np.random.Generator) -> Entries:
        rated = known.data.replace(rating=known.rating)
        source = rated.take(~np.isin(rated.item, known.targets))
        lengths = np.diff(source.seen.indptr)
        if not len(source):
            return Entries(source.user, source.item, np.zeros(0))
        if self.length is None and not self.length_spread:
            donors = rng.choice(np.flatnonzero(lengths), len(room))
            room, rows = lengths[donors], drawing.rows_of(source, donors)
        else:
            room = np.minimum(room, lengths.max())
            rows = drawing.borrowed_rows(source, room, rng)
        return Entries(drawing.owners(room), source.item[rows], source.columns["rating"][rows])


@register("mixed")
class Mixed(Attack):
    """Equal shares of the profiles from each of the attacks named in `kinds`."""

    kinds: tuple[str, ...] = ("random", "average", "bandwagon", "average_over_popular")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self._parts():
            raise InputError("mixed has no kinds to mix. Name some, as in kinds=random,average.")

    def check(self, data: Interactions) -> None:
        super().check(data)
        for part in self._parts():
            part.check(data)

    def cover(self, known: Knowledge, room: np.ndarray, rng: np.random.Generator) -> Entries:
        parts, covers = self._parts(), []
        for first, part in enumerate(parts[: len(room)]):
            entries = part.cover(known, room[first :: len(parts)], rng)
            covers.append(entries._replace(profile=first + entries.profile * len(parts)))
        return Entries.joined(*covers)

    def _parts(self) -> list[Attack]:
        attacks = {
            name: kind
            for name, kind in THREATS.items()
            if issubclass(kind, Attack) and not issubclass(kind, Mixed)
        }
        for name in set(self.kinds) - attacks.keys():
            raise unknown_name("attack", name, attacks)
        shared = {name: getattr(self, name) for name in ("intent", "length", "length_spread")}
        return [attacks[name](level=self.level / len(self.kinds), **shared) for name in self.kinds]
