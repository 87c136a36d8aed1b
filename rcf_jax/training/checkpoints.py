"""Checkpoints of a run in progress. Orbax is used here and nowhere else."""

import glob
import json
import pathlib
import shutil
import time
from typing import Any

import jax
import numpy as np

from rcf_jax import files
from rcf_jax.errors import InputError
from rcf_jax.training import hosts, mesh

_MIN_SECONDS = 5.0
_MAX_OVERHEAD = 0.05
_SPARE_BYTES = 2**20


class Checkpoints:
    """A folder that holds the newest complete checkpoint. All processes use it together.

    Saves are spaced by the clock, so that they take a small share of the time however large the
    model is. When they happen has no effect on the weights.
    """

    def __init__(self, folder: files.Path, min_seconds: float = _MIN_SECONDS) -> None:
        # TensorStore refuses relative paths.
        self._folder = folder.resolve() if isinstance(folder, pathlib.Path) else folder
        self._min_seconds = min_seconds
        self._next_save = time.monotonic() + min_seconds

    def due(self) -> bool:
        return hosts.agreed(time.monotonic() >= self._next_save)

    def save(self, arrays: dict[str, Any], record: dict[str, Any]) -> None:
        """Writes one pytree: nested dicts and lists of arrays, and a JSON record.

        Each process writes its own shares of the arrays that are spread over devices.
        """
        started = time.monotonic()
        tree = arrays | {"record": np.frombuffer(json.dumps(record).encode(), np.uint8)}
        tree = jax.tree.map(lambda leaf: leaf if mesh.is_spread(leaf) else np.asarray(leaf), tree)
        needed = sum(leaf.nbytes for leaf in jax.tree.leaves(tree)) + _SPARE_BYTES
        number = hosts.once(self._make_room, needed)
        try:
            with _checkpointer(self._folder) as checkpointer:
                checkpointer.save(self._folder / str(number), tree)
        except ValueError as error:  # how TensorStore reports a failed write
            raise OSError(f"Cannot write a checkpoint in {self._folder} ({error})") from error
        hosts.once(self._remove_all_but_newest)
        now = time.monotonic()
        spacing = max(self._min_seconds, (now - started) / _MAX_OVERHEAD)
        self._next_save = now + (spacing if self._min_seconds else 0)

    def latest(self) -> dict[str, Any] | None:
        """The arrays and the record of the newest checkpoint, in one dict.

        The arrays come back whole, whatever devices they were saved from.
        """
        if not (number := hosts.once(self._newest)):
            return None
        import orbax.checkpoint as ocp

        path = self._folder / str(number)
        with _checkpointer(self._folder) as checkpointer:
            try:
                saved = checkpointer.metadata(path).item_metadata.tree
                whole = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), saved)
                tree = checkpointer.restore(path, restore_args=whole)
            except Exception as error:  # Orbax has no error of its own for this
                raise InputError(
                    f"The checkpoint {path} cannot be read. Copy it again, or delete it."
                ) from error
        record = json.loads(tree.pop("record").tobytes())
        return jax.device_put(tree) | record

    def _make_room(self, needed: int) -> int:
        """The next number. A write that fails inside Orbax logs pages, so look at the disk."""
        number = self._remove_all_but_newest() + 1
        self._folder.mkdir(parents=True, exist_ok=True)
        if isinstance(self._folder, pathlib.Path):
            disk = shutil.disk_usage(self._folder)
            if disk.total and disk.free < needed:  # some drives report no size at all
                raise InputError(
                    f"The disk of {self._folder} has no room for a checkpoint of "
                    f"{needed / 1e6:,.0f} MB. Free some space; the same command then resumes."
                )
        return number

    def _contents(self) -> list[files.Path]:
        return list(self._folder.iterdir()) if self._folder.exists() else []

    def _newest(self) -> int:
        """The number of the newest complete checkpoint, or 0."""
        if not (numbered := [path for path in self._contents() if path.name.isdigit()]):
            return 0
        import orbax.checkpoint as ocp

        marker = ocp.path.atomicity.COMMIT_SUCCESS_FILE
        return max((int(path.name) for path in numbered if (path / marker).exists()), default=0)

    def _remove_all_but_newest(self) -> int:
        newest = self._newest()
        for path in self._contents():
            if not newest or path.name != str(newest):
                files.remove_folder(path)
        return newest


def _checkpointer(folder: files.Path) -> Any:
    import orbax.checkpoint as ocp

    # Orbax looks for its packed files by a pattern, and would find none in a folder named "a[1]".
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=glob.escape(str(folder)) == str(folder))
    # A last file marks a checkpoint as complete, since a bucket cannot rename a folder at once.
    marked = ocp.path.atomicity.CommitFileTemporaryPath
    return ocp.Checkpointer(handler, temporary_path_class=marked)
