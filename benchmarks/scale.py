"""Time and peak memory on large generated data. Each case has a process of its own.

python -m benchmarks.scale [--cases=multvae,bpr_5m,bpr_50m] [--epochs=1]
"""

import concurrent.futures
import multiprocessing
import pathlib
import time
from typing import Any

from absl import flags

import rcf_jax as rcf
from benchmarks.peers.timing import peak_memory
from experiments import binary
from rcf_jax import files
from rcf_jax.errors import unknown_name
from rcf_jax.reports import terminal

# The method, the users, items and rows, and whether it is evaluated.
_CASES = {
    "multvae": ("multvae", (137_000, 20_000, 10_000_000), True),
    "bpr_5m_few_ids": ("bpr", (100_000, 100_000, 5_000_000), False),
    "bpr_5m": ("bpr", (1_000_000, 1_000_000, 5_000_000), False),
    "bpr_50m": ("bpr", (1_000_000, 1_000_000, 50_000_000), False),
}

_NAMES = flags.DEFINE_list("cases", list(_CASES), "The cases to run.")
_EPOCHS = flags.DEFINE_integer("epochs", 1, "Memory does not grow with them.")
_OUTPUT = flags.DEFINE_string("output", None, "A JSON file for the figures.")
flags.adopt_module_key_flags(binary)


def measure(name: str, epochs: int, accelerator: str) -> dict[str, Any]:
    rcf.use_accelerator(accelerator)
    method, shape, is_evaluated = _CASES[name]
    data = rcf.generate(*shape)
    started = time.perf_counter()
    if is_evaluated:
        split = rcf.split(data)
        model = rcf.fit(method, split.train, validation=split.validation, epochs=epochs)
        rcf.evaluate(model, split)
    else:
        rcf.fit(method, data, validation=False, epochs=epochs)
    return {
        "case": name,
        "seconds": round(time.perf_counter() - started, 1),
        "peak, GB": round(peak_memory() / 1e9, 2),
    }


def main() -> None:
    for name in set(_NAMES.value) - _CASES.keys():
        raise unknown_name("case", name, _CASES)
    rows = []
    for name in _NAMES.value:
        with concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as pool:
            rows.append(pool.submit(measure, name, _EPOCHS.value, flags.FLAGS.accelerator).result())
    terminal.print_grid([list(rows[0]), *([str(cell) for cell in row.values()] for row in rows)])
    if _OUTPUT.value:
        files.write_json(pathlib.Path(_OUTPUT.value), rows)


if __name__ == "__main__":
    binary.launch(main)
