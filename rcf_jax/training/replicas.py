"""Independent trainings side by side: by `vmap` on one device, and by `pmap` across several.

Each is an ordinary job in a thread of its own, so it stops early, searches and resumes as it would
alone. The threads take turns. A thread that comes to an epoch of gradient steps waits for the
others, and the epochs that have the same shapes then run as one program.
"""

import collections
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.kernels.compiling import on_cpu, outer_jit
from rcf_jax.training import mesh, preemption

_MAX_ON_ONE_DEVICE = 8
_MAX_ROWS = 2**21  # beyond this a training has enough work, and needs enough memory, by itself
_MAX_IDS = 2**15  # users and items, whose tables one device must hold for every replica

_own = threading.local()


def width(rows: int, ids: int, wanted: bool | None) -> int:
    """How many trainings on data of this size to run at once. None: what should be faster."""
    devices = len(mesh.training_devices())
    if wanted is None:
        wanted = rows <= _MAX_ROWS and (devices > 1 or (not on_cpu() and ids <= _MAX_IDS))
    if not wanted or jax.process_count() > 1:
        return 1
    return devices if devices > 1 else _MAX_ON_ONE_DEVICE


def side_by_side(jobs: Sequence[Callable[[], Any]]) -> list[Callable[[], Any]]:
    """Runs `jobs`. Returns for each a function that gives its result, or raises its error."""
    team = Team(len(jobs))
    with preemption.deferred(), futures.ThreadPoolExecutor(len(jobs)) as pool:
        try:
            outcomes = [pool.submit(team.work, job) for job in jobs]
            futures.wait(outcomes)
        finally:
            team.is_interrupted = True
    return [outcome.result for outcome in outcomes]


def team() -> "Team | None":
    """The team that this thread trains in."""
    return getattr(_own, "team", None)


class _Call(NamedTuple):
    program: Callable[..., Any]
    arguments: tuple[Any, ...]
    steps: int
    outcome: futures.Future[Any]

    @property
    def kind(self) -> Hashable:
        leaves, structure = jax.tree.flatten(self.arguments)
        return self.program, self.steps, structure, tuple(map(jax.typeof, leaves))


class Team:
    """The threads of one `side_by_side`."""

    def __init__(self, size: int) -> None:
        self.size, self.is_interrupted = size, False
        self._working = size
        self._waiting: list[_Call] = []
        self._widths: dict[Hashable, int] = {}
        self._turn = threading.Condition()

    def work(self, job: Callable[[], Any]) -> Any:
        with self._turn:
            _own.team = self
            try:
                return job()
            finally:
                self._working -= 1
                self._run_if_all_wait()

    def run(self, program: Callable[..., Any], arguments: tuple[Any, ...], steps: int) -> Any:
        """`program(*arguments, steps)`, computed along with the other threads' calls."""
        if self.is_interrupted:
            raise KeyboardInterrupt
        self._waiting.append(call := _Call(program, arguments, steps, futures.Future()))
        self._run_if_all_wait()
        self._turn.wait_for(call.outcome.done)
        return call.outcome.result()

    def _run_if_all_wait(self) -> None:
        if len(self._waiting) < self._working:
            return
        groups = collections.defaultdict(list)
        while self._waiting:
            call = self._waiting.pop()
            groups[call.kind].append(call)
        for kind, calls in groups.items():
            # When some have stopped, copies take their places. That spares a compilation.
            self._widths[kind] = max(self._widths.get(kind, 0), len(calls))
            try:
                results = _together(calls, self._widths[kind])
            except Exception as error:
                for call in calls:
                    call.outcome.set_exception(error)
            else:
                for call, result in zip(calls, results, strict=False):
                    call.outcome.set_result(result)
        self._turn.notify_all()


def _together(calls: Sequence[_Call], count: int) -> list[Any]:
    program, arguments, steps, _ = calls[0]
    if count == 1:
        return [program(*arguments, steps)]
    lanes = [call.arguments for call in calls] + [arguments] * (count - len(calls))
    devices = tuple(mesh.training_devices()[:count])
    if len(devices) < count:
        return _on_one_device(program, lanes, steps)
    results = jax.device_get(_across(program, devices)(_stacked(lanes), np.int32(steps)))
    return jax.device_put(_unstacked(results, count))


@functools.partial(outer_jit, static_argnames="program")
def _on_one_device(program: Callable[..., Any], lanes: list[Any], steps: int) -> list[Any]:
    # A length of its own for each would make every step choose between two whole models.
    results = jax.vmap(lambda arguments: program(*arguments, steps))(_stacked(lanes))
    return _unstacked(results, len(lanes))


@functools.cache
def _across(program: Callable[..., Any], devices: tuple[jax.Device, ...]) -> Callable[..., Any]:
    def replica(arguments: tuple[Any, ...], steps: int) -> Any:
        return program(*arguments, steps)

    return outer_jit(jax.pmap(replica, in_axes=(0, None), devices=devices))


@jax.jit
def _stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _unstacked(tree: Any, count: int) -> list[Any]:
    return [jax.tree.map(lambda leaf, at=at: leaf[at], tree) for at in range(count)]
