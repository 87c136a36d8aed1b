"""Layers on sparse rows."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rcf_jax.kernels import products
from rcf_jax.kernels.rows import Rows

GLOROT = nn.initializers.glorot_uniform()


def apply(
    network: nn.Module, params: dict[str, Any], *inputs: Any, method: str = "__call__"
) -> Any:
    return network.apply({"params": params}, *inputs, method=method)


def unit_length(rows: Rows) -> Rows:
    squares = products.row_sums(rows, rows.value**2)
    return rows.replace(value=rows.value * jax.lax.rsqrt(jnp.maximum(squares, 1e-12))[rows.row])


def drop_out(rows: Rows, rate: float, key: jax.Array) -> Rows:
    """Dropout on the non-zeros alone: the zeros would stay zero anyway."""
    kept = jax.random.uniform(key, rows.value.shape) >= rate
    return rows.replace(value=jnp.where(kept, rows.value / (1 - rate), 0))


class SparseDense(nn.Module):
    """An affine layer on sparse rows, or on dense ones of the same width."""

    features: int

    @nn.compact
    def __call__(self, rows: Rows | jax.Array) -> jax.Array:
        kernel = self.param("kernel", GLOROT, (rows.shape[1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return (products.product(rows, kernel) if isinstance(rows, Rows) else rows @ kernel) + bias
