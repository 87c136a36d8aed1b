"""A fitted model, which speaks in the user's own ids."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse, special

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.vocabulary import as_text
from rcf_jax.errors import InputError
from rcf_jax.files import PathLike
from rcf_jax.kernels.rows import own_rows, power_of_two
from rcf_jax.kernels.scoring import Request, Scorer
from rcf_jax.kernels.selection import Lists
from rcf_jax.methods import content
from rcf_jax.methods.method import Method
from rcf_jax.methods.popular import Popular, count_users
from rcf_jax.methods.rating import RatingScorer
from rcf_jax.objectives.losses import Params
from rcf_jax.serving import asking, aspects, newcomers, reviews, storage, tastes
from rcf_jax.serving.asking import Audience
from rcf_jax.serving.explaining import Explainer, Explanation
from rcf_jax.serving.rerankers import Reranker
from rcf_jax.settings import checked

Fallback = Literal["popular"] | None

_PLACES_PER_PART = 2**20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A method with its parameters and every user's history. It never changes.

    Attributes:
        method: The method, with every setting filled in.
        params: Nested dicts of arrays.
        history: What each user has. It is the model's input, and is not recommended again.
        training: The seed, the learning curve and what was chosen on validation.
        reranker: What reorders its lists, if anything does. Scores stay the method's own.
    """

    method: Method
    params: Params
    history: Interactions
    training: dict[str, Any]
    reranker: Reranker | None = None

    def __repr__(self) -> str:
        return f"Model({self.method}, {self.history})"

    @functools.cached_property
    def scorer(self) -> Scorer:
        return self.method.scorer(self.params)

    @functools.cached_property
    def ranker(self) -> Scorer:
        """What makes its lists."""
        return self.scorer if self.reranker is None else self.reranker.over(self.scorer)

    def with_history(self, rows: Interactions) -> "Model":
        """The same parameters, knowing `rows` too. New users join; new items are left out."""
        if not isinstance(rows, Interactions):
            raise InputError(
                f"Expected rows, not {type(rows).__name__}. Pass it to rcf.load first."
            )
        if self.method.predicts_ratings:
            rows.require_ratings(self.method.name)
            rows = rows.renumbered(self.history.user_ids, self.history.item_ids)
            kept = self.history.take(~rows.has_pairs(self.history))  # a new rating replaces the old
            return self._knowing(kept.union(rows))
        return self._knowing(self.history.union(rows))

    def with_features(
        self, users: Any = None, items: Any = None, encoding: str = "utf-8"
    ) -> "Model":
        """The same weights, knowing the features in these files or frames. New ids join."""
        if items is not None and self.reranker is not None:
            raise InputError("A re-ranker is set for one catalogue. Add items to the plain model.")
        return self._knowing(
            newcomers.with_features(self.method, self.params, self.history, users, items, encoding)
        )

    def save(self, folder: PathLike) -> None:
        storage.write(folder, self.method, self.params, self.history, self.training, self.reranker)

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        *,
        history: Any = None,
        allow: Any = None,
        block: Any = None,
        include_seen: bool = False,
        fallback: Fallback = None,
        approximate: bool = False,
        explain: bool = False,
    ) -> pd.DataFrame:
        """The best `k` items for each user: user, item, rank, score, and title if there are any.

        Args:
            users: One id or several. All users by default, unless there is a `history`.
            k: The length of a list. It is shorter if fewer items are left.
            history: Item ids: alone, of someone new; with `users`, recent items to add to each of
                theirs. A mapping from users to items serves several people, known or new. A
                model that predicts ratings takes them as rated at the top of the scale.
            allow: Only these items may be listed.
            block: These items may not.
            include_seen: Whether a user's own items may be listed.
            fallback: "popular" serves the most popular items to someone of whom nothing is known,
                which is otherwise an error.
            approximate: Whether a TPU may trade about one in twenty of the best items for speed.
                Other devices gain nothing, and stay exact.
            explain: Whether to add `because`, a sentence, and the ids that it cites, `cited_1` to
                `cited_3`.
        """
        parts = self.recommend_in_parts(
            users,
            k,
            history=history,
            allow=allow,
            block=block,
            include_seen=include_seen,
            fallback=fallback,
            approximate=approximate,
            explain=explain,
        )
        return pa.concat_tables(parts).to_pandas()

    def recommend_in_parts(
        self,
        users: Any = None,
        k: int = 10,
        *,
        history: Any = None,
        allow: Any = None,
        block: Any = None,
        include_seen: bool = False,
        fallback: Fallback = None,
        approximate: bool = False,
        explain: bool = False,
    ) -> Iterator[pa.Table]:
        """The rows of `recommend` as Arrow tables of bounded size, for streaming."""
        model = self if users is None else self._with_listed("user")
        k = min(checked("k", k, int, at_least=1), self.history.shape[1])
        has_fallback = checked("fallback", fallback, Fallback) is not None
        audience = Audience.of(model.history, users, history, has_fallback)
        allowed = asking.allowed(self.history.item_ids, allow, block)
        approximate = checked("approximate", approximate, bool)
        explain = checked("explain", explain, bool)

        def part(some: Audience) -> pa.Table:
            seen = some.rows(model.history.seen)
            told = seen if model._inputs is model.history.seen else model._told(some)
            excluded = None if include_seen else seen
            request = Request(some.numbers, told, excluded, None, allowed, approximate)
            table = model._table(some.names, lists := model._top_k(request, k))
            return model._explainer.with_reasons(table, request, lists) if explain else table

        size = max(_PLACES_PER_PART // k, 1)
        starts = range(0, len(audience.numbers) or 1, size)
        return (part(audience.part(slice(start, start + size))) for start in starts)

    def predict(self, users: Any, items: Any) -> np.ndarray:
        """The score or rating of each pair. A single id on one side goes with all the others.

        An unknown id is an error, but a model that predicts ratings gives it the bias estimate.
        A model that reads features serves any id that they list.
        """
        model = self._with_listed("user", "item")
        user, item = model._pairs(users, items)
        keys, asked = np.unique(user.astype(np.int64) << 32 | item, return_inverse=True)
        distinct, row = np.unique(keys >> 32, return_inverse=True)
        width = max(model.history.shape[1], item.max(initial=0) + 1)
        pairs = asking.ones_at(row, keys & 0xFFFFFFFF, (len(distinct), width))
        request = Request(distinct, own_rows(model._inputs, distinct))
        return model.scorer.score_pairs(request, pairs)[asked]

    def explain(
        self, user: Any = None, item: Any = None, k: int = 3, history: Any = None
    ) -> Explanation:
        """The `k` items of a history that raised the score of `item` most, as data and as text.

        As in `recommend`, a `history` is someone new, or recent items to add to those of `user`.
        """
        model = self._with_listed("user")
        who = Audience.of(model.history, user, history, takes_blank=True)
        return model._explainer.explain(who.names, Request(who.numbers, model._told(who)), item, k)

    def aspects(self, user: Any, item: Any) -> pd.DataFrame:
        """The aspects that a user cares most about, and how an item does on each. It needs efm."""
        return aspects.table(self.method, self.params, self.history, user, item)

    def useful_reviews(self, items: Any, k: int = 3) -> pd.DataFrame:
        """The `k` reviews of each item that get most attention. It needs narre."""
        return reviews.most_useful(self.method, self.params, self.history, items, k)

    def predict_interval(
        self, users: Any, items: Any, level: float = 0.9
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each pair, the bounds that hold a share `level` of the ratings that may be given."""
        if not isinstance(self.scorer, RatingScorer) or self.scorer.deviations is None:
            raise InputError(f"{self.method.name} gives no intervals. Use bayesian_mf.")
        level = checked("level", level, float, above=0, below=1)
        users, items = as_text(users), as_text(items)
        deviations = self.scorer.deviations(*self._pairs(users, items))
        middle, margin = (
            self.predict(users, items),
            deviations * float(special.ndtri(0.5 + level / 2)),
        )
        return self.scorer.clip(middle - margin), self.scorer.clip(middle + margin)

    def attention(self, users: Any, items: Any) -> pd.DataFrame:
        """For each pair, how far `accm` leans on the user's and on the item's features, 0 to 1."""
        model, ids = self._with_listed("user", "item"), (as_text(users), as_text(items))
        return newcomers.attention(model.method, model.params, ids, model._pairs(*ids))

    def tastes(
        self, user: Any = None, k: int = 5, *, history: Any = None, at_most: int = 4
    ) -> pd.DataFrame:
        """The separate tastes of one user, or of a bare `history`. It needs a `sieve`.

        Returns:
            For each `taste`, with its `share` of the history, the `k` items most typical of it
            (`seen` is true), and the `k` that it alone would recommend, each by `rank`.
        """
        who = Audience.of(self.history, user, history)
        return tastes.table(self.method, self.params, self.history, who, self.recommend, k, at_most)

    def _knowing(self, history: Interactions) -> "Model":
        params = content.covering(self.method, self.params, history)
        return dataclasses.replace(self, params=params, history=history)

    def _with_listed(self, *sides: str) -> "Model":
        """With the ids that have features and no row, if the method reads them."""
        if sides not in self._wider:
            history = newcomers.with_listed(self.method, self.history, sides)
            # A model that referred to itself would outlive its last use.
            self._wider[sides] = None if history is self.history else self._knowing(history)
        return self._wider[sides] or self

    @functools.cached_property
    def _wider(self) -> dict[tuple[str, ...], "Model | None"]:
        return {}

    def _pairs(self, users: Any, items: Any) -> tuple[np.ndarray, ...]:
        return asking.pairs(self.history, users, items, strict=not self.method.predicts_ratings)

    def _top_k(self, request: Request, k: int) -> Lists:
        # Lengths are rounded up so that a new k seldom needs a new program.
        length = min(10 * power_of_two(k / 10), self.history.shape[1])
        lists = self.ranker.top_k(request, length)
        # With no positive there is nothing to personalise from, and many scores would be all zero.
        blank = np.flatnonzero(np.diff(request.history.indptr) == 0)
        blank = blank[~newcomers.has_features(self.method, self.params, request.users[blank])]
        if len(blank) and not self.method.predicts_ratings:
            seen = None if request.excluded is None else request.excluded[blank]
            others = request._replace(
                users=request.users[blank], history=request.history[blank], excluded=seen
            )
            lists.scores[blank], lists.items[blank] = self._popularity.top_k(others, length)
        return Lists(lists.scores[:, :k], lists.items[:, :k])

    @property
    def _inputs(self) -> sparse.csr_array:
        return self.method.inputs(self.history)

    def _told(self, audience: Audience) -> sparse.csr_array:
        """An item that comes with no rating counts as rated at the top of the scale."""
        scorer = self.scorer
        return audience.rows(
            self._inputs, scorer.baseline.high if isinstance(scorer, RatingScorer) else 1
        )

    @functools.cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.method, self.params, self.history, self.scorer)

    @functools.cached_property
    def _popularity(self) -> Scorer:
        return Popular().scorer(count_users(self.history))

    def _table(self, names: pa.Array, lists: Lists) -> pa.Table:
        row, place = np.nonzero(lists.used)
        named = asking.named(self.history, lists.items[row, place])
        columns = {"user": names.take(row), "item": named["item"], "rank": place + 1}
        return pa.table(columns | {"score": lists.scores[row, place]} | named)


def restore(folder: PathLike, method: type[Method] | None = None) -> Model:
    """Opens a folder written by `Model.save`. A method that is not registered needs its class."""
    return Model(*storage.read(folder, method))
