"""A fitted model, which speaks in the user's own ids."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse, special

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.vocabulary import UNKNOWN, as_text
from rcf_jax.errors import InputError, some_of
from rcf_jax.files import PathLike
from rcf_jax.kernels.rows import own_rows, power_of_two
from rcf_jax.kernels.scoring import Request, Scorer
from rcf_jax.kernels.selection import Lists
from rcf_jax.methods.method import Method
from rcf_jax.methods.popular import Popular, count_users
from rcf_jax.methods.rating import RatingScorer
from rcf_jax.methods.sieve import Sieve
from rcf_jax.objectives.losses import Params
from rcf_jax.serving import aspects, newcomers, reviews, storage, tastes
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
        self = self if users is None else self._with_listed("user")
        k = min(checked("k", k, int, at_least=1), self.history.shape[1])
        names, numbers, recent = self._audience(
            users, history, checked("fallback", fallback, Fallback)
        )
        allowed, approximate = (
            self._allowed(allow, block),
            checked("approximate", approximate, bool),
        )

        explain = checked("explain", explain, bool)

        def part(span: slice) -> pa.Table:
            extra = None if recent is None else recent[span]
            seen = told = _rows_of(self.history.seen, numbers[span], extra)
            if self._inputs is not self.history.seen:
                told = _rows_of(self._inputs, numbers[span], extra, self._liking)
            excluded = None if include_seen else seen
            request = Request(numbers[span], told, excluded, None, allowed, approximate)
            table = self._table(names[span], lists := self._top_k(request, k))
            return self._explainer.with_reasons(table, request, lists) if explain else table

        size = max(_PLACES_PER_PART // k, 1)
        return (part(slice(start, start + size)) for start in range(0, len(numbers) or 1, size))

    def predict(self, users: Any, items: Any) -> np.ndarray:
        """The score or rating of each pair. A single id on one side goes with all the others.

        An unknown id is an error, but a model that predicts ratings gives it the bias estimate.
        A model that reads features serves any id that they list.
        """
        self = self._with_listed("user", "item")
        user, item = self._pairs(users, items)
        keys, asked = np.unique(user.astype(np.int64) << 32 | item, return_inverse=True)
        distinct, row = np.unique(keys >> 32, return_inverse=True)
        width = max(self.history.shape[1], item.max(initial=0) + 1)
        pairs = _matrix(row, keys & 0xFFFFFFFF, (len(distinct), width))
        request = Request(distinct, own_rows(self._inputs, distinct))
        return self.scorer.score_pairs(request, pairs)[asked]

    def explain(
        self, user: Any = None, item: Any = None, k: int = 3, history: Any = None
    ) -> Explanation:
        """The `k` items of a history that raised the score of `item` most, as data and as text.

        As in `recommend`, a `history` is someone new, or recent items to add to those of `user`.
        """
        self = self._with_listed("user")
        names, numbers, recent = self._audience(user, history, "popular")
        told = _rows_of(self._inputs, numbers, recent, self._liking)
        return self._explainer.explain(names, Request(numbers, told), item, k)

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
        if not isinstance(self.method, Sieve):
            raise InputError(f"{self.method.name} does not tell tastes apart. Use sieve.")
        k, at_most = (checked(*x, int, at_least=1) for x in (("k", k), ("at_most", at_most)))
        names, numbers, recent = self._audience(user, history, None)
        if len(names) != 1:
            raise InputError("tastes takes one person. Give a user, a history, or both.")
        told, ids = _rows_of(self._inputs, numbers, recent), self.history.item_ids
        if not told.nnz:
            raise InputError(f"User {names[0]} has no positive row, and so no taste to show.")
        vectors, trust = self.method.described(self.params, told, numbers)
        groups, tables = tastes.divided(vectors, trust, at_most), []
        seen = ids[_rows_of(self.history.seen, numbers, recent).indices]
        for number, group in enumerate(groups, 1):
            own = told.indices[group]
            new = ids.numbers(self.recommend(history=ids[own], k=k, block=seen)["item"])
            share = trust[group].sum() / trust[np.concatenate(groups)].sum()
            for is_seen, items in ((True, own[:k]), (False, new)):
                columns = {"rank": np.arange(len(items)) + 1, **self._named(items)}
                table = pa.table(columns).to_pandas()
                tables.append(table.assign(taste=number, share=share, seen=is_seen))
        return pd.concat(tables, ignore_index=True)[["taste", "share", "seen", *columns]]

    def _knowing(self, history: Interactions) -> "Model":
        params = newcomers.covering(self.method, self.params, history)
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
        """The numbers of each pair. All unknown ids have the number after the last."""
        sides = ("user", self.history.user_ids, users), ("item", self.history.item_ids, items)
        numbers = []
        for kind, vocabulary, ids in sides:
            found = vocabulary.numbers(ids := as_text(ids))
            if not self.method.predicts_ratings and (unknown := _unknown(ids, found)):
                raise InputError(
                    f"Unknown {kind} {some_of(unknown)}. Only ids in the data can be scored."
                )
            numbers.append(np.where(found == UNKNOWN, len(vocabulary), found))
        user, item = numbers
        if len(user) != len(item) and 1 not in (len(user), len(item)):
            raise InputError(f"There are {len(user):,} users and {len(item):,} items. Give pairs.")
        return np.broadcast_arrays(user, item)

    def _audience(
        self, users: Any, history: Any, fallback: Fallback
    ) -> tuple[pa.Array, np.ndarray, sparse.csr_array | None]:
        """Each person's id, number and recent items."""
        known = self.history.user_ids
        if users is None and history is None:
            return known.ids, np.arange(len(known)), None
        if users is None and isinstance(history, Mapping):
            users = list(history)
        names: list[Any] = [None] if users is None else list(dict.fromkeys(as_text(users)))
        numbers = np.array([UNKNOWN]) if users is None else known.numbers(names)
        recent = None if history is None else self._recent(names, history)
        blank = (numbers == UNKNOWN) & (True if recent is None else np.diff(recent.indptr) == 0)
        if blank.any() and fallback is None:
            who = some_of([name for name, unknown in zip(names, blank, strict=True) if unknown])
            cause = "The history has no known item" if users is None else f"Unknown user {who}"
            raise InputError(f"{cause}. Give a history of known items, or set fallback to popular.")
        return pa.array(names, pa.large_string()), numbers, recent

    def _recent(self, names: list[str], history: Any) -> sparse.csr_array:
        if isinstance(history, Mapping):
            by_name = dict(zip(as_text(list(history)), map(as_text, history.values()), strict=True))
            lists = [by_name.get(name, []) for name in names]
        else:
            lists = [as_text(history)] * len(names)
        item = self._item_numbers([item for items in lists for item in items], "history")
        row = np.repeat(np.arange(len(names)), [len(items) for items in lists])
        found = item != UNKNOWN
        return _matrix(row[found], item[found], (len(names), self.history.shape[1]))

    def _allowed(self, allow: Any, block: Any) -> np.ndarray | None:
        if allow is None and block is None:
            return None
        allowed = np.full(self.history.shape[1], allow is None)
        for name, ids, value in (("allow", allow, True), ("block", block, False)):
            if ids is not None:
                item = self._item_numbers(as_text(ids), f"{name} list")
                allowed[item[item != UNKNOWN]] = value
        return allowed

    def _item_numbers(self, ids: list[str], where: str) -> np.ndarray:
        numbers = self.history.item_ids.numbers(ids)
        if unknown := _unknown(ids, numbers):
            warnings.warn(
                f"Unknown items in the {where} are ignored: {some_of(unknown)}.", stacklevel=5
            )
        return numbers

    def _top_k(self, request: Request, k: int) -> Lists:
        # Lengths are rounded up so that a new k seldom needs a new program.
        length = min(10 * power_of_two(k / 10), self.history.shape[1])
        lists = self.ranker.top_k(request, length)
        # With no positive there is nothing to personalise from, and many scores would be all zero.
        blank = np.flatnonzero(np.diff(request.history.indptr) == 0)
        blank = blank[~newcomers.is_described(self.params, request.users[blank])]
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

    @functools.cached_property
    def _liking(self) -> float:
        """What the scorer is told of an item that comes with no rating."""
        return self.scorer.baseline.high if isinstance(self.scorer, RatingScorer) else 1

    @functools.cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.method, self.params, self.history, self.scorer)

    @functools.cached_property
    def _popularity(self) -> Scorer:
        return Popular().scorer(count_users(self.history))

    def _table(self, names: pa.Array, lists: Lists) -> pa.Table:
        row, place = np.nonzero(lists.used)
        named = self._named(lists.items[row, place])
        columns = {"user": names.take(row), "item": named["item"], "rank": place + 1}
        return pa.table(columns | {"score": lists.scores[row, place]} | named)

    def _named(self, items: np.ndarray) -> dict[str, pa.Array]:
        titles = {} if self.history.titles is None else {"title": self.history.titles.take(items)}
        return {"item": self.history.item_ids[items]} | titles


def restore(folder: PathLike, method: type[Method] | None = None) -> Model:
    """Opens a folder written by `Model.save`. A method that is not registered needs its class."""
    return Model(*storage.read(folder, method))


def _unknown(ids: list[str], numbers: np.ndarray) -> list[str]:
    return list(dict.fromkeys(ids[i] for i in np.flatnonzero(numbers == UNKNOWN)))


def _matrix(row: np.ndarray, item: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(row), np.float32), (row, item)), shape).sign()


def _rows_of(
    matrix: sparse.csr_array, users: np.ndarray, recent: sparse.csr_array | None, value: float = 1
) -> sparse.csr_array:
    """The users' rows, empty for strangers, with `value` for the recent items that they lack."""
    rows = own_rows(matrix, users)
    return rows if recent is None else rows + (recent > abs(rows.sign())) * np.float32(value)
