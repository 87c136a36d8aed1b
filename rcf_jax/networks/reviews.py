"""NARRE's network: a convolution reads each review, and attention pools those of a profile."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from rcf_jax.data.words import PADDING
from rcf_jax.kernels.fold_in import own_rows
from rcf_jax.kernels.products import take
from rcf_jax.kernels.profiles import EMPTY, Reviews

WINDOW = 3
_NEVER = -1e9
_ATTENTION_WIDTH = 16
_STARS_SHRINKAGE = 8.0  # a mean of few ratings says little, and is pulled to zero as by so many
_STARS_GAIN = 5.0  # so that the few weights of the stars settle before the text is memorised
_SMALL = nn.initializers.normal(0.01)


def strongest_responses(responses: jax.Array, words: jax.Array) -> jax.Array:
    """[texts, filters] A convolution, a ReLU and the maximum over the positions.

    Only the winning window of each filter has a gradient. So the winners are found outside the
    differentiation, and no array of texts × positions × filters is ever written.

    Args:
        responses: [WINDOW, words, filters] What a word adds at each place of a window.
        words: [texts, length] Padding adds nothing, and no window starts on it.
    """
    responses = responses.at[:, PADDING].set(0).at[0, PADDING].set(_NEVER)
    (texts, length), filters = words.shape, responses.shape[-1]
    words = jnp.pad(words, ((0, 0), (0, WINDOW)), constant_values=PADDING)
    columns, tables = words.T, list(lax.stop_gradient(responses))
    low_bits = (1 << (length - 1).bit_length()) - 1

    def challenge(position: jax.Array, best: jax.Array) -> jax.Array:
        # Positive floats are ordered as their bits are. With the position in the lowest ones, a
        # plain maximum finds it, which on a CPU is many times as fast as an argmax.
        sums = sum(take(table, columns[position + at]) for at, table in enumerate(tables))
        return jnp.maximum(best, lax.bitcast_convert_type(sums, jnp.int32) & ~low_bits | position)

    start = lax.fori_loop(0, length, challenge, jnp.zeros((texts, filters), jnp.int32)) & low_bits
    winners = (take(words, (jnp.arange(texts)[:, None], start + at)) for at in range(WINDOW))
    terms = (take(responses[at], (word, jnp.arange(filters))) for at, word in enumerate(winners))
    return nn.relu(sum(terms))


def attention(logits: jax.Array, profiles: jax.Array) -> jax.Array:
    """[profiles, size] A softmax over each profile's reviews. Every empty place gets 0."""
    return nn.softmax(take(logits, jnp.maximum(profiles, 0)), where=profiles != EMPTY)


class Reader(nn.Module):
    """From [words, d] word vectors and [texts, length] word numbers to [texts, filters]."""

    filters: int

    @nn.compact
    def __call__(self, vectors: jax.Array, words: jax.Array) -> jax.Array:
        shape = WINDOW, vectors.shape[1], self.filters
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.filters,))
        # The kernel meets each word of the vocabulary once, not each of its occurrences.
        return strongest_responses(vectors @ kernel + bias / WINDOW, words)


class Pooled(NamedTuple):
    """What one side makes of its profiles.

    Attributes:
        profiles: [profiles, 1 + dim] What each adds to its owner's bias and vector.
        logits: [reviews] The attention's.
        said: [reviews, 1 + dim] The part of each that comes from its text.
    """

    profiles: jax.Array
    logits: jax.Array
    said: jax.Array


class Side(nn.Module):
    """Pools the reviews of users, whose partners are items, or of items, whose are the authors."""

    partners: int
    dim: int

    def setup(self) -> None:
        self.partner = self.param("partner", _SMALL, (self.partners, _ATTENTION_WIDTH))
        self.hidden, self.logit = nn.Dense(_ATTENTION_WIDTH), nn.Dense(1, use_bias=False)
        self.text = nn.Dense(1 + self.dim, use_bias=False, kernel_init=_SMALL)
        self.stars = nn.Dense(1 + self.dim, use_bias=False, kernel_init=_SMALL)

    def logits(self, features: jax.Array, partner: jax.Array) -> jax.Array:
        """How much each review counts. One by a partner who came later counts by its text."""
        return self.logit(nn.relu(self.hidden(features) + own_rows(self.partner, partner)))[:, 0]

    def __call__(
        self, features: jax.Array, stars: jax.Array, partner: jax.Array, profiles: jax.Array
    ) -> Pooled:
        logits, said = self.logits(features, partner), self.text(features)
        weights, count = attention(logits, profiles), (profiles != EMPTY).sum(1, keepdims=True)
        text, stars = (
            jnp.einsum("pr,prd->pd", weights, take(values, jnp.maximum(profiles, 0)))
            for values in (said, stars)
        )
        pooled = text + self.stars(stars * _STARS_GAIN * count / (count + _STARS_SHRINKAGE))
        return Pooled(pooled, logits, said)


class ReviewAttention(nn.Module):
    """Both sides, for a users × items `shape`. They share a reader, so a review is read once."""

    shape: tuple[int, int]
    filters: int
    dim: int

    def setup(self) -> None:
        self.reader = Reader(self.filters)
        self.users, self.items = Side(self.shape[1], self.dim), Side(self.shape[0], self.dim)

    def __call__(
        self,
        vectors: jax.Array,
        reviews: Reviews,
        of_users: jax.Array,
        of_items: jax.Array,
        dropout: jax.Array | float = 1.0,
    ) -> tuple[Pooled, Pooled]:
        """`dropout` is a factor on the reviews' features."""
        features = self.reader(vectors, reviews.words) * dropout
        return (
            self.users(features, reviews.stars, reviews.item, of_users),
            self.items(features, reviews.stars, reviews.user, of_items),
        )

    def usefulness(self, vectors: jax.Array, words: jax.Array, author: jax.Array) -> jax.Array:
        """The logit of each review among those of its item."""
        return self.items.logits(self.reader(vectors, words), author)
