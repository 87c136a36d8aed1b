"""Sieve's autoencoder, whose one table of items both reads a history and scores the catalogue."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from rcf_jax.kernels import products
from rcf_jax.kernels.rows import Rows
from rcf_jax.networks.layers import GLOROT, unit_length

_USUAL_LOG_LENGTH = 4.0
_GENTLE = nn.initializers.variance_scaling(0.09, "fan_avg", "uniform")


class Tastes(nn.Module):
    """A history's code is the sum of its items' vectors, bent by one residual layer.

    Attributes:
        hidden: That layer's width. It lets what one taste predicts depend on the others.
        roundness: From 0, where a logit is a dot product, to 1, where it is a scaled cosine. Items
            with few rows cannot pin down a length of their own.
    """

    items: int
    latent: int
    hidden: int
    roundness: float

    def setup(self) -> None:
        self.table = self.param("table", GLOROT, (self.items, self.latent))
        self.bias = self.param("bias", nn.initializers.zeros, (self.items,))
        self.by_length = nn.Dense(self.latent, kernel_init=nn.initializers.zeros)
        if self.hidden:
            self.widen = nn.Dense(self.hidden, kernel_init=GLOROT)
            self.narrow = nn.Dense(self.latent, kernel_init=_GENTLE)

    def __call__(self, rows: Rows, noise: jax.Array | float = 0.0) -> jax.Array:
        """The codes. `noise` is in units of each code's own root mean square."""
        length = jnp.log1p(products.row_sums(rows, rows.value**2))[:, None] - _USUAL_LOG_LENGTH
        code = products.product(unit_length(rows), self.table) + self.by_length(length)
        if self.hidden:
            code += self.narrow(nn.gelu(self.widen(code)))
        code += noise * _norms(code) / self.latent**0.5
        # A cosine needs a factor of about log(items) to single out a few of them.
        return code * (jnp.log(self.items + 1.0) / _norms(code)) ** self.roundness

    def outputs(self, items: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
        """The vectors and biases that turn a code into the logits of `items`, by default all."""
        table, bias = self.table, self.bias
        if items is not None:
            table, bias = products.take(table, items), products.take(bias, items)
        return table / _norms(table) ** self.roundness, bias


def _norms(vectors: jax.Array) -> jax.Array:
    return jnp.sqrt((vectors**2).sum(axis=-1, keepdims=True) + 1e-9)
