"""What every binary shares: the device, plug-ins, logging, and errors of one line."""

import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
from absl import app, flags
from absl import logging as absl_logging

import rcf_jax as rcf
from rcf_jax.studies import jobs
from rcf_jax.training import hosts

WORKDIR = flags.DEFINE_string("workdir", None, "The folder that holds the run.")
PLUGINS = flags.DEFINE_multi_string("plugin", [], "A Python file that registers methods.")
_ACCELERATOR = flags.DEFINE_string("accelerator", "auto", "auto, cpu, gpu or tpu.")
_DEVICES = flags.DEFINE_integer("devices", None, "Train on so many local devices. By default all.")


def assignments(flag: str, texts: Sequence[str]) -> dict[str, str]:
    """Reads `key=value` texts."""
    for text in texts:
        if "=" not in text:
            raise rcf.InputError(f"--{flag} takes key=value, and got {text!r}.")
    return {key.strip(): value.strip() for key, _, value in (text.partition("=") for text in texts)}


def given(holders: Sequence[flags.FlagHolder]) -> dict[str, Any]:
    """The values of those flags that are on the command line, by name."""
    return {flag.name: flag.value for flag in holders if flag.present}


def launch(main: Callable[[], None], join: Callable[[], None] = lambda: None) -> None:
    """Runs `main`. A binary that can run on several hosts gives the way to `join` them."""

    def guarded(arguments: list[str]) -> None:
        try:
            if len(arguments) > 1:
                raise rcf.InputError(f"Unexpected argument {arguments[1]!r}. Write --flag=value.")
            _set_up(join)
            main()
            sys.stdout.flush()
        except BrokenPipeError:  # the reader, such as `head`, has all that it wants
            _discard_output()
        except rcf.InputError as error:
            _fail(f"Error: {error}")
        except OSError as error:
            _fail(f"Error: {error}. Put that right, and repeat the command.")
        except KeyboardInterrupt:
            print("Interrupted. The same command carries on from here.", file=sys.stderr)
            sys.exit(130)
        except Exception:
            if jax.distributed.is_initialized():
                _fail(traceback.format_exc())
            raise

    app.run(guarded)


def _fail(message: str) -> NoReturn:
    if not jax.distributed.is_initialized():
        sys.exit(message)
    # An orderly exit would wait for the other processes, which are waiting for this one.
    print(message, file=sys.stderr, flush=True)
    os._exit(1)


def _discard_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _set_up(join: Callable[[], None]) -> None:
    absl_logging.set_verbosity(absl_logging.WARNING)  # Orbax and JAX say much at INFO
    log = logging.getLogger("rcf_jax")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    warnings.showwarning = lambda message, *_, **__: log.warning("Warning: %s", message)
    join()
    rcf.use_accelerator(_ACCELERATOR.value)
    rcf.use_devices(_DEVICES.value)
    rcf.cache_compilations()
    if not hosts.is_first():
        log.setLevel(logging.ERROR)
        _discard_output()
    hosts.wait_for_all()  # connects them now, before reading data can set them far apart
    for path in PLUGINS.value:
        jobs.import_plugin(path)
