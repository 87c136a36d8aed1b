"""One way of timing, for us and for the peers."""

import contextlib
import functools
import json
import pathlib
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

_PROCESS = pathlib.Path("/proc/self")


class Timing(NamedTuple):
    """What some work took.

    Attributes:
        first: Seconds for the first call, which compiles.
        seconds: The median of the later ones.
        memory: The most bytes that the whole process held meanwhile.
    """

    first: float
    seconds: float
    result: Any
    memory: float


def peak_memory() -> float:
    """The most bytes held since `timed` last began, or outside Linux since the process did."""
    if not _PROCESS.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 1024 * float((_PROCESS / "status").read_text().partition("VmHWM:")[2].split()[0])


def timed(work: Callable[[], Any], repeats: int = 5) -> Timing:
    with contextlib.suppress(OSError):
        (_PROCESS / "clear_refs").write_text("5")  # resets the peak
    seconds = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return Timing(seconds[0], statistics.median(seconds[1:] or seconds), result, peak_memory())


def fewest_epochs(
    fit: Callable[[int], Any],
    error_of: Callable[[Any], float],
    goal: float,
    lengths: Iterable[int],
    repeats: int = 9,
) -> Timing:
    """Times the shortest training whose error is at most `goal`. The result is both figures."""
    first = None
    for epochs in lengths:
        trial = timed(functools.partial(fit, epochs), repeats=0)
        first = first or trial.first
        if (error := error_of(trial.result)) <= goal:
            timing = timed(functools.partial(fit, epochs), repeats)
            return timing._replace(first=first, result=(epochs, error))
    raise RuntimeError(f"no training reached {goal}")


def serve(jobs: dict[str, Callable[..., Timing]]) -> None:
    """Runs the job that the harness left in a folder of its own, and leaves the timing there."""
    folder = pathlib.Path(sys.argv[1])
    job, options = json.loads((folder / "job.json").read_text())
    timing = jobs[job](**options, **np.load(folder / "arrays.npz"))
    np.savez(folder / "timing.npz", **timing._asdict())
