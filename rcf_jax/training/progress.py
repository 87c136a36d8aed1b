"""A progress bar for the loop."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator

from rich import console, progress

from rcf_jax.training import hosts
from rcf_jax.training.loop import Epoch
from rcf_jax.training.phases import Phase

_LOG_SECONDS = 5


@contextlib.contextmanager
def progress_bar(title: str, shown: bool) -> Iterator[Callable[[Phase, Epoch], None]]:
    """Yields the loop's `report`. Where a bar cannot be drawn, a line is logged now and then."""
    screen, shown = console.Console(stderr=True), shown and hosts.is_first()
    drawn = shown and (screen.is_terminal or screen.is_jupyter)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[figures]}"),
        console=screen,
        transient=True,
    )
    task, figures = bar.add_task(title, total=None, figures=""), {}
    logged = time.monotonic()

    def report(phase: Phase, epoch: Epoch) -> None:
        nonlocal logged
        figures.update(epoch.figures)
        text = "  ".join(f"{name} {value:.4f}" for name, value in figures.items())
        bar.update(task, total=phase.epochs, completed=epoch.epoch, figures=text)
        if shown and not drawn and time.monotonic() - logged > _LOG_SECONDS:
            logged = time.monotonic()
            line = f"{title}: epoch {epoch.epoch} of {phase.epochs}  {text}"
            logging.getLogger("rcf_jax").info(line)

    with bar if drawn else contextlib.nullcontext():
        yield report
