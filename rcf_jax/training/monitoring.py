"""Watching a run from outside: learning curves for TensorBoard, and JAX's trace."""

import contextlib
import itertools
import pathlib
import tempfile
import time
from collections.abc import Callable, Iterator

import jax

from rcf_jax import files
from rcf_jax.training import hosts
from rcf_jax.training.loop import Epoch

Watcher = Callable[[Epoch], None]

_TRACED_EPOCHS = 3  # the first compiles, and a whole run's trace would be too large to open


@contextlib.contextmanager
def curves(folder: files.Path | None) -> Iterator[Watcher]:
    """Yields a function that adds an epoch to the event file in `folder`, if there is one."""
    if folder is None or not hosts.is_first():
        yield lambda epoch: None
        return
    from tensorboardX import event_file_writer, summary
    from tensorboardX.proto.event_pb2 import Event

    # The usual writer has a thread of its own, and waits for ever once that has met a full disk.
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(event_file_writer.EventsWriter(str(folder / "events"))) as writer:

        def add(epoch: Epoch) -> None:
            for name, value in epoch.figures.items():
                point = summary.scalar(f"{epoch.phase}/{name}", value)
                writer.write_event(Event(summary=point, step=epoch.epoch, wall_time=time.time()))
            writer.flush()

        yield add


@contextlib.contextmanager
def trace(folder: files.Path | None) -> Iterator[Watcher]:
    """Traces the body into `folder`, if there is one, until a few epochs have been reported."""
    epochs = itertools.count(1)
    with contextlib.ExitStack() as tracing:
        if folder is not None and hosts.is_first():
            tracing.enter_context(_traced(folder))
        yield lambda epoch: tracing.close() if next(epochs) == _TRACED_EPOCHS else None


@contextlib.contextmanager
def _traced(folder: files.Path) -> Iterator[None]:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # compiling alone makes millions of Python calls
    with tempfile.TemporaryDirectory() as local:  # `folder` may be in a bucket
        with jax.profiler.trace(local, profiler_options=options):
            yield
        for path in filter(pathlib.Path.is_file, pathlib.Path(local).rglob("*")):
            target = folder / path.relative_to(local).as_posix()
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(path.read_bytes())
