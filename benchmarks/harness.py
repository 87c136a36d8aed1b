"""What the benchmarks share: running the peers, checking results against theirs, and reporting."""

import contextlib
import json
import logging
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from absl import app, flags

import rcf_jax as rcf
from benchmarks.peers.timing import Timing
from experiments import binary
from rcf_jax import files
from rcf_jax.errors import unknown_name
from rcf_jax.kernels.compiling import on_cpu
from rcf_jax.reports import terminal
from rcf_jax.training import devices

ROOT = pathlib.Path(__file__).resolve().parent.parent
_SCRIPTS = {"fast": "fast", "ratings": "ratings", "recbole": "with_recbole"}

_DATA_DIR = flags.DEFINE_string("data_dir", None, "Where public sets are.")
_PEERS = flags.DEFINE_string("peers", str(ROOT / ".peers"), "The environments of `make peers`.")
_CASES = flags.DEFINE_list("cases", None, "The cases to run. All by default.")
_OUTPUT = flags.DEFINE_string("output", None, "A JSON file for the figures.")
_IS_PART = flags.DEFINE_bool("part", False, "Print no table: this is one case of a larger run.")
flags.declare_key_flag("accelerator")

Agree = Callable[[Any, Any], bool]


class Row(NamedTuple):
    """Our timing beside a peer's.

    Attributes:
        theirs: None if there is no peer, or if it is not installed.
        quality: From our result and theirs to what each reached, in words.
        agree: Whether the two results agree. None if they measure different things.
        more: Further columns.
    """

    work: str
    ours: Timing
    peer: str | None = None
    theirs: Timing | None = None
    quality: Callable[[Any, Any], str] | None = None
    agree: Agree | None = None
    more: Mapping[str, Any] = {}


Case = Callable[[], Iterator[Row]]


def within(share: float) -> Agree:
    """Results agree if they differ by at most this share of the peer's."""
    return lambda ours, theirs: bool(np.allclose(ours, theirs, share, 0))


def load(name: str) -> rcf.Interactions:
    return rcf.load(name, data_dir=_DATA_DIR.value)


def torch_device() -> str:
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


@contextlib.contextmanager
def atomic_file(data: rcf.Interactions) -> Iterator[pathlib.Path]:
    """A folder that holds the rows in RecBole's format, as `rows/rows.inter`."""
    header = ["user_id:token", "item_id:token", "rating:float", "timestamp:float"]
    with tempfile.TemporaryDirectory() as scratch:
        path = pathlib.Path(scratch, "rows", "rows.inter")
        path.parent.mkdir()
        data.to_frame().to_csv(path, sep="\t", index=False, header=header, float_format="%.0f")
        yield pathlib.Path(scratch)


def peer(environment: str, job: str, **arguments: Any) -> Timing | None:
    """Times a job in a process of the peer's own environment, or else of this one."""
    python = pathlib.Path(_PEERS.value).absolute() / environment / "bin" / "python"
    arrays = {name: each for name, each in arguments.items() if isinstance(each, np.ndarray)}
    options = {name: each for name, each in arguments.items() if name not in arrays}
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        (folder / "job.json").write_text(json.dumps([job, options]))
        np.savez(folder / "arrays.npz", allow_pickle=False, **arrays)
        script = f"benchmarks.peers.{_SCRIPTS[environment]}"
        command = [python if python.exists() else sys.executable, "-m", script, folder]
        variables = os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            if not cause.startswith("ModuleNotFoundError"):
                raise rcf.InputError(f"{job} failed ({cause}). Reinstall it with `make peers`.")
            print(f"{job} did not run ({cause}). `make peers` installs it.", file=sys.stderr)
            return None
        with np.load(folder / "timing.npz") as timing:
            first, seconds, memory = (float(timing[key]) for key in ("first", "seconds", "memory"))
            return Timing(first, seconds, timing["result"], memory)


