"""Checkpoints of a run in progress. Orbax is used here and nowhere else."""

import json
import pathlib
import shutil
import time
from typing import Any

import jax
import numpy as np

from rcf_jax.errors import InputError

_MIN_SECONDS = 5.0
_MAX_OVERHEAD = 0.05
_SPARE_BYTES = 2**20


class Checkpoints:
    """A folder that holds the newest complete checkpoint.

    Saves are spaced by the clock, so that they take a small share of the time however large the
    model is. When they happen has no effect on the weights.
    """

    def __init__(self, folder: pathlib.Path, min_seconds: float = _MIN_SECONDS) -> None:
        self._folder = folder.resolve()  # TensorStore refuses relative paths
        self._min_seconds = min_seconds
        self._next_save = time.monotonic() + min_seconds

    def due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, arrays: dict[str, Any], record: dict[str, Any]) -> None:
        """Writes one pytree: nested dicts and lists of arrays, and a JSON record."""
        import orbax.checkpoint as ocp

        started = time.monotonic()
        tree = arrays | {"record": np.frombuffer(json.dumps(record).encode(), np.uint8)}
        target = self._folder / str(max(self._numbers(), default=0) + 1)
        self._remove_all_but_newest()
        self._require_space(sum(leaf.nbytes for leaf in jax.tree.leaves(tree)) + _SPARE_BYTES)
        try:
            # Orbax writes under another name and renames, so a numbered folder is complete.
            with ocp.PyTreeCheckpointer() as checkpointer:
                checkpointer.save(target, jax.device_get(tree))
        except ValueError as error:  # how TensorStore reports a failed write
            raise OSError(f"Cannot write a checkpoint in {self._folder}") from error
        finally:
            self._remove_all_but_newest()
        now = time.monotonic()
        spacing = max(self._min_seconds, (now - started) / _MAX_OVERHEAD)
        self._next_save = now + (spacing if self._min_seconds else 0)

    def latest(self) -> dict[str, Any] | None:
        """The arrays and the record of the newest checkpoint, in one dict."""
        if not self._numbers():
            return None
        import orbax.checkpoint as ocp

        with ocp.PyTreeCheckpointer() as checkpointer:
            tree = checkpointer.restore(self._folder / str(max(self._numbers())))
        record = json.loads(tree.pop("record").tobytes())
        return jax.device_put(tree) | record

    def _require_space(self, needed: int) -> None:
        """A write that fails inside Orbax logs pages of tracebacks, so look first."""
        self._folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self._folder).free < needed:
            raise InputError(
                f"The disk of {self._folder} has no room for a checkpoint of {needed / 1e6:,.0f} "
                "MB. Free some space; the same command then resumes."
            )

    def _numbers(self) -> list[int]:
        return [int(path.name) for path in self._folder.glob("*") if path.name.isdigit()]

    def _remove_all_but_newest(self) -> None:
        newest = str(max(self._numbers(), default=0))
        for path in self._folder.glob("*"):
            if path.name != newest:
                shutil.rmtree(path, ignore_errors=True)
