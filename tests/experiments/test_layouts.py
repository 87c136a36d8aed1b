"""One job on 1, 2 and 8 CPU devices, and in two processes on the loopback address."""

import functools
import json
import signal
import socket

import jax
import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf

# Neither 301 users nor these batches divide among the devices.
DATASET = "synthetic:users=301,items=160,rows=5000"
APR = {"dim": 8, "epochs": 4, "batch_size": 1001, "denoise": "truncated"}
STUDY = f"""
metrics = ["ndcg@100"]
datasets = [{{name = "{DATASET}"}}]

[[variants]]
model = "apr"
settings = {{dim = 8, epochs = 4, batch_size = 1001, denoise = "truncated"}}

[[variants]]
model = "wae"
settings = {{latent = 8, epochs = 3, batch_size = 101}}

[[variants]]
model = "mf"
settings = {{dim = 6, epochs = 3, batch_size = 424, penalty = 0.04}}
"""

# Counts small tables as large, saves after every epoch, and notes where each epoch left the
# parameters. STOP names a process, and a signal that it sends itself in its second epoch.
PROBE = """
import os, signal
import jax
from rcf_jax.training import checkpoints, loop, mesh, replicas

mesh._LARGE_BYTES = 2048
checkpoints.Checkpoints.due = lambda self: "STOP" in os.environ
advance, across, epochs = loop._advance, replicas._across, []

def note(*facts):
    with open(f"notes-{jax.process_index()}", "a") as file:
        print(*facts, file=file)

def noted(run, phase, *others):
    advance(run, phase, *others)
    largest = max(jax.tree.leaves(run.params), key=lambda leaf: leaf.size)
    note(phase.name, run.epoch, largest.size // largest.addressable_data(0).size)
    epochs.append(run.epoch)
    process, _, name = os.environ.get("STOP", "").partition(":")
    if len(epochs) == 2 and process == str(jax.process_index()):
        signal.raise_signal(signal.Signals[name])

loop._advance = noted
replicas._across = lambda program, devices: note("pmap", len(devices)) or across(program, devices)
"""


@pytest.fixture
def job(start, tmp_path):
    """Starts a binary in each of some processes that have some devices each."""
    (tmp_path / "probe.py").write_text(PROBE)
    (tmp_path / "study.toml").write_text(STUDY)
    started = []

    def launch(name, *flags, devices=1, processes=1, **variables):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        variables |= {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_COORDINATOR_BIND_ADDRESS": address}
        for number in range(processes):
            hosts = f"--coordinator={address} --num_processes={processes} --process_id={number}"
            own = *flags, "--plugin=probe.py", "--workdir=out", *hosts.split() * (processes > 1)
            started.append(start(name, *own, cwd=tmp_path, variables=variables))
        return started[-processes:]

    yield launch
    for process in started:
        process.kill()
        process.wait()


def finish(process, status=0):
    out, errors = process.communicate(timeout=600)
    assert process.returncode == status, errors
    return out, errors


def take_notes(folder):
    notes = (folder / "notes-0").read_text().splitlines()
    (folder / "notes-0").unlink()
    return notes


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """The study on one device, for a number of seeds."""
    folder = tmp_path_factory.mktemp("alone")
    (folder / "study.toml").write_text(STUDY)
    return functools.partial(rcf.compare, folder / "study.toml", None, folder, side_by_side=False)


def assert_same_figures(folder, expected):
    found = pd.read_csv(folder / "results.csv")
    assert found["variant"].tolist() == ["apr", "wae", "mf"]
    np.testing.assert_allclose(found["mean"], expected.results["mean"], atol=2e-4)


@pytest.mark.parametrize(("devices", "processes"), [(2, 1), (8, 1), (1, 2)])
def test_every_layout_gives_the_same_metrics(job, alone, tmp_path, devices, processes):
    flags = "--study=study.toml", "--seeds=1"
    started = job("compare", *flags, devices=devices, processes=processes)
    (out, _), *others = map(finish, started)
    assert_same_figures(tmp_path / "out", alone(seeds=1))
    assert {note.split()[-1] for note in take_notes(tmp_path)} == {str(devices * processes)}
    assert "The tables are in" in out
    assert not any("The tables" in out or "seed 0" in errors for out, errors in others)


def test_seeds_take_a_device_each(job, alone, tmp_path):
    finish(*job("compare", "--study=study.toml", "--seeds=2", devices=2))
    assert_same_figures(tmp_path / "out", alone(seeds=2))
    assert take_notes(tmp_path).count("pmap 2") == 6 + 3 + 3


def test_a_job_survives_a_kill_and_a_notice_on_changing_layouts(job, tmp_path):
    flags = f"--dataset={DATASET}", "--model=apr", *(f"--set={k}={v}" for k, v in APR.items())

    first, second = job("run", *flags, processes=2, STOP="1:SIGKILL")
    finish(second, -signal.SIGKILL)
    first.kill()  # it would wait for the other's heartbeat
    first.communicate()
    assert take_notes(tmp_path)[0] == "bpr 1 2"

    # The first epoch was saved, and the second is lost. A notice to either process loses nothing.
    for process in job("run", *flags, devices=2, processes=2, STOP="1:SIGTERM"):
        finish(process, 128 + signal.SIGTERM)
    assert take_notes(tmp_path) == ["bpr 2 4", "adversarial 1 4"]

    finish(*job("run", *flags))
    assert take_notes(tmp_path) == [f"adversarial {epoch} 1" for epoch in (2, 3, 4)]
    split = rcf.split(rcf.load(DATASET))
    unbroken = rcf.fit("apr", split.train, validation=split.validation, **APR)
    resumed = rcf.restore(tmp_path / "out" / "model")
    for side in ("users", "items"):
        np.testing.assert_allclose(
            *jax.device_get([m.params[side] for m in (resumed, unbroken)]), atol=1e-3
        )
    record = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert record["test"]["ndcg@100"] == pytest.approx(
        rcf.evaluate(unbroken, split).summary["ndcg@100"], abs=2e-4
    )


def test_a_process_with_other_data_stops_the_job(job, tmp_path):
    """The plug-in shrinks the second process's data, as a stale file on its host would."""
    (tmp_path / "stale.py").write_text(
        "import jax\n"
        "from rcf_jax.studies import datasets\n"
        "load = datasets.load\n"
        "datasets.load = lambda *a, **k: load(*a, **k).take(slice(jax.process_index(), None))\n"
    )
    flags = "--models=popular", f"--dataset={DATASET}", "--seeds=1", "--plugin=stale.py"
    for process in job("compare", *flags, processes=2):
        process.communicate(timeout=120)
        assert process.returncode
    assert not (tmp_path / "out" / "cells").exists()