def command(name: str, *options: str) -> Timing:
    """Times a binary from the start of its process, with nothing compiled yet."""
    accelerator = f"--accelerator={flags.FLAGS.accelerator}"
    arguments = [sys.executable, "-m", f"experiments.{name}", accelerator, *options]
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as log:
        variables = os.environ | {"PYTHONPATH": str(ROOT), "JAX_COMPILATION_CACHE_DIR": cache}
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(arguments, env=variables, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        seconds = time.perf_counter() - started
        if process.returncode:
            log.seek(0)
            cause = log.read().strip().rpartition("\n")[2]
            raise rcf.InputError(f"experiments.{name} failed ({cause}). Run it alone to see more.")
    return Timing(seconds, seconds, None, peak)


def launch(cases: Mapping[str, Case]) -> None:
    """Runs the cases that the flags name, and fails if a result disagrees with its peer's.

    Each of several cases gets a process of its own, so that none inherits another's memory or
    compiled programs.
    """
    # A peer or a binary needs room on the same GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    app.parse_flags_with_usage(sys.argv)
    names = _CASES.value or list(cases)
    for name in set(names) - cases.keys():
        sys.exit(f"Error: {unknown_name('case', name, cases)}")
    if len(names) == 1:
        binary.launch(lambda: _report(_measured(cases[names[0]])))
    else:
        parts = [_in_own_process(name) for name in names]
        _report(parts[0] | {"rows": [row for part in parts for row in part["rows"]]})


def _measured(case: Case) -> dict[str, Any]:
    jax.config.update("jax_enable_compilation_cache", False)  # first calls must compile
    logging.getLogger("rcf_jax").setLevel(logging.WARNING)
    rows = [_figures(row) for row in case()]
    machine = f"{devices.describe_device()}, {os.cpu_count()} cores, JAX {jax.__version__}"
    return {"machine": machine, "rows": rows}


def _in_own_process(case: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        output = pathlib.Path(scratch, "figures.json")
        command = [*sys.orig_argv, f"--cases={case}", f"--output={output}", "--part"]
        if subprocess.run([sys.executable, *command[1:]]).returncode:
            sys.exit(f"Error: The case {case} failed. Put that right, or leave it out of --cases.")
        return json.loads(output.read_text())


def _figures(row: Row) -> dict[str, Any]:
    ours, theirs = row.ours, row.theirs
    figures = {
        "work": row.work,
        "first call, s": ours.first,
        "ours, s": ours.seconds,
        "peak, GB": ours.memory / 1e9,
        "peer": row.peer,
        "peer, s": theirs and theirs.seconds,
        "peer's peak, GB": theirs and theirs.memory / 1e9,
        "ratio": theirs and theirs.seconds / ours.seconds,
        "agree": theirs and row.agree and bool(row.agree(ours.result, theirs.result)),
        "quality": theirs and row.quality and row.quality(ours.result, theirs.result),
    }
    if not on_cpu() and (stats := jax.local_devices()[0].memory_stats()):
        figures["device's peak so far, GB"] = stats["peak_bytes_in_use"] / 1e9
    return figures | dict(row.more)


def _report(report: dict[str, Any]) -> None:
    rows = report["rows"]
    if not _IS_PART.value:
        known = (name for row in rows for name, value in row.items() if value is not None)
        columns = list(dict.fromkeys(known))
        print(report["machine"])
        terminal.print_grid(
            [columns, *([_cell(row.get(name)) for name in columns] for row in rows)]
        )
    if _OUTPUT.value:
        files.write_json(pathlib.Path(_OUTPUT.value), report)
    wrong = [f"{row['work']} beside {row['peer']}" for row in rows if row["agree"] is False]
    if wrong and not _IS_PART.value:
        sys.exit(f"Error: The results disagree for {'; '.join(wrong)}. Do not quote those times.")


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "NO"
    return f"{value:.3g}" if isinstance(value, float) else value or ""
