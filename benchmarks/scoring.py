"""Times exact top-k beside faiss, implicit and PyTorch, from factors to lists on the host.

python -m benchmarks.scoring [--cases=gowalla,random,grid,millions] [--users=1,64 --dims=128]
"""

import itertools
from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np
from absl import flags
from scipy import sparse

import rcf_jax as rcf
from benchmarks import harness, roofline
from benchmarks.harness import Row
from benchmarks.peers.timing import timed
from rcf_jax.kernels.compiling import on_cpu
from rcf_jax.kernels.scoring import FactorScorer, Request
from rcf_jax.settings import checked

_DTYPES = {"float32": jnp.float32, "bfloat16": jnp.bfloat16}
_SIZES = (
    flags.DEFINE_list("users", "1,64,1024", "The grid's numbers of users."),
    flags.DEFINE_list("items", "4096,102400", "The grid's numbers of items."),
    flags.DEFINE_list("dims", "64,256", "The grid's lengths of a vector."),
    flags.DEFINE_list("ks", "10,100", "The grid's lengths of a list."),
)
_GRID_DTYPES = flags.DEFINE_multi_enum("dtype", list(_DTYPES), list(_DTYPES), "The grid's types.")
flags.adopt_module_key_flags(harness)

_ALL_PEERS = ("faiss", "implicit", "torch")


def gowalla() -> Iterator[Row]:
    """Trained factors, whose norms differ enough for pruning, with seen items masked."""
    data = harness.load("gowalla")
    params = rcf.fit("ials", data, validation=False, dim=64, progress=False).params
    users, items = np.asarray(params["users"]), np.asarray(params["items"])
    for count in (1, 64, 4096):
        yield from _compare("Gowalla", users[:count], items, 20, data.seen[:count])
    yield from _compare("Gowalla", users, items, 20, data.seen, _ALL_PEERS)
    yield from _compare("Gowalla", users, items.astype(jnp.bfloat16), 20, data.seen)


def random() -> Iterator[Row]:
    users, items = _normal(4096, 102_400, 64)
    yield from _compare("random", users, items, 10, peers=_ALL_PEERS)


def grid() -> Iterator[Row]:
    sizes = (checked(flag.name, flag.value, tuple[int, ...], at_least=1) for flag in _SIZES)
    for (*shape, k), dtype in itertools.product(itertools.product(*sizes), _GRID_DTYPES.value):
        users, items = _normal(*shape)
        yield from _compare("random", users, items.astype(_DTYPES[dtype]), min(k, len(items)))


def millions() -> Iterator[Row]:
    """Norms that are nearly equal, which is the worst case, and then log-normal ones."""
    users, items = _normal(256, 2_000_000, 64)
    seen = sparse.random_array((len(users), len(items)), density=5e-5, dtype="f", rng=0).tocsr()
    for count in (1, len(users)):
        yield from _compare("random", users[:count], items, 10, seen[:count])
    items *= np.random.default_rng(1).lognormal(0, 0.5, (len(items), 1))
    for count in (1, len(users)):
        yield from _compare("uneven norms", users[:count], items, 10, seen[:count])


def _normal(users: int, items: int, dim: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal((count, dim), np.float32) for count in (users, items)]


def _compare(
    name: str,
    users: np.ndarray,
    items: np.ndarray,
    k: int,
    seen: sparse.csr_array | None = None,
    peers: Sequence[str] = ("faiss",),
) -> Iterator[Row]:
    """The peers multiply the same numbers, in float32."""
    work = f"{name}, {len(users):,} × {len(items):,} × {items.shape[1]}, top-{k}, {items.dtype}"
    users, least = users.astype(items.dtype), roofline.product_seconds(users, items)
    nothing = sparse.csr_array((len(users), len(items)), dtype=np.float32)
    seen = nothing if seen is None else seen
    scorer = FactorScorer(lambda rows: users[rows.user], items)
    request = Request(np.arange(len(users)), nothing, seen)
    ours = timed(lambda: scorer.top_k(request, k).scores, repeats=5 if least > 0.01 else 25)
    devices = 1 if on_cpu() else scorer.catalogue.tiles[0].mesh.size
    limits = {
        "share of roofline": least / ours.seconds / devices,
        "limit, TFLOP/s": roofline.operations_per_second(items.dtype) / 1e12,
        "limit, GB/s": roofline.bytes_per_second() / 1e9,
    }
    for peer in peers if on_cpu() else ("torch",):
        theirs = harness.peer(
            "fast",
            f"{peer}_top_k",
            users=np.asarray(users, np.float32),
            items=np.asarray(items, np.float32),
            k=k,
            indptr=seen.indptr,
            indices=seen.indices,
            device=harness.torch_device(),
        )
        # faiss cannot mask, so it is checked against lists that are not masked either.
        found = scorer.top_k(request._replace(excluded=None) if peer == "faiss" else request, k)
        listed = np.asarray(items, np.float32)[found.items]  # so that the items are checked too
        scores = np.einsum("ud,ukd->uk", np.asarray(users, np.float32), listed)
        yield Row(work, ours._replace(result=scores), peer, theirs, None, _same, limits)


def _same(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return np.allclose(ours, theirs, 1e-4, 1e-5 * np.abs(theirs[np.isfinite(theirs)]).max())


if __name__ == "__main__":
    harness.launch({case.__name__: case for case in (gowalla, random, grid, millions)})
