"""Autoencoders over a user's whole row. They differ in how a row becomes a code."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rcf_jax.kernels.fold_in import own_rows
from rcf_jax.kernels.rows import Rows
from rcf_jax.networks.layers import GLOROT, SparseDense, drop_out, unit_length


class Encoder(nn.Module):
    """Rows through tanh layers to a linear output."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, rows: Rows | jax.Array) -> jax.Array:
        x = SparseDense(self.widths[0], name="input")(rows)
        for width in self.widths[1:]:
            x = nn.Dense(width, kernel_init=GLOROT)(jnp.tanh(x))
        return x


class Decoder(nn.Module):
    """A code through tanh layers to one logit per item."""

    hidden: tuple[int, ...]
    items: int

    def setup(self) -> None:
        self.layers = [nn.Dense(width, kernel_init=GLOROT) for width in self.hidden]
        self.output = nn.Dense(self.items, kernel_init=GLOROT)

    def query(self, code: jax.Array) -> jax.Array:
        """The input of the last layer."""
        for layer in self.layers:
            code = jnp.tanh(layer(code))
        return code

    def __call__(self, code: jax.Array) -> jax.Array:
        return self.output(self.query(code))


class Autoencoder(nn.Module):
    """items → hidden → latent → hidden → items, on rows of unit length, with a tanh code."""

    items: int
    hidden: tuple[int, ...]
    latent: int

    def setup(self) -> None:
        self.encoder: Callable[[Any], jax.Array] = Encoder((*self.hidden, self.latent))
        self.decoder = Decoder(self.hidden[::-1], self.items)

    def code(self, inputs: Rows) -> jax.Array:
        """The code that serves for scoring."""
        return jnp.tanh(self.encoder(inputs))

    def sample(self, inputs: Rows, rows: Rows, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The code of a training pass, and each one's divergence from the prior.

        Args:
            inputs: The rows, scaled and dropped out.
            rows: The rows as they are.
            key: For the code's noise.
        """
        return self.code(inputs), jnp.zeros(len(rows.user))

    def __call__(self, rows: Rows, dropout: float, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        dropout_key, key = jax.random.split(key)
        code, divergence = self.sample(drop_out(unit_length(rows), dropout, dropout_key), rows, key)
        return self.decoder(code), divergence

    def query(self, rows: Rows) -> jax.Array:
        """The vector that the decoder's last layer turns into scores, with no noise."""
        return self.decoder.query(self.code(unit_length(rows)))


class Variational(Autoencoder):
    """A Gaussian code, with the prior N(0, I)."""

    def setup(self) -> None:
        self.encoder = Encoder((*self.hidden, 2 * self.latent))
        self.decoder = Decoder(self.hidden[::-1], self.items)

    def code(self, inputs: Rows) -> jax.Array:
        return self.encoder(inputs)[:, : self.latent]

    def sample(self, inputs: Rows, rows: Rows, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, log_variance = jnp.split(self.encoder(inputs), 2, axis=1)
        code = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        return code, self.divergence(code, mean, log_variance, rows)

    def divergence(
        self, code: jax.Array, mean: jax.Array, log_variance: jax.Array, rows: Rows
    ) -> jax.Array:
        return (jnp.exp(log_variance) + mean**2 - 1 - log_variance).sum(axis=1) / 2


def log_normal(x: jax.Array, mean: jax.Array | float, log_variance: jax.Array | float) -> jax.Array:
    """The log-density of each coordinate, less a constant that cancels in a divergence."""
    return -(log_variance + (x - mean) ** 2 * jnp.exp(-log_variance)) / 2


class Collaborative(Autoencoder):
    """Each user adds a vector of their own, from the table `users`, before the tanh.

    The table is given with the parameters, since a training step holds only its batch's part.
    """

    def code(self, inputs: Rows) -> jax.Array:
        x = self.encoder(inputs)
        if self.has_variable("params", "users"):
            x += own_rows(self.get_variable("params", "users"), inputs.user)
        return jnp.tanh(x)
