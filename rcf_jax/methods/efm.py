"""The explicit factor model, which predicts ratings together with what reviews say of aspects."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np
from scipy import special

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.mentions import Mentions, mentions_of
from rcf_jax.errors import InputError
from rcf_jax.kernels import explicit_factors
from rcf_jax.kernels.explicit_factors import Side
from rcf_jax.kernels.rows import Rows, own, own_rows, with_values
from rcf_jax.kernels.scoring import FactorScorer, Request
from rcf_jax.kernels.selection import Lists
from rcf_jax.methods.factors import FactorMethod
from rcf_jax.methods.method import Remark, register
from rcf_jax.methods.rating import RatingScorer, moments
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import setting
from rcf_jax.training.phases import Phase, sweeps

TOP, NEUTRAL = 5, 3  # attention and quality run from 1 to the paper's N, whatever the ratings do
_SHIFT = 4  # added to standardised ratings, since non-negative factors cannot give less than 0
_JITTER = 0.1
_ASPECT_SCALE = 10.0


class Aspect(NamedTuple):
    """One of the aspects behind a pair's score.

    Attributes:
        attention, quality: The model's X̂ for the user and Ŷ for the item.
        user_mentions: How often the user's training reviews speak of it.
        mentions, praised, faulted: How often the item's do: in all, well and badly.
        verdict: Given only where the model and the item's reviews agree.
    """

    aspect: str
    attention: float
    quality: float
    user_mentions: int
    mentions: int
    praised: int
    faulted: int
    verdict: Literal["for", "against"] | None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class MixedScorer(RatingScorer):
    """Predicts ratings, and ranks by the scores of `for_lists`."""

    for_lists: RatingScorer

    def top_k(self, request: Request, k: int, block_size: int | None = None) -> Lists:
        return self.for_lists.top_k(request, k, block_size)


def _epochs(_: "EFM", data: Interactions) -> int:
    """Biases and aspects settle in a few sweeps. Only dense ratings have more to teach."""
    return int(np.clip((data.positives.nnz / sum(data.shape)) ** 1.25, 4, 100))


@register("efm")
class EFM(FactorMethod):
    """Zhang et al. (SIGIR 2014): Â = U₁U₂ᵀ + H₁H₂ᵀ, X̂ = U₁Vᵀ and Ŷ = U₂Vᵀ, all non-negative.

    X is each user's attention to each aspect, and Y each item's quality on it. An unmentioned
    aspect counts too, at what their formulas give for no mention. Rows are pulled towards their
    table's mean and not towards zero, which does the work of biases.

    Attributes:
        dim: The explicit factors, those of U₁, U₂ and V.
        hidden_dim: The factors of H₁ and H₂.
        aspects: How many of the most mentioned aspects are kept.
        attention_weight, quality_weight: Those of the errors in X and in Y.
        penalty: On each user's and item's squared distance from the mean row.
        aspect_penalty: On ‖V‖².
        mix: Lists are ranked by mix·Σ X̂Ŷ / (5·cared) + (1 − mix)·Â. With 0 they follow Â.
        cared: That sum is over this many aspects, those with the user's highest X̂.
        epochs: Sweeps over the three tables.
    """

    dim: int = setting(40, at_least=1, search=[16, 40, 64])
    hidden_dim: int = setting(60, at_least=1, search=[8, 24, 60])
    aspects: int = setting(lambda _, data: 200 if data.side.aspects is None else 500, at_least=1)
    attention_weight: float = setting(1.0, above=0, search=(0.1, 10))
    quality_weight: float = setting(1.0, above=0, search=(0.1, 10))
    penalty: float = setting(14.0, above=0, step=1.5, search=(2, 60))
    aspect_penalty: float = setting(1.0, above=0, search=(0.1, 100))
    mix: float = setting(0.95, at_least=0, below=1)
    cared: int = setting(15, at_least=1)
    epochs: int = setting(_epochs, at_least=1, search=(3, 120))

    @property
    def ranks_by_prediction(self) -> bool:
        return self.mix == 0

    def suited_to(self, data: Interactions) -> Self:
        if data.side.aspects is None and data.side.reviews is None:
            raise InputError(
                f"{self.name} needs aspects or reviews, and {data.name} has neither. Give tuples "
                "with aspects=FILE, or name a column of English text with columns=review=NAME."
            )
        return super().suited_to(data)

    def init(self, data: Interactions, key: jax.Array) -> Params:
        """The hidden factors carry the mean rating.

        Of the explicit ones, the first is what all aspects share, and each other begins as one of
        the most mentioned. V is long, so that U₁ and U₂ can follow it without upsetting Â.
        """
        rng, tables = np.random.default_rng(np.asarray(jax.random.key_data(key))), {}
        level = np.float32(np.sqrt(_SHIFT / self.hidden_dim))
        for name, size in (("items", data.shape[1]), ("users", data.shape[0])):
            noise = rng.random((size, self.hidden_dim), np.float32) * 2 - 1
            tables[name] = np.pad(level * (1 + _JITTER * noise), ((0, 0), (self.dim, 0)))
        shape = len(mentions_of(data, self.aspects).names), self.dim
        aspects = np.eye(*shape, k=1) + _JITTER * rng.random(shape)
        aspects[:, 0] = 1
        return tables | {"aspects": np.float32(_ASPECT_SCALE * aspects)}

    def phase(self, data: Interactions) -> Phase:
        def sweep(params: Params, sides: tuple[Side, Side], _: jax.Array) -> Params:
            return explicit_factors.sweep(params, sides, self.penalty, self.aspect_penalty)

        def present(params: Params, data: Interactions) -> Params:
            """Constant columns undo the shift, in the layout of `factors.random_tables`."""
            ends = {"users": (0, 1), "items": (1, -_SHIFT)}
            tables = {
                name: np.pad(params[name], ((0, 0), (1, 1)), constant_values=values)
                for name, values in ends.items()
            }
            return params | tables | {"mentions": mentions_of(data, self.aspects).to_params()}

        return sweeps(
            "train",
            sweep,
            prepare=self._sides,
            present=present,
            epochs=self.epochs,
            validate_every=self.epochs,
            keep="last",  # the error in ratings settles long before the aspects do
        )

    def _sides(self, data: Interactions) -> tuple[Side, Side]:
        mentions = mentions_of(data, self.aspects)
        (mean, unit), weights = moments(data), data.weighted
        ratings = with_values(weights, (data.ratings.data - mean) / unit + _SHIFT)
        counts, sentiment = mentions.by_user, mentions.sentiment
        attention = with_values(counts, (TOP - 1) * (2 * special.expit(counts.data) - 1))
        quality = with_values(sentiment, (TOP - 1) * (special.expit(sentiment.data) - 0.5))
        by_item = ratings.T.tocsr(), weights.T.tocsr()
        return (
            Side.of(ratings, weights, attention, 1, self.attention_weight, data.room),
            Side.of(*by_item, quality, NEUTRAL, self.quality_weight, data.room),
        )

    def scorer(self, params: Params) -> RatingScorer:
        plain = super().scorer(params)
        if self.ranks_by_prediction:
            return plain
        rating: Any = plain.unclipped
        aspects, rest = np.asarray(params["aspects"]), np.float32(1 - self.mix)
        weight = self.mix * plain.baseline.unit / (TOP * min(self.cared, len(aspects)))
        attending = _Attending(params, self.cared)

        def queries(rows: Rows) -> np.ndarray:
            by_rating, (cared, attention) = rating.queries(rows), attending(rows.user)
            by_aspects = np.einsum("uk,ukd->ud", attention, aspects[cared])
            return np.hstack([rest * by_rating, weight * by_aspects])

        table = np.hstack([rating.items, _explicit(params, "items")])
        unbounded = plain.baseline._replace(low=-np.inf, high=np.inf)
        mixed = RatingScorer(unbounded, FactorScorer(queries, table, rest * rating.bias))
        return MixedScorer(plain.baseline, plain.unclipped, for_lists=mixed)

    def aspects_behind(self, params: Params, user: int, item: int) -> list[Aspect]:
        """The aspects that the user cares about most, in that order."""
        mentions, users = Mentions.from_params(params["mentions"]), np.array([user])
        [cared], [attention] = _Attending(params, self.cared)(users)
        quality = np.asarray(params["aspects"])[cared] @ _explicit(params, "items")[item]
        written = own_rows(mentions.by_user, users).toarray()[0, cared].astype(int)
        counts = mentions.by_item[[item]].toarray().reshape(-1, 3)[cared].astype(int)
        faulted, _, praised = counts.T
        agreed = (np.sign(quality - NEUTRAL) + np.sign(praised - faulted)) / 2
        verdicts = [{1: "for", -1: "against"}.get(sign) for sign in agreed]
        columns = attention, quality, written, counts.sum(axis=1), praised, faulted
        names = [mentions.names[each] for each in cared]
        return list(map(Aspect, names, *(column.tolist() for column in columns), verdicts))

    def remarks(
        self, params: Params, history: Interactions, user: int, item: int
    ) -> Sequence[Remark]:
        """The aspect that speaks most for the item, and the one that speaks most against it."""
        aspects = self.aspects_behind(params, user, item)
        sides = ([x for x in aspects if x.verdict == verdict] for verdict in ("for", "against"))
        return [max(map(_remark, side), key=lambda x: abs(x.strength)) for side in sides if side]


class _Attending:
    """From user numbers to the aspects with their highest X̂, in falling order, and that X̂.

    Someone who has mentioned no aspect is taken for the mean user.
    """

    def __init__(self, params: Params, cared: int) -> None:
        self._users, self._aspects = _explicit(params, "users"), np.asarray(params["aspects"])
        self._has_written = np.diff(params["mentions"]["by_user"]["indptr"]) > 0
        self._cared, self._mean = min(cared, len(self._aspects)), self._users.mean(axis=0)

    def __call__(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        users = np.where(own(self._has_written, users, False), users, -1)
        attention = own(self._users, users, self._mean) @ self._aspects.T
        cared = np.argsort(-attention)[:, : self._cared]
        return cared, np.take_along_axis(attention, cared, axis=1)


def _explicit(params: Params, side: str) -> np.ndarray:
    return np.asarray(params[side])[:, 1 : 1 + params["aspects"].shape[1]]


def _remark(found: Aspect) -> Remark:
    """Its strength is X̂·(Ŷ − 3): what it adds to the sum, beyond an aspect of neutral quality."""
    is_for = found.verdict == "for"
    who = "You have written about {}" if found.user_mentions else "Reviewers often discuss {}"
    how, count = ("strong", found.praised) if is_for else ("weak", found.faulted)
    text = (
        f"{who.format(found.aspect)}, and this item is {how} on it: "
        f"{'praised' if is_for else 'faulted'} in {count} of {found.mentions} "
        f"mention{'s' * (found.mentions > 1)}."
    )
    return Remark("aspect", found.aspect, found.attention * (found.quality - NEUTRAL), text)
