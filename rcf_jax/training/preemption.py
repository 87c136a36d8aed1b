"""SIGTERM as the notice that a machine is about to be taken away."""

import contextlib
import logging
import signal
import threading
from collections.abc import Iterator

import jax

from rcf_jax.training import hosts

_noticed = threading.Event()


class Preempted(SystemExit):
    """Ends the program with the status that SIGTERM would have given it."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Holds back the first SIGTERM, so that the body can save its work. A second one kills.

    A handler that the program has installed itself is left alone.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        if jax.process_count() > 1 and is_noticed():  # the others ask too, and wait for the answer
            raise Preempted
        return

    def note(*_: object) -> None:
        _noticed.set()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    signal.signal(signal.SIGTERM, note)
    try:
        yield
        if is_noticed():
            raise Preempted
    except Preempted:
        logging.getLogger("rcf_jax").info("Told to stop. The same command carries on from here.")
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _noticed.clear()


def is_noticed() -> bool:
    """Whether any process has had the notice."""
    return any(hosts.everyones(_noticed.is_set()))
