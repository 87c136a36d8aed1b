import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rcf_jax as rcf
from rcf_jax.training import mesh, replicas


@pytest.fixture
def groups(monkeypatch):
    """For each program that ran, its replicas and its width. There is one device."""
    together, seen = replicas._together, []
    monkeypatch.setattr(mesh, "_limit", 1)
    monkeypatch.setattr(
        replicas,
        "_together",
        lambda calls, width: seen.append((len(calls), width)) or together(calls, width),
    )
    return seen


def test_seeds_side_by_side_equal_those_one_by_one(data, tmp_path, groups):
    methods = [rcf.METHODS["bpr"](dim=8, epochs=3), rcf.METHODS["multvae"](latent=8, epochs=3)]
    apart, together = (
        rcf.compare([*methods, "popular"], data, tmp_path / str(way), seeds=3, side_by_side=way)
        for way in (False, True)
    )
    assert groups == [(3, 3)] * 6
    assert not together.failures
    np.testing.assert_allclose(together.results["mean"], apart.results["mean"], atol=2e-4)


def add(total, steps):
    return total + steps


def counting(size, epochs, steps=1):
    total = jnp.zeros(size)
    for _ in range(epochs):
        total = replicas.team().run(add, (total,), steps)
    return total.tolist()


def test_replicas_may_differ_stop_early_and_fail(groups):
    def failing():
        counting(1, 1)
        raise rcf.DivergenceError("diverged")

    plans = [(1, 3), (1, 2), (2, 1), (1, 1, 5)]
    jobs = [functools.partial(counting, *plan) for plan in plans]
    failed, *outcomes = replicas.side_by_side([failing, *jobs])
    assert [outcome() for outcome in outcomes] == [[3], [2], [1, 1], [5]]
    assert sorted(groups) == [(1, 1), (1, 1), (1, 3), (2, 3), (3, 3)]
    with pytest.raises(rcf.DivergenceError):
        failed()


def test_a_failing_program_fails_every_replica(groups):
    def job():
        replicas.team().run(jnp.dot, (jnp.zeros(2), jnp.zeros(3)), 1)

    for outcome in replicas.side_by_side([job, job]):
        with pytest.raises(TypeError):
            outcome()


@pytest.mark.parametrize(
    ("platform", "devices", "processes", "rows", "width"),
    [
        ("cpu", 1, 1, 10**5, 1),
        ("gpu", 1, 1, 10**5, 8),
        ("tpu", 4, 1, 10**5, 4),
        ("tpu", 4, 1, 10**7, 1),
        ("tpu", 4, 2, 10**5, 1),
    ],
)
def test_when_seeds_go_side_by_side(monkeypatch, platform, devices, processes, rows, width):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    monkeypatch.setattr(jax, "process_count", lambda: processes)
    monkeypatch.setattr(mesh, "training_devices", lambda: [None] * devices)
    assert replicas.width(rows, 1000, None) == width
