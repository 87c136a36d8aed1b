import os
import pathlib
import subprocess
import sys
from typing import ClassVar

import hypothesis
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import rcf_jax as rcf
from rcf_jax.methods.sifting import Sifted, SiftingMethod
from rcf_jax.training import devices, loop
from rcf_jax.training.phases import closed_form

ROOT = pathlib.Path(__file__).parent.parent

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=30
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def room_for_programs():
    """Makes room sooner than the loop would, so that no test loses its programs half way."""
    devices.make_room_for_programs(0.4)


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("RCF_DATA_DIR"):
        pytest.skip("RCF_DATA_DIR does not name a folder of public data sets")
    return pathlib.Path(os.environ["RCF_DATA_DIR"])


@pytest.fixture(scope="session")
def data():
    return rcf.generate(users=300, items=160, rows=5000)


@pytest.fixture(scope="session")
def split(data):
    return rcf.split(data)


@pytest.fixture(scope="session")
def pairs():
    """Loads text such as "a:x,y b:x", in which user a has items x and y."""

    def frame(text):
        users = (part.split(":") for part in text.split())
        rows = [(user, item) for user, items in users for item in items.split(",")]
        return pd.DataFrame(rows, columns=["user", "item"])

    return lambda text, **parts: rcf.load(frame(text), **{k: frame(v) for k, v in parts.items()})


@pytest.fixture(scope="session")
def same_weights():
    """Asserts that two sets of parameters are equal, which only the CPU promises bit for bit."""

    def check(first, second):
        if jax.default_backend() != "cpu":
            pytest.skip("an accelerator adds in no fixed order")
        jax.tree.map(np.testing.assert_array_equal, first, second)

    return check


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """Starts a binary on the CPU, with a compilation cache that belongs to the tests."""
    cache = tmp_path_factory.mktemp("compiled")
    settings = {"PYTHONPATH": ROOT, "JAX_COMPILATION_CACHE_DIR": cache, "JAX_PLATFORMS": "cpu"}
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    environment["PYTHONPATH"] += os.pathsep + os.environ.get("PYTHONPATH", "")

    def launch(name, *flags, variables=None, **options):
        command = [sys.executable, "-m", f"experiments.{name}", *map(str, flags)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        own = environment | (variables or {})
        return subprocess.Popen(command, env=own, text=True, **pipes, **options)

    return launch


@pytest.fixture(scope="session")
def binary(start):
    """Runs a binary to its end, and checks whether it succeeded."""

    def finish(name, *flags, fails=False, **options):
        process = start(name, *flags, **options)
        out, errors = process.communicate(timeout=300)
        assert (process.returncode != 0) == fails, errors
        assert "Traceback" not in errors
        return subprocess.CompletedProcess(process.args, process.returncode, out, errors)

    return finish


class Rarity(SiftingMethod):
    """Takes a row for noise by how few users have its item, and ranks by popularity."""

    parts: ClassVar = {"counting": {"power": 0}}
    power: float = 1.0

    def phases(self, data):
        def count(data):
            inputs = self.inputs(data)
            rows = {"data": inputs.data, "indices": inputs.indices, "indptr": inputs.indptr}
            return rows | {"counts": np.float32(data.positives.sum(axis=0)) ** self.power}

        return [closed_form("count", count)]

    def scorer(self, params):
        return rcf.METHODS["popular"]().scorer(params)

    def sifted(self, params):
        *arrays, counts = (np.asarray(params[x]) for x in ("data", "indices", "indptr", "counts"))
        inputs = sparse.csr_array(tuple(arrays), (len(arrays[2]) - 1, len(counts)))
        rows, lengths = 10 / (10 + counts[inputs.indices]), np.diff(inputs.indptr)
        sums = np.bincount(np.arange(len(lengths)).repeat(lengths), rows, len(lengths))
        return Sifted(inputs, rows, sums / np.maximum(lengths, 1))


@pytest.fixture
def rarity(monkeypatch):
    """A tiny sifting method, which is registered as "rarity" during the test."""
    monkeypatch.setitem(rcf.METHODS, "rarity", Rarity)
    return Rarity


@pytest.fixture
def trainings(monkeypatch):
    """The rows of each training so far."""
    calls, train = [], loop.train
    monkeypatch.setattr(loop, "train", lambda *a, **k: calls.append(a[2]) or train(*a, **k))
    return calls
