"""Networks that turn a user's row and an item's row into a logit.

Leading axes broadcast. Given `at`, the rows are tables instead, and `at` holds the ids of a batch:
[batch] users and [batch, n] items. What depends on one row alone is then computed once a row.
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rcf_jax.kernels.products import pair_products, take
from rcf_jax.networks.layers import GLOROT


class OnTables(nn.Module):
    """A network that takes `at`."""


def _dot(users: jax.Array, items: jax.Array, at: Any) -> jax.Array:
    return (
        jnp.einsum("...d,...d->...", users, items)
        if at is None
        else pair_products(users, items, *at)
    )


def gathered(users: jax.Array, items: jax.Array, at: Any) -> tuple[jax.Array, jax.Array]:
    return (users, items) if at is None else (take(users, at[0])[:, None], take(items, at[1]))


class Dot(OnTables):
    """p·q"""

    def __call__(self, users: jax.Array, items: jax.Array, at: Any = None) -> jax.Array:
        return _dot(users, items, at)

    def query(self, users: jax.Array) -> jax.Array:
        return users


class WeightedDot(OnTables):
    """GMF: h·(p ⊙ q) + b, with h of mean square 1 so that it cannot evade the rows' penalty."""

    @nn.compact
    def __call__(self, users: jax.Array, items: jax.Array, at: Any = None) -> jax.Array:
        self.param("weights", nn.initializers.ones, users.shape[-1:])
        return _dot(self.query(users), items, at) + self.param("bias", nn.initializers.zeros, ())

    def query(self, users: jax.Array) -> jax.Array:
        weights: jax.Array = self.get_variable("params", "weights")
        return users * weights * jax.lax.rsqrt(jnp.mean(weights**2))


class Tower(OnTables):
    """ReLU layers on [p; q]. The first is split, so each side's half is computed only once."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, users: jax.Array, items: jax.Array, at: Any = None) -> jax.Array:
        users = nn.Dense(self.widths[0], kernel_init=GLOROT)(users)
        items = nn.Dense(self.widths[0], use_bias=False, kernel_init=GLOROT)(items)
        x = jnp.add(*gathered(users, items, at))
        shape, x = x.shape[:-1], x.reshape(-1, self.widths[0])
        for width in (*self.widths[1:], 1):
            x = nn.Dense(width, kernel_init=GLOROT)(nn.relu(x))
        return x.reshape(shape)


class Fused(OnTables):
    """NeuMF: GMF on the first `dim` entries of each row, and a tower on the rest.

    Attributes:
        apart: Return the two branches' logits as two heads, not their mean.
    """

    dim: int
    widths: tuple[int, ...]
    apart: bool = False

    @nn.compact
    def __call__(self, users: jax.Array, items: jax.Array, at: Any = None) -> jax.Array:
        gmf = WeightedDot(name="gmf")(users[..., : self.dim], items[..., : self.dim], at)
        mlp = Tower(self.widths, name="mlp")(users[..., self.dim :], items[..., self.dim :], at)
        return jnp.stack([gmf, mlp], axis=-1) if self.apart else (gmf + mlp) / 2
