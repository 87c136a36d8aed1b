"""Networks that turn a user's row and an item's row into a logit. Leading axes broadcast."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from rcf_jax.networks.layers import GLOROT


def _dot(users: jax.Array, items: jax.Array) -> jax.Array:
    return jnp.einsum("...d,...d->...", users, items)


class Dot(nn.Module):
    """p·q"""

    def __call__(self, users: jax.Array, items: jax.Array) -> jax.Array:
        return _dot(users, items)

    def query(self, users: jax.Array) -> jax.Array:
        return users


class WeightedDot(nn.Module):
    """GMF: h·(p ⊙ q) + b, with h of mean square 1 so that it cannot evade the rows' penalty."""

    @nn.compact
    def __call__(self, users: jax.Array, items: jax.Array) -> jax.Array:
        self.param("weights", nn.initializers.ones, users.shape[-1:])
        return _dot(self.query(users), items) + self.param("bias", nn.initializers.zeros, ())

    def query(self, users: jax.Array) -> jax.Array:
        weights: jax.Array = self.get_variable("params", "weights")
        return users * weights * jax.lax.rsqrt(jnp.mean(weights**2))


class Tower(nn.Module):
    """ReLU layers on [p; q]. The first is split, so each side's half is computed only once."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, users: jax.Array, items: jax.Array) -> jax.Array:
        x = nn.Dense(self.widths[0], kernel_init=GLOROT)(users)
        x += nn.Dense(self.widths[0], use_bias=False, kernel_init=GLOROT)(items)
        for width in (*self.widths[1:], 1):
            x = nn.Dense(width, kernel_init=GLOROT)(nn.relu(x))
        return x[..., 0]


class Fused(nn.Module):
    """NeuMF: GMF on the first `dim` entries of each row, and a tower on the rest.

    Attributes:
        apart: Return the two branches' logits as two heads, not their mean.
    """

    dim: int
    widths: tuple[int, ...]
    apart: bool = False

    @nn.compact
    def __call__(self, users: jax.Array, items: jax.Array) -> jax.Array:
        gmf = WeightedDot(name="gmf")(users[..., : self.dim], items[..., : self.dim])
        mlp = Tower(self.widths, name="mlp")(users[..., self.dim :], items[..., self.dim :])
        return jnp.stack([gmf, mlp], axis=-1) if self.apart else (gmf + mlp) / 2
