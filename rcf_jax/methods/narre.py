"""NARRE (Chen et al., WWW 2018): ratings from attention over the user's and the item's reviews."""

import functools
import hashlib
import pathlib
import textwrap
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np
import pyarrow as pa

from rcf_jax.data import words
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.packing import packed, unpacked
from rcf_jax.data.text import named_errors
from rcf_jax.data.word_vectors import read_word_vectors
from rcf_jax.errors import InputError
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.profiles import EMPTY, ProfileBatches, Ranking, Rated, Reviews
from rcf_jax.kernels.rows import block_rows, padded, power_of_two
from rcf_jax.methods.factors import FactorMethod
from rcf_jax.methods.method import Remark, register
from rcf_jax.methods.rating import Baseline
from rcf_jax.networks.layers import apply
from rcf_jax.networks.reviews import ReviewAttention
from rcf_jax.objectives.losses import Params
from rcf_jax.objectives.reviews import ReviewError
from rcf_jax.settings import setting
from rcf_jax.training.descent import descent
from rcf_jax.training.phases import Phase
from rcf_jax.training.updates import CosineAdam, Update

_SHRINKAGES = (1, 2, 3, 4, 6, 9, 13, 20, 30)
_WORD_DEVIATION, _ID_DEVIATION = 0.1, 0.015
_QUOTED_CHARACTERS = 200

# An explanation asks for one item at a time, and there may be thousands.
_RANKINGS = weakref.WeakKeyDictionary[Interactions, dict[int, tuple[Params, Ranking]]]()

_apply = outer_jit(apply, static_argnames=("network", "method"))
_init = jax.jit(ReviewAttention.init, static_argnums=0)


def unexplained(data: Interactions, shrinkage: float) -> np.ndarray:
    """Each rating less the bias estimate from the other ratings, in standard deviations.

    Biases that had seen the rating would give it away: it is what their profile lacks.
    """
    fitted, rows = Baseline.fit(data, shrinkage, sweeps=10), data.take(data.is_positive)
    errors = rows.rating - fitted.mean - fitted.user_bias[rows.user] - fitted.item_bias[rows.item]
    weight = data.weighted.data
    for owner in (rows.user, rows.item):
        errors /= 1 - weight / (np.bincount(owner, weight)[owner] + shrinkage)
    return errors / fitted.unit


def _bias_shrinkage(_: "NARRE", data: Interactions) -> float:
    weight = data.weighted.data
    return min(_SHRINKAGES, key=lambda each: weight @ unexplained(data, each) ** 2)


def _batch_size(_: "NARRE", data: Interactions) -> int:
    """A step may have to read every review, so an epoch has few."""
    return int(np.clip(power_of_two(data.positives.nnz / 16), 64, 8192))


