"""Times reading and training beside RecBole, PyTorch and irspack, with the same model sizes.

python -m benchmarks.training [--cases=read,multvae,multvae_large,ials]
"""

import contextlib
import dataclasses
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from absl import flags

import rcf_jax as rcf
from benchmarks import harness
from benchmarks.harness import Row
from benchmarks.peers.timing import Timing, timed
from rcf_jax.methods.multvae import MultVAE
from rcf_jax.training.phases import State

flags.adopt_module_key_flags(harness)

_EPOCHS, _BATCH_SIZE = 6, 500


def read() -> Iterator[Row]:
    with _atomic_file(harness.load("ml-1m")) as folder:
        ours = timed(lambda: len(rcf.split(rcf.load(folder / "rows" / "rows.inter")).train))
        theirs = harness.peer("recbole", "read_and_split", folder=str(folder))
    yield Row("read and split ML-1M", ours, "RecBole", theirs, "{:,} and {:,} training rows".format)


def multvae() -> Iterator[Row]:
    data = harness.load("ml-1m")
    row = _beside_torch("Mult-VAE epoch, ML-1M", rcf.split(data).train)
    yield row
    if harness.on_cpu():
        with _atomic_file(data) as folder:
            theirs = harness.peer("recbole", "multvae", folder=str(folder), epochs=_EPOCHS)
        yield row._replace(peer="RecBole", theirs=theirs)


def multvae_large() -> Iterator[Row]:
    """ML-20M's items and density. A step does not depend on the number of users."""
    data = rcf.generate(users=10 * _BATCH_SIZE, items=20_108, rows=365_000)
    yield _beside_torch("10 Mult-VAE steps, synthetic, ML-20M's shape", data)


def ials() -> Iterator[Row]:
    split = rcf.split(harness.load("ml-1m-ncf"))
    method = rcf.METHODS["ials"]().replace(dim=192, penalty=0.007, unobserved_weight=0.3, epochs=12)
    ours = timed(lambda: rcf.fit(method, split.train, validation=False, progress=False), repeats=2)
    settings = {"n_components": 192, "reg": 0.007, "alpha0": 0.3, "train_epochs": 12}
    theirs = harness.peer("fast", "irspack_ials", **_matrix(split.train), **settings)

    def quality(model: rcf.Model, items: np.ndarray) -> str:
        models = model, dataclasses.replace(model, params={"items": items})
        found = [
            rcf.evaluate(each, split, 10, on="validation").summary["ndcg@10"] for each in models
        ]
        return "validation NDCG@10 {:.3f} and {:.3f}".format(*found)

    yield Row("iALS, d=192, 12 sweeps, NCF split", ours, "irspack", theirs, quality)


def _beside_torch(work: str, data: rcf.Interactions) -> Row:
    options = {"batch_size": _BATCH_SIZE, "epochs": _EPOCHS}
    paper = {"hidden": (600,), "latent": 200, "dropout": 0.5, "beta": 0.2, "learning_rate": 0.001}
    ours = _epochs(MultVAE(anneal=0, weight_decay=0).replace(**paper, **options), data)
    device = harness.torch_device()
    theirs = harness.peer("fast", "torch_multvae", **_matrix(data), **options, device=device)
    return Row(work, ours, "PyTorch", theirs, "loss {:.1f} and {:.1f}".format)


def _epochs(method: rcf.Method, data: rcf.Interactions) -> Timing:
    [phase], key = method.phases(data), jax.random.key(0)
    params, prepared = method.init(data, key), phase.prepare(data)
    state = State(params, phase.init(params, prepared), 0)

    def epoch() -> float:
        nonlocal state
        state, losses = phase.run_epoch(state, prepared, jax.random.fold_in(key, state.epoch))
        return float(np.asarray(losses).mean())

    return timed(epoch, phase.epochs - 1)


def _matrix(data: rcf.Interactions) -> dict[str, Any]:
    return {"indptr": data.seen.indptr, "indices": data.seen.indices, "width": data.shape[1]}


@contextlib.contextmanager
def _atomic_file(data: rcf.Interactions) -> Iterator[pathlib.Path]:
    """A folder that holds the rows in RecBole's format."""
    header = ["user_id:token", "item_id:token", "rating:float", "timestamp:float"]
    with tempfile.TemporaryDirectory() as scratch:
        path = pathlib.Path(scratch, "rows", "rows.inter")
        path.parent.mkdir()
        data.to_frame().to_csv(path, sep="\t", index=False, header=header, float_format="%.0f")
        yield pathlib.Path(scratch)


if __name__ == "__main__":
    harness.launch({"read": read, "multvae": multvae, "multvae_large": multvae_large, "ials": ials})
