"""A weighted sum of other methods' scores."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse

from rcf_jax.data.cold import SIDES
from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.kernels import blending
from rcf_jax.kernels.attribution import Attributor
from rcf_jax.kernels.scoring import BlockScorer, Request, Scorer
from rcf_jax.methods import content
from rcf_jax.methods.grades import CurvedScorer
from rcf_jax.methods.method import METHODS, Method, Remark, method_of, register
from rcf_jax.methods.rating import RatingScorer
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import is_open, setting
from rcf_jax.training.phases import Phase

# A count and not the free memory, so that the default is the same on every machine.
_MAX_ITEMS_FOR_EASE = 15_000
# A + or a comma before a name. Those in 1e+3, hidden=64,32 and dim=8,epochs=2 part no members.
_BETWEEN_MEMBERS = re.compile(r"[+,](?=\s*[^\W\d][^:+,=]*(?:[:+,]|$))")


def _usual_members(_: Method, data: Interactions) -> tuple[str, ...]:
    return "ease" if data.shape[1] <= _MAX_ITEMS_FOR_EASE else "itemknn", "ials", "multvae"


def _equal_weights(blend: "Blend", _: Interactions) -> tuple[float, ...]:
    return (1 / len(blend.members),) * len(blend.members)


@register("blend")
class Blend(content.ContentMethod):
    """Σ wₘ·sₘ / Σ wₘ over its members. Ranking scores are first standardised for each user.

    The trainer fits each member just as it would alone, and then chooses the weights.

    Attributes:
        members: Methods, texts such as "ials:dim=64", or tables of a `model` and its settings. As
            one text, they are joined by +.
        weights: One for each member.
    """

    members: tuple[Method, ...] = setting(_usual_members)
    weights: tuple[float, ...] = setting(_equal_weights, at_least=0)

    def __post_init__(self) -> None:
        if not is_open(self.members):
            object.__setattr__(self, "members", _members_of(self.members))
            object.__setattr__(self, "predicts_ratings", self.members[0].predicts_ratings)
        super().__post_init__()
        if is_open(self.weights):
            return
        count = len(self.weights) if is_open(self.members) else len(self.members)
        if len(self.weights) != count or not any(self.weights):
            raise InputError(
                f"weights={self.weights} is not valid: a blend needs one for each of its members, "
                "and one of them above 0."
            )

    @property
    def settings(self) -> dict[str, Any]:
        if is_open(self.members):
            return super().settings
        tables = [{"model": member.name} | member.settings for member in self.members]
        return super().settings | {"members": tables}

    @property
    def by_label(self) -> dict[str, Method]:
        """The members by name, with a number on a name that recurs. Params have the same keys."""
        names = [member.name for member in self.members]
        labels = (f"{x}-{at}" if names.count(x) > 1 else x for at, x in enumerate(names, 1))
        return dict(zip(labels, self.members, strict=True))

    def members_for(self, data: Interactions) -> tuple[Method, ...]:
        """The members, with their own open settings still open."""
        return super().suited_to(data).members

    def suited_to(self, data: Interactions) -> Self:
        suited = super().suited_to(data)
        return suited.replace(members=[member.suited_to(data) for member in suited.members])

    def phases(self, data: Interactions) -> list[Phase]:
        """Those of each member in turn. Each member's have parameters and keys of their own."""
        return [phase for member in self.members for phase in member.phases(data)]

    def scorer(self, params: Params) -> Scorer:
        used = [(weight, member, member.scorer(own)) for weight, member, own in self._used(params)]
        weights, members, scorers = zip(*used, strict=True)
        whole = list(map(_row_scorer, members, scorers))
        if not self.predicts_ratings:
            return blending.standardised_sum(whole, weights)
        baseline = max((each.baseline for each in scorers), key=lambda each: len(each.item_bias))
        total = blending.plain_sum(whole, weights)
        if any(len(each.baseline.item_bias) < len(baseline.item_bias) for each in scorers):
            total = _Uneven(total.scores, total.items, terms=[*zip(weights, scorers, strict=True)])
        if not self.feature_sides:
            return RatingScorer(baseline, total)
        return content.ContentScorer(
            baseline, total, widened=lambda data: self.scorer(self.covering(params, data))
        )

    @property
    def feature_sides(self) -> tuple[str, ...]:
        """Those that a member with some weight reads."""
        members = () if is_open(self.members) else self.members
        weights = [1] * len(members) if is_open(self.weights) else self.weights
        read = [content.feature_sides(x) for x, w in zip(members, weights, strict=False) if w]
        return tuple(side for side in SIDES if any(side in sides for sides in read))

    def covering(self, params: Params, data: Interactions) -> Params:
        return params | {
            label: content.covering(member, params[label], data)
            for label, member in self.by_label.items()
            if content.feature_sides(member)
        }

    def reader(self, params: Params, side: str) -> Params:
        found = (content.reader(member, own, side) for _, member, own in self._used(params))
        return next(filter(None, found))

    def attributor(self, params: Params, history: Interactions) -> Attributor:
        used = self._used(params)
        terms = [(weight, member.attributor(own, history)) for weight, member, own in used]
        if self.predicts_ratings:
            return blending.summed_terms(terms)
        scorers = [_row_scorer(member, member.scorer(own)) for _, member, own in used]
        return blending.summed_terms(terms, standardised_by=scorers)

    def remarks(self, params: Params, history: Interactions, user: int, item: int) -> list[Remark]:
        found = (member.remarks(own, history, user, item) for _, member, own in self._used(params))
        return [remark for remarks in found for remark in remarks]

    @property
    def saved_side(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for member in self.members for name in member.saved_side))

    @property
    def file_digests(self) -> tuple[str, ...]:
        members = () if is_open(self.members) else self.members
        return tuple(digest for member in members for digest in member.file_digests)

    def _used(self, params: Params) -> list[tuple[float, Method, Params]]:
        """The members that count, each with its share of the weight and its parameters."""
        return [
            (weight / sum(self.weights), member, params.get(label, {}))
            for weight, (label, member) in zip(self.weights, self.by_label.items(), strict=True)
            if weight
        ]