@register("narre")
class NARRE(FactorMethod):
    """The bias estimate + x₀ + y₀ + (p + x)·(q + y), where attention pools reviews into x and y.

    Attributes:
        dim: The length of p, q, x and y.
        filters: Those of the convolution, which spans three words.
        word_vectors: A text file of word2vec, GloVe or fastText that the word vectors start from.
        word_dim: Their length without such a file.
        vocabulary: How many of the commonest words get a vector of their own.
        review_words: How many words of a review are read. With 0 the text plays no part.
        profile_size: How many reviews of a user or an item are pooled.
        bias_shrinkage: As `bias` has it. By default, what best predicts each rating from the rest.
        penalty, shrinkage: On p and q, as in `mf`.
        text_penalty: On what a review's text adds to a profile.
        dropout: The share of a review's features that a step drops.
        learning_rate: Adam's first rate, for the network and the words.
        id_rate: Adagrad's first rate, for p and q.
    """

    parts: ClassVar[dict[str, dict[str, Any]]] = {"text": {"review_words": 0}}

    dim: int = setting(16, at_least=1, search=[8, 16, 32])
    filters: int = setting(32, at_least=1, search=[16, 32, 64])
    word_vectors: str | None = None
    word_dim: int = setting(32, at_least=1)
    vocabulary: int = setting(10_000, at_least=1)
    review_words: int = setting(128, at_least=0, below=4097)
    profile_size: int = setting(16, at_least=1, search=[8, 16, 32])
    bias_shrinkage: float = setting(_bias_shrinkage, above=0)
    penalty: float = setting(0.03, at_least=0, search=(0.005, 0.2))
    shrinkage: float = setting(12.0, at_least=0, step=4, search=(1, 200))
    text_penalty: float = setting(0.02, at_least=0, step=5, search=(0.003, 1))
    dropout: float = setting(0.3, at_least=0, below=1, search=(0, 0.7))
    learning_rate: float = setting(0.003, above=0, search=(0.001, 0.02))
    id_rate: float = setting(0.05, above=0, search=(0.01, 0.3))
    batch_size: int = setting(_batch_size, at_least=1)
    epochs: int = setting(20, at_least=1, search=(5, 40))

    def __post_init__(self) -> None:
        if isinstance(self.word_vectors, pathlib.PurePath):  # settings are saved as JSON
            object.__setattr__(self, "word_vectors", str(self.word_vectors))
        super().__post_init__()

    @property
    def idle_settings(self) -> dict[str, str]:
        return {} if self.word_vectors is None else {"word_dim": "once word_vectors is given"}

    @property
    def saved_side(self) -> tuple[str, ...]:
        return ("reviews",)

    @property
    def file_digests(self) -> tuple[str, ...]:
        if self.word_vectors is None:
            return ()
        with named_errors(self._path), self._path.open("rb") as file:
            return (hashlib.file_digest(file, "sha256").hexdigest()[:16],)

    def suited_to(self, data: Interactions) -> Self:
        suited = super().suited_to(data)
        if data.reviews is None or not data.is_positive[data.reviews["row"]].any():
            raise InputError(
                f"{self.name} needs reviews, and {data.name} has none to learn from. Name their "
                "column with columns=review=NAME, or use mf."
            )
        return suited

    def baseline(self, data: Interactions) -> Baseline:
        return Baseline.fit(data, self.bias_shrinkage, sweeps=10)

    def init(self, data: Interactions, key: jax.Array) -> Params:
        rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        tables = {"words": self._first_vectors(self._read(data)[1], rng)}
        for name, size in (("item_ids", data.shape[1]), ("user_ids", data.shape[0])):
            tables[name] = _ID_DEVIATION * rng.standard_normal((size, self.dim), np.float32)
        one = np.zeros((1, 1), np.int32)
        example = tables["words"], Reviews(one, one[0], one[0], _stars(np.zeros(1))), one, one
        network = _init(self._network(tables), key, *example)["params"]
        return jax.device_put(tables) | {"network": network}

    def phase(self, data: Interactions) -> Phase:
        network = ReviewAttention(data.shape, self.filters, self.dim)
        prepared = functools.cache(lambda: self._prepared(data))

        def present(params: Params, _: Interactions) -> Params:
            """The tables of a `FactorMethod`: [bias, p + x, 1] and [1, q + y, bias]."""
            batches, vocabulary, baseline = prepared()
            inputs = params["words"], batches.reviews, batches.of_users, batches.of_items
            x, y = (
                np.asarray(side.profiles) for side in _apply(network, params["network"], *inputs)
            )
            user_bias = x[:, 0] + baseline.user_bias / baseline.unit
            item_bias = y[:, 0] + baseline.item_bias / baseline.unit
            users = [user_bias, x[:, 1:] + np.asarray(params["user_ids"]), np.ones_like(user_bias)]
            items = [np.ones_like(item_bias), y[:, 1:] + np.asarray(params["item_ids"]), item_bias]
            tables = {"users": np.column_stack(users), "items": np.column_stack(items)}
            return params | tables | {"vocabulary": vocabulary}

        update = Update(
            ReviewError(network, self.penalty, self.shrinkage, self.text_penalty, self.dropout),
            CosineAdam(self.learning_rate),
            row_rate=self.id_rate,
            row_tables=(("user_ids", "user"), ("item_ids", "item")),
        )
        return descent(
            "train", update, batches=lambda _: prepared()[0], epochs=self.epochs, present=present
        )

    def trained_part(self, params: Params) -> Params:
        return {name: params[name] for name in ("users", "items", "baseline")}

    def ranking(self, params: Params, history: Interactions) -> Ranking:
        """The attention on every review of `history`, trained on or not. It is computed once."""
        if history.reviews is None:
            raise InputError(f"{history.name} has no reviews. Load it with their column.")
        known = _RANKINGS.setdefault(history, {})
        if id(params) not in known:
            rows = history.reviews["row"].to_numpy()
            logits = self._logits(params, history.reviews["text"], history.user[rows])
            # The entry holds on to the parameters, so that no others can get their id.
            known[id(params)] = params, Ranking.of(logits, history.item[rows], history.shape[1])
        return known[id(params)][1]

    def remarks(
        self, params: Params, history: Interactions, user: int, item: int
    ) -> Sequence[Remark]:
        """Quotes the most useful review that someone else wrote."""
        if history.reviews is None:
            return ()
        ranking = self.ranking(params, history)
        for number in ranking.top(item, 2):
            if (author := history.user[history.reviews["row"][number].as_py()]) != user:
                quoted = _shortened(history.reviews["text"][number].as_py())
                name, share = history.user_ids.ids[author].as_py(), ranking.shares[number].item()
                return [Remark("review", name, share, f'Its most useful review says: "{quoted}"')]
        return ()

    @property
    def _path(self) -> pathlib.Path:
        return pathlib.Path(str(self.word_vectors)).expanduser()

    def _network(self, params: Params) -> ReviewAttention:
        shape = len(params["user_ids"]), len(params["item_ids"])
        return ReviewAttention(shape, self.filters, self.dim)

    def _logits(self, params: Params, texts: pa.ChunkedArray, authors: np.ndarray) -> np.ndarray:
        vocabulary, height = unpacked(params["vocabulary"]), block_rows(len(texts), 4096)
        weights = self._network(params), params["network"], params["words"]
        logits = np.empty(len(texts), np.float32)
        for start in range(0, len(texts), height):
            span = slice(start, start + height)
            numbers = words.numbered(words.tokens(texts[span]), vocabulary, self.review_words)
            block = padded(numbers, height), padded(authors[span], height)
            logits[span] = np.asarray(_apply(*weights, *block, method="usefulness"))[: len(numbers)]
        return logits

    def _read(self, data: Interactions) -> tuple[np.ndarray, list[str], np.ndarray]:
        """Which entries of `data.ratings` have a review, the vocabulary, and their words."""
        reviews = data.take(data.is_positive).reviews
        assert reviews is not None
        texts = words.tokens(reviews["text"])
        # A word that occurs once could only serve to recognise its review.
        vocabulary = words.commonest(texts, self.vocabulary, at_least=2)
        length = min(self.review_words, np.diff(texts.offsets).max())
        return reviews["row"].to_numpy(), vocabulary, words.numbered(texts, vocabulary, length)

    def _first_vectors(self, vocabulary: list[str], rng: np.random.Generator) -> np.ndarray:
        given = np.full((len(vocabulary), self.word_dim), np.nan, np.float32)
        if self.word_vectors is not None:
            given = read_word_vectors(self._path, vocabulary)
            given /= np.sqrt(np.nanmean(given**2)) or 1  # so that the rates suit any file
        given = np.pad(given, ((words.FIRST_WORD, 0), (0, 0)), constant_values=np.nan)
        drawn = rng.standard_normal(given.shape, np.float32)
        return _WORD_DEVIATION * np.where(np.isnan(given), drawn, given)

    def _prepared(self, data: Interactions) -> tuple[ProfileBatches, np.ndarray, Baseline]:
        rows, baseline = data.take(data.is_positive), self.baseline(data)
        reviewed, vocabulary, texts = self._read(data)
        stars = _stars((baseline.ratings[reviewed] - baseline.mean) / baseline.unit)
        reviews = Reviews(texts, rows.user[reviewed], rows.item[reviewed], stars)
        own = np.full(len(rows), EMPTY, np.int32)
        own[reviewed] = np.arange(len(reviewed))
        targets = unexplained(data, self.bias_shrinkage)
        counts = (np.bincount(owner)[owner] for owner in (rows.user, rows.item))
        rated = Rated(rows.user, rows.item, targets, data.weighted.data, own, *counts)
        batches = ProfileBatches.of(rated, reviews, data.shape, self.profile_size, self.batch_size)
        return batches, packed(vocabulary), baseline


def _stars(standardised: np.ndarray) -> np.ndarray:
    """[ratings, 2] Each rating, and how extreme it is beyond what a straight line would say."""
    centred = np.column_stack([standardised, np.abs(standardised)]).astype(float)
    centred -= centred.mean(axis=0)
    rating, extreme = centred.T
    extreme -= rating * (rating @ extreme) / max(rating @ rating, 1e-9)
    return (centred / np.maximum(centred.std(axis=0), 0.1)).astype(np.float32)


def _shortened(text: str) -> str:
    short = textwrap.shorten(text, _QUOTED_CHARACTERS, placeholder="…")
    return short if short != "…" else text[: _QUOTED_CHARACTERS - 1] + short  # it has no spaces
