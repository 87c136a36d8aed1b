"""Running the peers, and reporting ratios."""

import json
import os
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from absl import flags

import rcf_jax as rcf
from benchmarks.peers.timing import Timing
from experiments import binary
from rcf_jax import files
from rcf_jax.errors import unknown_name
from rcf_jax.kernels.compiling import on_cpu
from rcf_jax.reports import terminal
from rcf_jax.training import devices

_ROOT = pathlib.Path(__file__).resolve().parent.parent
_SCRIPTS = {"fast": "fast", "ratings": "ratings", "recbole": "with_recbole"}

_DATA_DIR = flags.DEFINE_string("data_dir", None, "Where public sets are.")
_PEERS = flags.DEFINE_string("peers", str(_ROOT / ".peers"), "The environments of `make peers`.")
_CASES = flags.DEFINE_list("cases", None, "The cases to run. All by default.")
_OUTPUT = flags.DEFINE_string("output", None, "A JSON file for the figures.")


class Row(NamedTuple):
    """Our timing beside a peer's, with what each reached. `theirs` is None if it is missing."""

    work: str
    ours: Timing
    peer: str
    theirs: Timing | None
    quality: Callable[[Any, Any], str]


def load(name: str) -> rcf.Interactions:
    return rcf.load(name, data_dir=_DATA_DIR.value)


def torch_device() -> str:
    return "cpu" if on_cpu() else "cuda"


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
        variables = os.environ | {"PYTHONPATH": str(_ROOT)}
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            print(f"{job} did not run ({cause}). `make peers` installs it.", file=sys.stderr)
            return None
        with np.load(folder / "timing.npz") as timing:
            return Timing(float(timing["first"]), float(timing["seconds"]), timing["result"])


def launch(cases: dict[str, Callable[[], Iterator[Row]]]) -> None:
    def main() -> None:
        jax.config.update("jax_enable_compilation_cache", False)  # first calls must compile
        for name in set(_CASES.value or ()) - cases.keys():
            raise unknown_name("case", name, cases)
        figures = [_figures(row) for name in _CASES.value or cases for row in cases[name]()]
        machine = f"{devices.describe_device()}, {os.cpu_count()} cores, JAX {jax.__version__}"
        print(machine)
        cells = [[_cell(value) for value in row.values()] for row in figures]
        terminal.print_grid([list(figures[0]), *cells])
        if _OUTPUT.value:
            files.write_json(pathlib.Path(_OUTPUT.value), {"machine": machine, "rows": figures})

    binary.launch(main)


def _figures(row: Row) -> dict[str, Any]:
    return {
        "work": row.work,
        "first call, s": row.ours.first,
        "ours, s": row.ours.seconds,
        "peer": row.peer,
        "peer, s": row.theirs and row.theirs.seconds,
        "ratio": row.theirs and row.theirs.seconds / row.ours.seconds,
        "quality, ours and the peer's": row.theirs
        and row.quality(row.ours.result, row.theirs.result),
    }


def _cell(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else value or "not run"
