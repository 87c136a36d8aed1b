"""Autoencoders over a user's whole row. They differ in how a row becomes a code."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from rcf_jax.kernels.fold_in import own_rows
from rcf_jax.kernels.products import take
from rcf_jax.kernels.rows import Rows
from rcf_jax.networks.layers import GLOROT, SparseDense, drop_out, unit_length


class Encoder(nn.Module):
    """Rows through tanh layers to a linear output."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, rows: Rows | jax.Array, further: jax.Array | None = None) -> jax.Array:
        """`further` is what other inputs add to the first layer."""
        x = SparseDense(self.widths[0], name="input")(rows)
        x = x if further is None else x + further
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
        self.encoder: Callable[..., jax.Array] = Encoder((*self.hidden, self.latent))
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

    def posterior(self, inputs: Rows) -> jax.Array:
        """The code's means, and then its log-variances."""
        return self.encoder(inputs)

    def code(self, inputs: Rows) -> jax.Array:
        return self.posterior(inputs)[:, : self.latent]

    def sample(self, inputs: Rows, rows: Rows, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, log_variance = jnp.split(self.posterior(inputs), 2, axis=1)
        code = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        return code, self.divergence(code, mean, log_variance, rows)

    def divergence(
        self, code: jax.Array, mean: jax.Array, log_variance: jax.Array, rows: Rows
    ) -> jax.Array:
        return (jnp.exp(log_variance) + mean**2 - 1 - log_variance).sum(axis=1) / 2


class Featured(Variational):
    """The encoder is told the user's features too.

    Two arrays are given with the parameters: `levels`, a vector for each level of each field, and
    `user_levels`, [users, fields], which points into those. The first vector stands for no value.

    Attributes:
        cold_share: The share of a training pass's users who show only their features. As many
            show only their history, as a stranger does.
    """

    cold_share: float = 0.0

    def posterior(self, inputs: Rows) -> jax.Array:
        if not self.has_variable("params", "levels"):
            return self.encoder(inputs)
        at = own_rows(self.get_variable("params", "user_levels"), inputs.user)
        return self.encoder(inputs, take(self.get_variable("params", "levels"), at).mean(axis=1))

    def sample(self, inputs: Rows, rows: Rows, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        hiding_key, key = jax.random.split(key)
        draws = jax.random.uniform(hiding_key, inputs.user.shape)
        shown = inputs.replace(
            value=inputs.value * take(draws >= self.cold_share, inputs.row),
            user=jnp.where(draws < 1 - self.cold_share, inputs.user, -1),
        )
        return super().sample(shown, rows, key)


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
