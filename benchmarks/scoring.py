"""Times exact top-k beside faiss, implicit and PyTorch, from factors to lists on the host.

python -m benchmarks.scoring [--cases=gowalla,random]
"""

from collections.abc import Iterator

import numpy as np
from absl import flags
from scipy import sparse

import rcf_jax as rcf
from benchmarks import harness
from benchmarks.harness import Row
from benchmarks.peers.timing import timed
from rcf_jax.kernels.compiling import on_cpu
from rcf_jax.kernels.scoring import FactorScorer, Request

flags.adopt_module_key_flags(harness)


def gowalla() -> Iterator[Row]:
    data = harness.load("gowalla")
    params = rcf.fit("ials", data, validation=False, dim=64).params
    users, items = np.asarray(params["users"]), np.asarray(params["items"])
    yield from _compare("top-20, Gowalla, iALS factors, d=64", users, items, data.seen, 20)


def random() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    users, items = (rng.standard_normal((n, 64), np.float32) for n in (4096, 102_400))
    nothing = sparse.csr_array((len(users), len(items)), dtype=np.float32)
    yield from _compare("top-10, random, 4,096 × 102,400 × 64", users, items, nothing, 10)


def _compare(
    work: str, users: np.ndarray, items: np.ndarray, seen: sparse.csr_array, k: int
) -> Iterator[Row]:
    scorer = FactorScorer(lambda rows: users[rows.user], items)
    request = Request(np.arange(len(users)), sparse.csr_array(seen.shape, dtype=np.float32), seen)
    ours = timed(lambda: scorer.top_k(request, k).scores)

    def agreement(found: np.ndarray, theirs: np.ndarray) -> str:
        return f"{np.isclose(found, theirs, 1e-4, 1e-6).mean():.2%} of scores agree"

    def agreement_unmasked(_: np.ndarray, theirs: np.ndarray) -> str:
        return agreement(scorer.top_k(request._replace(excluded=None), k).scores, theirs)

    for name in ("faiss", "implicit", "torch") if on_cpu() else ("torch",):
        theirs = harness.peer(
            "fast",
            f"{name}_top_k",
            users=users,
            items=items,
            k=k,
            indptr=seen.indptr,
            indices=seen.indices,
            device=harness.torch_device(),
        )
        yield Row(work, ours, name, theirs, agreement_unmasked if name == "faiss" else agreement)


if __name__ == "__main__":
    harness.launch({"gowalla": gowalla, "random": random})
