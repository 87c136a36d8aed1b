"""Several processes that run one job on JAX's distributed runtime.

Each runs the same program, so all must take the same branches. Whatever could differ between
them, such as a clock, a rounding or the state of a folder, is settled by the functions here.
With one process they do nothing.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from rcf_jax.errors import InputError
from rcf_jax.kernels.rows import power_of_two
from rcf_jax.settings import checked

_Value = TypeVar("_Value")

_MIN_BYTES = 64  # so that nearly all messages share one compiled program


def join_hosts(coordinator: str, num_processes: int, process_id: int) -> None:
    """Joins the other processes of a job. Call it in each of them, before any computation.

    Args:
        coordinator: The host of process 0 and a free port on it, as "host:port".
        num_processes: How many there are.
        process_id: This one's number, from 0.
    """
    count = checked("num_processes", num_processes, int, at_least=1)
    number = checked("process_id", process_id, int, at_least=0, below=count)
    host, _, port = str(coordinator).rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InputError(f"The coordinator {coordinator!r} is not an address. Write host:port.")
    _initialize(coordinator, count, number, cluster_detection_method="deactivate")


def join_cluster() -> None:
    """`join_hosts` with what JAX finds out from a TPU pod, Slurm or Open MPI."""
    _initialize()


def _initialize(*arguments: Any, **options: Any) -> None:
    # That service would swallow SIGTERM even where nothing listens for it.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(*arguments, **options)
    except ValueError as error:
        raise InputError(
            f"No cluster was found: {error} Give the coordinator, num_processes and process_id."
        ) from error


def is_first() -> bool:
    """Whether this is the process that reports and writes."""
    return jax.process_index() == 0


def everyones(value: _Value) -> list[_Value]:
    """Each process's JSON `value`, once all have come this far."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = multihost_utils.process_allgather(np.int32(len(text))).max()
    padded = np.frombuffer(text.ljust(power_of_two(max(longest, _MIN_BYTES))), np.uint8)
    return [json.loads(each.tobytes()) for each in multihost_utils.process_allgather(padded)]


def agreed(value: _Value) -> _Value:
    """The first process's JSON `value`."""
    return everyones(value)[0]


def wait_for_all() -> None:
    everyones(None)


def once(change: Callable[..., _Value], *arguments: Any) -> _Value:
    """Has the first process change a shared folder, while no other reads it.

    All get the JSON result, or the error. `change` itself must not wait for the others.
    """
    wait_for_all()
    if not is_first():
        nothing: Any = None
        result, failure = agreed(nothing)
        if failure is None:
            return result
        is_input, message = failure
        raise InputError(message) if is_input else OSError(message)
    try:
        result = change(*arguments)
    except Exception as error:
        agreed((None, (isinstance(error, InputError), str(error))))
        raise
    return agreed((result, None))[0]
