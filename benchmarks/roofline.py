"""The least time that a device's arithmetic and memory allow, as measured in this run."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.timing import timed
from rcf_jax.kernels.compiling import on_cpu
from rcf_jax.kernels.products import EXACT


@functools.cache
def operations_per_second(dtype: Any) -> float:
    """In a large square product, with float32 sums."""
    size = 2048 if on_cpu() else 8192
    square = jax.random.normal(jax.random.key(0), (size, size), dtype)
    multiply = functools.partial(jnp.matmul, precision=EXACT, preferred_element_type=jnp.float32)
    return 2 * size**3 / _seconds(multiply, square, square)


@functools.cache
def bytes_per_second() -> float:
    """In reading a table that no cache holds, by the faster of two ways."""
    table = jnp.ones((2**15 if on_cpu() else 2**17, 4096))
    ways = (lambda x: x.sum(axis=1)), (lambda x: x @ x[0])
    return table.nbytes / min(_seconds(way, table) for way in ways)


def product_seconds(users: np.ndarray, items: np.ndarray) -> float:
    """To multiply every user by every item, or to read both tables once if that takes longer."""
    arithmetic = 2 * len(users) * items.size / operations_per_second(items.dtype)
    return max(arithmetic, (users.nbytes + items.nbytes) / bytes_per_second())


def _seconds(compute: Any, *arguments: jax.Array) -> float:
    compiled = jax.jit(compute)
    return timed(lambda: compiled(*arguments).block_until_ready()).seconds