@dataclasses.dataclass(frozen=True, eq=False)
class _Uneven(BlockScorer):
    """For pairs with items that only some members know. The others give their bias estimate."""

    terms: Sequence[tuple[float, RatingScorer]] = ()

    def score_pairs(self, request: Request, pairs: sparse.csr_array) -> np.ndarray:
        total = np.zeros(pairs.nnz, np.float32)
        for weight, scorer in self.terms:
            unbounded = scorer.baseline._replace(low=-np.inf, high=np.inf)
            told = request._replace(history=request.history[:, : len(unbounded.item_bias)])
            total += weight * RatingScorer(unbounded, scorer.unclipped).score_pairs(told, pairs)
        return total


def _members_of(given: Any) -> tuple[Method, ...]:
    given = _BETWEEN_MEMBERS.split(given) if isinstance(given, str) else given
    members = tuple(map(_member_of, given)) if isinstance(given, list | tuple) else ()
    if len(members) < 2:
        raise InputError("A blend needs two or more members. Give them as in members=ease+ials.")
    kinds = {member.predicts_ratings: member.name for member in members}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} predicts ratings and {kinds[False]} ranks items, so they cannot be "
            "blended. Give members of one kind."
        )
    return members


def _member_of(given: Any) -> Method:
    settings = dict(given) if isinstance(given, Mapping) else {"model": given}
    if "model" not in settings:
        raise InputError(f"The member {given} names no model. Add one, as in model = 'ease'.")
    member = method_of(settings.pop("model"), settings)
    if isinstance(member, Blend):
        raise InputError("A blend cannot be a member of another. List its members instead.")
    if member.name not in METHODS:
        raise InputError(f"A blend keeps its members by name. Register {member.name} first.")
    return member


def _row_scorer(member: Method, scorer: Scorer) -> blending.RowScorer:
    inner = scorer.unclipped if isinstance(scorer, RatingScorer) else scorer
    inner = inner.by_rows if isinstance(inner, CurvedScorer) else inner
    if not isinstance(inner, blending.RowScorer):
        raise InputError(
            f"{member.name} gives no whole rows of scores, so it cannot be blended. "
            "Have it return a FactorScorer or a BlockScorer."
        )
    return inner
