"""Vectors from the features of users and items, and ACCM's choice between those and an id's own."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.kernels.products import take
from rcf_jax.networks.layers import GLOROT

_ATTENTION_WIDTH = 16
_MAX_DENSE_LEVELS = 256


class FieldSum(nn.Module):
    """The sum of a vector for each field's level: an affine layer on the fields' one-hot codes.

    Attributes:
        levels: How many each field has, besides 0 for a value that is not known.
        deviation: That of the first sums.
    """

    levels: tuple[int, ...]
    width: int
    deviation: float = 0.0

    @nn.compact
    def __call__(self, codes: jax.Array) -> jax.Array:
        sizes = np.add(self.levels, 1)
        start = nn.initializers.normal(self.deviation / np.sqrt(len(sizes)))
        table = self.param("table", start, (sizes.sum(), self.width))
        if sizes.sum() > _MAX_DENSE_LEVELS:
            return take(table, codes + (sizes.cumsum() - sizes)).sum(axis=-2)
        # With few levels, a product is much faster than the gradient of a gather.
        field = np.repeat(np.arange(len(sizes)), sizes)
        return (codes[..., field] == np.concatenate([np.arange(x) for x in sizes])) @ table


class Vectors(NamedTuple):
    """One side of a pair.

    Attributes:
        bias: The id's own plus that of its features.
        own, content, mixed: From the id, from the features, and by attention from both.
        leaning: g(c) − g(e), the logit of the content's share of the mixed vector.
    """

    bias: jax.Array
    own: jax.Array
    content: jax.Array
    mixed: jax.Array
    leaning: jax.Array


class Attentive(nn.Module):
    """Mixes an id's vector e and its content vector c by the softmax of g(e) and g(c).

    One g(v) = h·ReLU(M v + m) serves both sides. A side with no `levels` has one c for all ids.
    """

    user_levels: tuple[int, ...]
    item_levels: tuple[int, ...]
    dim: int

    def setup(self) -> None:
        self.user_content = _Content(self.user_levels, self.dim)
        self.item_content = _Content(self.item_levels, self.dim)
        self.attention = nn.Sequential(
            [nn.Dense(_ATTENTION_WIDTH, kernel_init=GLOROT), nn.relu, nn.Dense(1, use_bias=False)]
        )

    def __call__(self, side: str, rows: jax.Array, codes: jax.Array) -> Vectors:
        """`rows` are the ids' own, each a bias and then e."""
        described = getattr(self, f"{side}_content")(codes)
        own, content = rows[..., 1:], described[..., 1:]
        leaning = self.attention(content) - self.attention(own)
        mixed = own + nn.sigmoid(leaning) * (content - own)
        return Vectors(rows[..., 0] + described[..., 0], own, content, mixed, leaning[..., 0])

    def both(self) -> None:
        """Touches every parameter, for `init`."""
        for side, levels in (("user", self.user_levels), ("item", self.item_levels)):
            self(side, jnp.zeros((1, 1 + self.dim)), jnp.zeros((1, len(levels)), int))


class _Content(nn.Module):
    """From the fields' codes through one ReLU layer to a bias and a vector."""

    levels: tuple[int, ...]
    dim: int

    @nn.compact
    def __call__(self, codes: jax.Array) -> jax.Array:
        x = jnp.zeros((*codes.shape[:-1], self.dim))
        if self.levels:
            x = nn.relu(FieldSum(self.levels, self.dim, 0.5, name="fields")(codes))
        return nn.Dense(1 + self.dim, kernel_init=nn.initializers.normal(0.02))(x)
