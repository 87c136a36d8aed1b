"""Solving for every row of a table, a block of rows at a time."""

import concurrent.futures
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rcf_jax.kernels.compiling import on_cpu, serial_jit
from rcf_jax.kernels.rows import Rows, block_rows, pack

_MAX_WORKERS = 4  # each has a table of its own


def blocks_of(matrix: sparse.csr_array) -> list[Rows]:
    """The matrix in blocks, which have one of a few shapes, whatever its size."""
    height = block_rows(matrix.shape[0], 64 if on_cpu() else 4096)
    return [rows for _, rows in pack(matrix, np.arange(matrix.shape[0]), height)]


def by_blocks(
    solve: Callable[..., jax.Array], blocks: Sequence[Rows], shape: tuple[int, ...], *arguments: Any
) -> jax.Array:
    """The table whose rows are `solve(rows, *arguments)`. A CPU's cores each take some blocks."""
    workers = min(os.cpu_count() or 1, _MAX_WORKERS, len(blocks)) if on_cpu() else 1

    def work(first: int) -> jax.Array:
        table = jnp.zeros(shape)
        for rows in blocks[first::workers]:
            table = _solve_into(solve, table, rows, arguments)
        return table

    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        return functools.reduce(jnp.add, pool.map(work, range(workers)))


@functools.partial(serial_jit, static_argnames="solve", donate_argnames="table")
def _solve_into(
    solve: Callable[..., jax.Array], table: jax.Array, rows: Rows, arguments: Sequence[Any]
) -> jax.Array:
    solved = solve(rows, *arguments)
    return table.at[rows.user].set(solved, mode="drop", wrap_negative_indices=False)
