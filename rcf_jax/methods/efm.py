"""The explicit factor model, which predicts ratings together with what reviews say of aspects."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from scipy import special

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.mentions import counts_of, mentions_of
from rcf_jax.errors import InputError
from rcf_jax.kernels import explicit_factors
from rcf_jax.kernels.explicit_factors import Side
from rcf_jax.kernels.rows import Rows, own, with_values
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
        verdict: "for" or "against" where Ŷ and the item's reviews agree, and else "unclear".
    """

    aspect: str
    attention: float
    quality: float
    user_mentions: int
    mentions: int
    praised: int
    faulted: int
    verdict: str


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
            mentions = mentions_of(data, self.aspects).to_params()
            mean_user = np.asarray(params["users"])[:, : self.dim].mean(axis=0)
            return params | tables | {"mentions": mentions, "mean_user": mean_user}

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

        def queries(rows: Rows) -> np.ndarray:
            by_rating, (cared, attention) = rating.queries(rows), self._cared(params, rows.user)
            by_aspects = np.einsum("uk,ukd->ud", attention, aspects[cared])
            return np.hstack([rest * by_rating, weight * by_aspects])

        table = np.hstack([rating.items, _explicit(params, "items")])
        unbounded = plain.baseline._replace(low=-np.inf, high=np.inf)
        mixed = RatingScorer(unbounded, FactorScorer(queries, table, rest * rating.bias))
        return MixedScorer(plain.baseline, plain.unclipped, for_lists=mixed)

    def _cared(self, params: Params, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The aspects with each user's highest X̂, in falling order, and that X̂.

        Someone who has mentioned no aspect is taken for the mean user.
        """
        starts = np.asarray(params["mentions"]["by_user"]["indptr"])
        users = np.where(own(starts[1:], users) > own(starts[:-1], users), users, -1)
        rows = own(_explicit(params, "users"), users, params["mean_user"])
        attention = rows @ np.asarray(params["aspects"]).T
        cared = np.argsort(-attention)[:, : self.cared]
        return cared, np.take_along_axis(attention, cared, axis=1)

    def aspects_behind(self, params: Params, user: int, item: int) -> list[Aspect]:
        """The aspects that the user cares about most, in that order."""
        names, written, counts = counts_of(params["mentions"], user, item)
        [cared], [attention] = self._cared(params, np.array([user]))
        quality = np.asarray(params["aspects"])[cared] @ _explicit(params, "items")[item]
        written, counts = written[cared], counts[cared]
        faulted, _, praised = counts.T
        agreed = (np.sign(quality - NEUTRAL) + np.sign(praised - faulted)) / 2
        verdicts = [{1: "for", -1: "against"}.get(sign, "unclear") for sign in agreed.tolist()]
        columns = attention, quality, written, counts.sum(axis=1), praised, faulted
        names = [names[each] for each in cared]
        return list(map(Aspect, names, *(column.tolist() for column in columns), verdicts))

    def remarks(
        self, params: Params, history: Interactions, user: int, item: int
    ) -> Sequence[Remark]:
        """The aspect that speaks most for the item, and the one that speaks most against it.

        Of a user's aspects, only those that they have written about count, if there are any.
        """
        aspects = self.aspects_behind(params, user, item)
        aspects = [each for each in aspects if each.user_mentions] or aspects
        sides = ([x for x in aspects if x.verdict == verdict] for verdict in ("for", "against"))
        return [max(map(_remark, side), key=lambda x: abs(x.strength)) for side in sides if side]


def _explicit(params: Params, side: str) -> np.ndarray:
    return np.asarray(params[side])[:, 1 : 1 + params["aspects"].shape[1]]


def _remark(found: Aspect) -> Remark:
    """Its strength is X̂·(Ŷ − 3): what it adds to the sum, beyond an aspect of neutral quality."""
    how, said, count = (
        ("strong", "praised", found.praised)
        if found.verdict == "for"
        else ("weak", "faulted", found.faulted)
    )
    claim = (
        f"You have written about “{found.aspect}”, and this item is {how} on it"
        if found.user_mentions
        else f"This item is {how} on “{found.aspect}”"
    )
    text = f"{claim}: {said} in {count} of {found.mentions} mention{'s' * (found.mentions > 1)}."
    return Remark("aspect", found.aspect, found.attention * (found.quality - NEUTRAL), text)
