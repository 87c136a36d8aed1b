import itertools
import pathlib
import shutil
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import struct

from rcf_jax import DivergenceError, InputError
from rcf_jax.objectives.losses import Losses
from rcf_jax.training import devices
from rcf_jax.training.checkpoints import Checkpoints
from rcf_jax.training.descent import descent
from rcf_jax.training.loop import train
from rcf_jax.training.phases import closed_form, sweeps
from rcf_jax.training.updates import CosineAdam, Update

KEY = jax.random.key(0)


def counting(name="count", **phase):
    return sweeps(name, lambda params, *_: {"n": params["n"] + 1}, **phase)


def from_zero(_):
    return {"n": jnp.zeros(())}


def peak_at(best):
    return lambda params: -abs(float(params["n"]) - best)


@pytest.mark.parametrize(("maps", "traces"), [(49, 1), (51, 2)])
def test_programs_are_dropped_before_memory_maps_run_out(maps, traces, tmp_path, monkeypatch):
    for name, text in (("_MAPS", "map\n" * maps), ("_MAP_LIMIT", "100\n")):
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(devices, name, tmp_path / name)
    traced = []
    program = jax.jit(lambda: traced.append(1))
    program()
    train([counting(epochs=1)], from_zero, None, KEY)
    program()
    assert len(traced) == traces


@pytest.mark.parametrize(
    ("keep", "kept", "stop"), [("best", 3, 3), ("last", 10, 10), ("average", 5.5, 10)]
)
def test_what_a_phase_keeps(keep, kept, stop):
    trained = train([counting(epochs=10, keep=keep)], from_zero, None, KEY, validate=peak_at(3))
    assert (trained.params["n"], trained.stops) == (pytest.approx(kept), (stop,))
    assert trained.score == pytest.approx(-abs(kept - 3))


def test_patience_stops_early_and_the_next_phase_starts_from_the_best():
    double = sweeps("double", lambda params, *_: {"n": 2 * params["n"]}, epochs=1, keep="last")
    phases = [counting(epochs=50, patience=4, validate_every=2), double]
    trained = train(phases, from_zero, None, KEY, validate=peak_at(6))
    assert (trained.params["n"], trained.stops) == (12, (6, 1))
    validated = [(e.phase, e.epoch) for e in trained.curve if e.validation is not None]
    assert validated == [*(("count", n) for n in (2, 4, 6, 8, 10)), ("double", 1)]


def test_a_closed_form_adds_to_the_parameters():
    trained = train(
        [closed_form("sum", lambda data: {"sum": data.sum()})], from_zero, np.ones(4), KEY
    )
    assert trained.params == {"n": 0, "sum": 4}


class Noise(struct.PyTreeNode):
    steps = 20

    def plan(self, key):
        return 0.01 * jax.random.normal(key, (self.steps,))

    def batch(self, line):
        return line


class Squared(struct.PyTreeNode):
    """Wants the parameter `name` to be slope × the parameter `other` + shift."""

    name: str = struct.field(pytree_node=False)
    other: str = struct.field(pytree_node=False)
    slope: float
    shift: float

    def __call__(self, params, noise, key, progress):
        error = params[self.name] - self.slope * params[self.other] - self.shift + noise
        return Losses(error**2, jnp.zeros(()), jnp.ones(()), jnp.zeros((), int))


class Momentum(struct.PyTreeNode):
    rate: float

    def __call__(self, progress):
        return optax.sgd(self.rate, momentum=0.5)


def players(_):
    return {"a": jnp.zeros(()), "b": jnp.zeros(()), "idle": jnp.ones(())}


def game(rate=0.05, **phase):
    first = Update(Squared("a", "b", 0.5, 1.0), CosineAdam(0.1), trains=("a",))
    second = Update(Squared("b", "a", -1.0, 4.0), Momentum(rate), trains=("b",))
    return descent("game", first, second, batches=lambda _: Noise(), **{"epochs": 12} | phase)


