"""Why an item has its score: the items of the history that raised it most."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rcf_jax.data.interactions import ZERO_RATING, Interactions
from rcf_jax.data.vocabulary import UNKNOWN, as_text
from rcf_jax.errors import InputError, printable
from rcf_jax.kernels import attribution
from rcf_jax.kernels.scoring import Request, Scorer
from rcf_jax.kernels.selection import Lists
from rcf_jax.methods.method import Method, Remark
from rcf_jax.objectives.losses import Params
from rcf_jax.serving.asking import known_numbers
from rcf_jax.settings import checked

CITED = 3  # items for each place of a list

_CELLS = 2**22  # contributions that are held at once


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One score, taken apart. `history["contribution"].sum() + rest` is the `score`.

    Attributes:
        text: A sentence that names the `items`, and then the `remarks`.
        items: Those of the history that raised the score most, strongest first: item,
            contribution, rating if the model predicts them, and title if there are any.
        history: The same for every item of the history, down to those that lowered the score.
        score: What `predict` gives.
        rest: The part of the score that is put down to no item.
        remarks: What else the method can say.
    """

    text: str
    items: pd.DataFrame
    history: pd.DataFrame
    score: float
    rest: float
    remarks: tuple[Remark, ...]

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Explanation({self.text!r})"


@dataclasses.dataclass(frozen=True, eq=False)
class Explainer:
    """Explains the scores of one model, whose parts it holds."""

    method: Method
    params: Params
    history: Interactions
    scorer: Scorer

    def explain(self, who: pa.Array, request: Request, item: Any, k: int) -> Explanation:
        """For the one person of `request`, whose id is in `who`, and an item's id."""
        k, names = checked("k", k, int, at_least=1), [] if item is None else as_text(item)
        if len(request.users) != 1 or len(names) != 1:
            raise InputError(
                "explain takes one person and one item. For lists, use recommend with explain=True."
            )
        if request.users[0] == UNKNOWN and not request.history.nnz:
            user = who[0].as_py()
            cause = "The history has no known item" if user is None else f"Unknown user {user!r}"
            raise InputError(f"{cause}. Give a user of the data, or a history of known items.")
        target = known_numbers("item", self.history.item_ids, names)[:, None]
        told, terms = request.history, self._attributor(request, target)[:, 0]
        order = np.argsort(-terms, kind="stable")
        cited = order[: min(k, np.count_nonzero(terms > 0))]
        columns = {"item": self.history.item_ids[told.indices], "contribution": terms}
        if self.method.predicts_ratings:
            columns["rating"] = _ratings(told.data)
        if self.history.titles is not None:
            columns["title"] = self.history.titles.take(told.indices)
        table = pa.table(columns)
        score = attribution.scores_at(self.scorer, request, target).item()
        remarks = self._remarks(request.users[0], target.item())
        return Explanation(
            self._text(target.item(), told.indices[cited], told.data[cited], terms, remarks),
            table.take(cited).to_pandas(),
            table.take(order).to_pandas(),
            score,
            score - float(terms.sum(dtype=float)),
            remarks,
        )

    def with_reasons(self, table: pa.Table, request: Request, lists: Lists) -> pa.Table:
        """`table`, which has a row for each used place of `lists`, with sentences and their ids."""
        texts: list[str] = []
        cited = np.full((np.count_nonzero(lists.used), CITED), UNKNOWN)
        told, lengths = request.history, lists.used.sum(axis=1)
        for row, terms in enumerate(self.contributions(request, lists.items)):
            own, strongest = slice(*told.indptr[row : row + 2]), strongest_of(terms, CITED)
            for place, item in enumerate(lists.items[row, : lengths[row]].tolist()):
                items, values = (
                    told.indices[own][strongest[place]],
                    told.data[own][strongest[place]],
                )
                cited[len(texts), : len(items)] = items
                remarks = self._remarks(request.users[row], item)
                texts.append(self._text(item, items, values, terms[:, place], remarks))
        table = table.append_column("because", pa.array(texts, pa.large_string()))
        for rank, items in enumerate(cited.T, 1):
            ids = self.history.item_ids.ids.take(pa.array(items, mask=items == UNKNOWN))
            table = table.append_column(f"cited_{rank}", ids)
        return table

    def contributions(self, request: Request, targets: np.ndarray) -> Iterator[np.ndarray]:
        """For each user in turn, what their [n] entries add to the scores of their [k] targets."""
        group = request.history.indptr[:-1].astype(np.int64) * targets.shape[1] // _CELLS
        starts = np.unique(group, return_index=True)[1]
        for span in itertools.starmap(slice, itertools.pairwise([*starts, len(group)])):
            some = Request(request.users[span], request.history[span])
            yield from np.split(self._attributor(some, targets[span]), some.history.indptr[1:-1])

    def _remarks(self, user: int, item: int) -> tuple[Remark, ...]:
        return tuple(self.method.remarks(self.params, self.history, int(user), item))

    def _text(
        self,
        item: int,
        cited: np.ndarray,
        values: np.ndarray,
        terms: np.ndarray,
        remarks: Sequence[Remark],
    ) -> str:
        names = [self._labels[each] for each in cited.tolist()]
        subject = f"score of {self._labels[item]}"
        if self.method.predicts_ratings:
            names = [f"{x} (rated {y:g})" for x, y in zip(names, _ratings(values), strict=True)]
            subject = f"predicted rating of {self._labels[item]}"
        if names:
            listed = " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
            sentence = f"The {subject} was raised most by {listed}."
        elif not self.method.is_personalised:
            sentence = f"The {subject} is the same for everyone: the history plays no part."
        elif not len(terms):
            sentence = f"The history is empty, so no item raised the {subject}."
        else:
            sentence = (
                f"Nothing in the history {'raised' if terms.any() else 'moved'} the {subject}."
            )
        return printable(" ".join([sentence, *(remark.text for remark in remarks)]))

    @functools.cached_property
    def _attributor(self) -> attribution.Attributor:
        return self.method.attributor(self.params, self.history)

    @functools.cached_property
    def _labels(self) -> list[str]:
        """What a sentence calls each item."""
        ids, titles = self.history.item_ids.tolist(), self.history.titles
        pairs = itertools.zip_longest(ids, [] if titles is None else titles.to_pylist())
        return [f"“{title}”" if title else f"item {name}" for name, title in pairs]


def strongest_of(terms: np.ndarray, count: int) -> list[np.ndarray]:
    """For each column, the rows of its `count` largest terms above 0. Of equals, the first."""
    left, columns = terms.T.copy(), np.arange(terms.shape[1])
    found = np.empty((len(left), min(count, len(terms))), int)
    for rank in range(found.shape[1]):
        found[:, rank] = left.argmax(axis=1)
        left[columns, found[:, rank]] = -np.inf
    return [rows[:raised] for rows, raised in zip(found, (terms > 0).sum(axis=0), strict=True)]


def _ratings(values: np.ndarray) -> np.ndarray:
    return np.where(values == ZERO_RATING, 0, values)
