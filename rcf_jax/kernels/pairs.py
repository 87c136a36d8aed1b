"""Batches of observed pairs with sampled negatives, drawn on the device."""

import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from scipy import sparse

from rcf_jax.kernels.lanes import laid_out, turned
from rcf_jax.kernels.products import take
from rcf_jax.kernels.rows import bucket, padded, power_of_two

_TRIES = 2
_RUN = 16  # pairs that stay together, so that reading them is one trip to memory
_PADDING = np.array([0, 0, -1], np.int32)
_PAIRS_AT_ONCE = 2**16
_BITS_PER_PAIR = 64
_MIN_BITS, _MAX_BITS = 2**26, 2**31


class Pairs(struct.PyTreeNode):
    """One batch.

    Attributes:
        user: [batch]
        item: [batch, 1 + negatives] The observed item, then the sampled ones.
        real: Like `item`. False for padding, and for a sampled item that the user has.
        index: [batch] Each observed pair's position in the matrix.
        context: Whatever else the objective needs, such as a graph.
        weight: [batch] That of each observed pair, unless all are 1.
    """

    user: Any
    item: Any
    real: Any
    index: Any
    context: Any = None
    weight: Any = None

    def weighed(self, flags: jax.Array) -> jax.Array:
        """`flags`, [batch, ...], times the weight of the observed pair that each belongs to."""
        return flags if self.weight is None else (flags.T * self.weight).T


class PairBatches(struct.PyTreeNode):
    """Every pair once an epoch, each with fresh negatives. They are shuffled once, and in lanes.

    A bit table tells which pairs are observed. It is exact where users × items bits are few. Beyond
    that it is hashed, so memory follows the rows, and one negative in 64 is needlessly redrawn.
    """

    lanes: Any  # [lanes, places, run, 3]: user, item and position, which is -1 for padding
    steps: Any
    observed: Any
    count: Any
    shape: tuple[int, int] = struct.field(pytree_node=False)
    negatives: int = struct.field(pytree_node=False)
    by_popularity: bool = struct.field(pytree_node=False)
    context: Any = None
    weights: Any = None

    @classmethod
    def of(
        cls,
        matrix: sparse.csr_array,
        batch_size: int,
        negatives: int,
        by_popularity: bool = False,
        room: int = 0,
    ) -> Self:
        room = max(room, matrix.nnz)
        size = min(batch_size, bucket(room))
        run = math.gcd(size, _RUN)
        lanes, steps = laid_out(_shuffled(matrix, run), size // run, -(-room // run), _PADDING)
        budget = max(_BITS_PER_PAIR * room, _MIN_BITS)
        bits = power_of_two(max(min(math.prod(matrix.shape), budget, _MAX_BITS), 8))
        observed = _bit_table(matrix, bits)
        weights = None if (matrix.data == 1).all() else padded(matrix.data, lanes.size // 3)
        sampling = matrix.nnz, matrix.shape, negatives, by_popularity
        return jax.device_put(cls(lanes, steps, observed, *sampling, weights=weights))

    @property
    def capacity(self) -> int:
        """More than any pair's `index`."""
        return self.lanes.size // 3

    def plan(self, key: jax.Array) -> tuple[jax.Array, ...]:
        turn_key, key = jax.random.split(key)
        return turned(turn_key, self.lanes, self.steps), jax.random.bits(
            key, (self.lanes.shape[1], 2)
        )

    def batch(self, line: tuple[jax.Array, ...]) -> Pairs:
        places, seeds = line
        user, item, index = take(self.lanes, (jnp.arange(len(places)), places)).reshape(-1, 3).T
        counter = jnp.arange(_TRIES * len(user) * self.negatives, dtype=jnp.uint32)
        # Hashing a counter is several times cheaper than JAX's generators.
        draws = _mixed(_mixed(counter + seeds[0]) ^ seeds[1]).reshape(_TRIES, len(user), -1)
        if self.by_popularity:
            run, within = jnp.divmod(
                (draws % jnp.uint32(self.count)).astype(int), self.lanes.shape[2]
            )
            tried = take(self.lanes[..., 1], (*jnp.divmod(run, self.steps), within))
        else:
            tried = (draws % self.shape[1]).astype(int)
        bit = _bit_of(user[:, None], tried, self.shape, 8 * len(self.observed))
        is_observed = take(self.observed, bit >> 3) >> (bit & 7) & 1 == 1
        items = jnp.column_stack([item, jnp.where(is_observed[0], tried[1], tried[0])])
        real = jnp.column_stack([index >= 0, ~is_observed.all(axis=0) & (index >= 0)[:, None]])
        index = jnp.maximum(index, 0)
        weight = None if self.weights is None else take(self.weights, index)
        return Pairs(user, items, real, index, self.context, weight)


def _shuffled(matrix: sparse.csr_array, run: int) -> np.ndarray:
    """[runs, run, 3]: each pair's user, item and position, in a fixed random order."""
    order = np.random.default_rng(0).permutation(np.arange(matrix.nnz, dtype=np.int32))
    pairs = np.empty((matrix.nnz + -matrix.nnz % run, 3), np.int32)
    pairs[matrix.nnz :] = _PADDING
    for place, column in enumerate(matrix.tocoo(copy=False).coords):
        pairs[: matrix.nnz, place] = column[order]
    pairs[: matrix.nnz, 2] = order
    return pairs.reshape(-1, run, 3)


def _bit_table(matrix: sparse.csr_array, bits: int) -> np.ndarray:
    table, (user, item) = np.zeros(bits // 8, np.uint8), matrix.tocoo(copy=False).coords
    for start in range(0, matrix.nnz, _PAIRS_AT_ONCE):
        span = slice(start, start + _PAIRS_AT_ONCE)
        bit = _bit_of(user[span], item[span], matrix.shape, bits)
        np.bitwise_or.at(table, bit >> 3, (1 << (bit & 7)).astype(np.uint8))
    return table


def _bit_of(user: Any, item: Any, shape: tuple[int, int], bits: int) -> Any:
    """A pair's place in a table of `bits` bits, for NumPy and JAX arrays alike."""
    user, item = user.astype(np.uint32), item.astype(np.uint32)
    if shape[0] * shape[1] <= bits:
        return user * np.uint32(shape[1]) + item
    return _mixed(user * np.uint32(0x9E3779B1) ^ item * np.uint32(0x85EBCA6B)) & np.uint32(bits - 1)


def _mixed(words: Any) -> Any:
    """MurmurHash3's last step: a bijection of 32-bit words in which each bit affects all."""
    words = (words ^ words >> 16) * np.uint32(0x85EBCA6B)
    words = (words ^ words >> 13) * np.uint32(0xC2B2AE35)
    return words ^ words >> 16