def test_two_optimisers_alternate_to_their_equilibrium():
    params = train([game()], players, [], KEY).params
    assert params == pytest.approx({"a": 2, "b": 2, "idle": 1}, abs=0.02)


def test_an_update_moves_only_its_own_parameters():
    assert train([game(rate=0.0)], players, [], KEY).params == pytest.approx(
        {"a": 1, "b": 0, "idle": 1}, abs=0.02
    )


def near_one(params):
    return -abs(float(params["b"]) - 1.9)


def test_a_replay_follows_the_planned_schedule_to_the_chosen_epoch(same_weights):
    chosen = train([game(rate=0.004)], players, [], KEY, validate=near_one)
    assert 1 < chosen.stops[0] < 12
    same_weights(
        train([game(rate=0.004)], players, [], KEY, stops=chosen.stops).params, chosen.params
    )


@pytest.mark.parametrize("reports", [2, 5, 7, 12])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, reports):
    phases = [game(epochs=4, keep="average"), game(rate=0.004, patience=9)]
    unbroken = train(phases, players, [], KEY, validate=near_one)
    seen = itertools.count(1)

    def interrupt(phase, epoch):
        if next(seen) == reports:
            raise KeyboardInterrupt

    options = {"validate": near_one, "checkpoints": Checkpoints(tmp_path, min_seconds=0)}
    with pytest.raises(KeyboardInterrupt):
        train(phases, players, [], KEY, report=interrupt, **options)
    rerun = []
    resumed = train(phases, players, [], KEY, report=lambda _, e: rerun.append(e), **options)
    assert resumed == unbroken
    assert tuple(rerun) == unbroken.curve[reports - 1 :]
    assert train(phases, players, [], KEY, **options) == unbroken
    assert len(list(tmp_path.iterdir())) == 1


def test_a_full_disk_stops_the_run_and_it_resumes(tmp_path, monkeypatch):
    def fill_the_disk(phase, epoch):
        if epoch.epoch == 3:
            usage = shutil.disk_usage(tmp_path)._replace(free=0)
            monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)

    checkpoints = Checkpoints(tmp_path, min_seconds=0)
    with pytest.raises(InputError, match="no room"):
        train([game(epochs=4)], players, [], KEY, checkpoints=checkpoints, report=fill_the_disk)
    monkeypatch.undo()
    assert checkpoints.latest()["epoch"] == 2
    resumed = train([game(epochs=4)], players, [], KEY, checkpoints=checkpoints)
    assert resumed == train([game(epochs=4)], players, [], KEY)


def test_divergence_names_the_step_and_spares_the_last_checkpoint(tmp_path):
    checkpoints = Checkpoints(tmp_path, min_seconds=0)
    with pytest.raises(DivergenceError, match=r"at step \d+ \(epoch 2 .*learning rate"):
        train([game(rate=3.0)], players, [], KEY, checkpoints=checkpoints)
    saved = checkpoints.latest()
    assert saved["epoch"] == 1
    assert np.isfinite(saved["params"]["b"])


def test_sigterm_saves_the_epoch_and_then_ends_the_run(tmp_path):
    def notify(phase, epoch):
        if epoch.epoch == 2:
            assert callable(signal.getsignal(signal.SIGTERM))
            signal.raise_signal(signal.SIGTERM)

    checkpoints = Checkpoints(tmp_path, min_seconds=1e9)
    with pytest.raises(SystemExit, match="143"):
        train([counting(epochs=5)], from_zero, None, KEY, checkpoints=checkpoints, report=notify)
    assert checkpoints.latest()["epoch"] == 2
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert train([counting(epochs=5)], from_zero, None, KEY, checkpoints=checkpoints).stops == (5,)


def test_a_damaged_checkpoint_is_named(tmp_path):
    Checkpoints(tmp_path).save({"params": {"x": np.ones(3)}}, {})
    for path in filter(pathlib.Path.is_file, (tmp_path / "1").rglob("*")):
        path.write_bytes(b"")
    with pytest.raises(InputError, match="cannot be read"):
        Checkpoints(tmp_path).latest()
