"""Autoencoders over a user's whole row."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from rcf_jax.kernels import products
from rcf_jax.kernels.rows import Rows

_GLOROT = nn.initializers.glorot_uniform()


def unit_length(rows: Rows) -> Rows:
    squares = products.row_sums(rows, rows.value**2)
    return rows.replace(value=rows.value * jax.lax.rsqrt(jnp.maximum(squares, 1e-12))[rows.row])


def drop_out(rows: Rows, rate: float, key: jax.Array) -> Rows:
    """Dropout on the non-zeros alone: the zeros would stay zero anyway."""
    kept = jax.random.uniform(key, rows.value.shape) >= rate
    return rows.replace(value=jnp.where(kept, rows.value / (1 - rate), 0))


class SparseDense(nn.Module):
    """An affine layer on sparse rows."""

    features: int

    @nn.compact
    def __call__(self, rows: Rows) -> jax.Array:
        kernel = self.param("kernel", _GLOROT, (rows.width, self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return products.product(rows, kernel) + bias


class Encoder(nn.Module):
    """Sparse rows through tanh layers to a linear output."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, rows: Rows) -> jax.Array:
        x = SparseDense(self.widths[0], name="input")(rows)
        for width in self.widths[1:]:
            x = nn.Dense(width, kernel_init=_GLOROT)(jnp.tanh(x))
        return x


class Decoder(nn.Module):
    """A code through tanh layers to one logit per item."""

    hidden: tuple[int, ...]
    items: int

    def setup(self) -> None:
        self.layers = [nn.Dense(width, kernel_init=_GLOROT) for width in self.hidden]
        self.output = nn.Dense(self.items, kernel_init=_GLOROT)

    def query(self, code: jax.Array) -> jax.Array:
        """The input of the last layer."""
        for layer in self.layers:
            code = jnp.tanh(layer(code))
        return code

    def __call__(self, code: jax.Array) -> jax.Array:
        return self.output(self.query(code))


class Autoencoder(nn.Module):
    """items → hidden → latent → hidden → items, with a Gaussian or a deterministic code."""

    items: int
    hidden: tuple[int, ...]
    latent: int
    variational: bool

    def setup(self) -> None:
        self.encoder = Encoder((*self.hidden, self.latent * (2 if self.variational else 1)))
        self.decoder = Decoder(self.hidden[::-1], self.items)

    def __call__(self, rows: Rows, dropout: float, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The logits of a training pass, and each code's KL divergence from N(0, I)."""
        dropout_key, code_key = jax.random.split(key)
        output = self.encoder(drop_out(unit_length(rows), dropout, dropout_key))
        if not self.variational:
            return self.decoder(jnp.tanh(output)), jnp.zeros(len(output))
        mean, log_variance = jnp.split(output, 2, axis=1)
        code = mean + jnp.exp(log_variance / 2) * jax.random.normal(code_key, mean.shape)
        divergence = (jnp.exp(log_variance) + mean**2 - 1 - log_variance).sum(axis=1) / 2
        return self.decoder(code), divergence

    def query(self, rows: Rows) -> jax.Array:
        """The vector that the decoder's last layer turns into scores, with no noise."""
        output = self.encoder(unit_length(rows))
        code = output[:, : self.latent] if self.variational else jnp.tanh(output)
        return self.decoder.query(code)
