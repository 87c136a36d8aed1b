"""Top-k over several devices. Their number is fixed at start-up, so this file runs itself."""

import concurrent.futures
import itertools
import os
import pathlib
import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy import sparse

from rcf_jax.kernels import catalogue
from rcf_jax.kernels.scoring import FactorScorer, Request

USERS = 21


@pytest.mark.parametrize("devices", [2, 8])
def test_shards_give_the_lists_of_one_device(devices):
    root = str(pathlib.Path(__file__).parents[2])
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices), "PYTHONPATH": root}
    done = subprocess.run(
        [sys.executable, __file__],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stdout) == (0, f"{devices} devices\n"), done.stderr


def problem(width, masked_share):
    """Whole numbers, which make many ties, and products that are exact in any order."""
    rng = np.random.default_rng(width)
    queries = rng.integers(-3, 4, (USERS, 4)).astype("f")
    items = (rng.integers(-2, 3, (width, 4)) * rng.integers(1, 4, (width, 1))).astype("f")
    bias, allowed = rng.integers(-3, 3, width).astype("f"), rng.random(width) < 0.8
    excluded, targets = (rng.random((USERS, width)) < share for share in (masked_share, 0.1))
    marks = (sparse.csr_array(np.float32(each)) for each in (excluded & False, excluded, targets))
    scores = np.where(allowed & ~excluded, queries @ items.T + bias, -np.inf)
    factors = lambda rows: queries[rows.user], items, bias
    return factors, Request(np.arange(USERS), *marks, allowed), scores


def check_lists():
    # One tile with shards that are all padding or shorter than k, and then several tiles.
    for (width, k), masked_share in itertools.product([(90, 70), (3000, 7)], [0.2, 0.999]):
        factors, request, scores = problem(width, masked_share)
        alone = FactorScorer(*factors, jax.devices()[:1]).top_k(request, k, 8)
        shared = FactorScorer(*factors, jax.devices())
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            for lists in pool.map(shared.top_k, [request] * 3, [k] * 3, [8] * 3):
                jax.tree.map(np.testing.assert_array_equal, lists, alone)
        np.testing.assert_allclose(alone.scores, -np.sort(-scores)[:, :k], 1e-6, 1e-30)
    loose = shared.top_k(request._replace(targets=None, approximate=True), k, 8)
    np.testing.assert_array_equal(loose.scores, -np.sort(-scores)[:, :k])


def check_layout():
    assert FactorScorer(*problem(90, 0)[0]).catalogue.tiles[0].mesh.size == 1
    tile = FactorScorer(*problem(20_000, 0)[0]).catalogue.tiles[0]
    widths = [shard.data.shape[1] for shard in tile.table.addressable_shards]
    assert widths == [tile.table.shape[1] // jax.device_count()] * jax.device_count()
    for platform, approximate in itertools.product(["tpu", "cuda"], [False, True]):
        step = jax.jit(catalogue.rank_tile, static_argnames=("k", "approximate"))
        traced = step.trace(tile, np.ones((8, 4), "f"), None, None, k=5, approximate=approximate)
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert ("ApproxTopK" in program) == approximate


if __name__ == "__main__":
    catalogue._CPU_TILES = (512, 512)
    check_lists()
    check_layout()
    print(jax.device_count(), "devices")
