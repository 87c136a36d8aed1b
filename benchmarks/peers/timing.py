"""One way of timing, for us and for the peers."""

import functools
import json
import pathlib
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np


class Timing(NamedTuple):
    """Seconds for the first call, which compiles, and the median of the later ones."""

    first: float
    seconds: float
    result: Any


def timed(work: Callable[[], Any], repeats: int = 5) -> Timing:
    seconds = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return Timing(seconds[0], statistics.median(seconds[1:] or seconds), result)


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
            seconds = timed(functools.partial(fit, epochs), repeats).seconds
            return Timing(first, seconds, (epochs, error))
    raise RuntimeError(f"no training reached {goal}")


def serve(jobs: dict[str, Callable[..., Timing]]) -> None:
    """Runs the job that the harness left in a folder of its own, and leaves the timing there."""
    folder = pathlib.Path(sys.argv[1])
    job, options = json.loads((folder / "job.json").read_text())
    timing = jobs[job](**options, **np.load(folder / "arrays.npz"))
    np.savez(folder / "timing.npz", **timing._asdict())
