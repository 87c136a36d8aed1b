"""Feeding blocks of users to a device: how many rows a block has, and how many run at once."""

import concurrent.futures
import itertools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax

from rcf_jax.kernels.compiling import on_cpu
from rcf_jax.kernels.rows import block_rows, power_of_two

_Task = TypeVar("_Task")

_CPU_CELLS, _ACCELERATOR_CELLS = 2**20, 2**28  # scores in a block
_LAUNCHING = threading.Lock()


def block_height(users: int, width: int) -> int:
    """As many rows as fit a CPU's cache but still make a fast product, or as fill a device."""
    if on_cpu():
        limit = min(power_of_two(max(_CPU_CELLS / width, min(64, 2**24 / width))), 1024)
    else:
        limit = min(power_of_two(_ACCELERATOR_CELLS / width), 8192)
    return block_rows(users, limit)


def fetched(compute: Callable[..., Any], *arguments: Any) -> Any:
    """What `compute` gives, with products in full precision, in one trip back to the host."""
    with jax.default_matmul_precision("highest"):
        return jax.device_get(compute(*arguments))


def in_order(compute: Callable[..., Any]) -> Callable[..., Any]:
    """Programs that span devices wait for one another for ever if their order varies."""

    def launch(*arguments: Any) -> Any:
        with _LAUNCHING:
            return compute(*arguments)

    return launch


def run_all(work: Callable[[_Task], None], tasks: Iterable[_Task]) -> None:
    """Runs a few tasks at a time: selection and the host's work each use only one core."""
    tasks = iter(tasks)
    first = list(itertools.islice(tasks, 2))
    if len(first) < 2:
        for task in first:
            work(task)
        return
    workers = min((os.cpu_count() or 1) + 1, 8) if on_cpu() else 2
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        running: list[concurrent.futures.Future[None]] = []
        for task in itertools.chain(first, tasks):
            running.append(pool.submit(work, task))
            if len(running) > 2 * workers:
                running.pop(0).result()
        for future in running:
            future.result()
