"""Times reading and training beside other libraries, with the same model sizes.

python -m benchmarks.training [--cases=read,multvae]
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from absl import flags

import rcf_jax as rcf
from benchmarks import harness
from benchmarks.harness import Row, within
from benchmarks.peers.timing import Timing, fewest_epochs, timed
from rcf_jax.evaluation.ranking import RankingTask
from rcf_jax.kernels.compiling import on_cpu
from rcf_jax.kernels.scoring import FactorScorer, Scorer
from rcf_jax.metrics.ranking import ndcg
from rcf_jax.training.phases import State

flags.adopt_module_key_flags(harness)

_EPOCHS, _BATCH_SIZE = 6, 500
_BY_USERS = {"train_batch_size": _BATCH_SIZE, "train_neg_sample_args": None}
_BY_PAIRS = {"train_batch_size": 8192}
_IMPLICIT_BEST = {"factors": 64, "iterations": 100, "learning_rate": 0.01, "regularization": 0.01}
_LOSSES = "loss {:.4g} and {:.4g}".format


def read() -> Iterator[Row]:
    with harness.atomic_file(harness.load("ml-1m")) as folder:
        ours = timed(lambda: len(rcf.split(rcf.load(folder / "rows" / "rows.inter")).train))
        theirs = harness.peer("recbole", "read_and_split", folder=str(folder))
    quality = "{:,} and {:,} training rows".format
    yield Row("read and split ML-1M", ours, "RecBole", theirs, quality, within(0))


def multvae() -> Iterator[Row]:
    data = harness.load("ml-1m")
    row = _beside_torch("Mult-VAE epoch, ML-1M", rcf.split(data).train)
    yield row
    if on_cpu():
        # RecBole halves its latent_dimension.
        sizes = {"mlp_hidden_size": [600], "latent_dimension": 400} | _BY_USERS
        theirs = _recbole("epochs", data, model="MultiVAE", count=_EPOCHS, settings=sizes)
        yield row._replace(peer="RecBole", theirs=theirs, agree=None)  # it draws far less noise


def multvae_large() -> Iterator[Row]:
    """ML-20M's items and density. A step does not depend on the number of users."""
    data = rcf.generate(users=10 * _BATCH_SIZE, items=20_108, rows=365_000)
    yield _beside_torch("10 Mult-VAE steps, synthetic, ML-20M's shape", data)


def ials() -> Iterator[Row]:
    split = rcf.split(harness.load("ml-1m-ncf"))
    method = _method("ials", dim=192, penalty=0.007, unobserved_weight=0.3, epochs=12)
    ours = timed(lambda: rcf.fit(method, split.train, validation=False, progress=False), repeats=2)
    settings = {"n_components": 192, "reg": 0.007, "alpha0": 0.3, "train_epochs": 12}
    theirs = harness.peer("fast", "irspack_ials", **_matrix(split.train), **settings)

    def validated(timing: Timing, items: Any) -> Timing:
        model = dataclasses.replace(fitted, params={"items": items})
        found = rcf.evaluate(model, split, 10, on="validation")
        return timing._replace(result=found.summary["ndcg@10"])

    fitted, quality = ours.result, "validation NDCG@10 {:.3f} and {:.3f}".format
    ours = validated(ours, fitted.params["items"])
    theirs = theirs and validated(theirs, theirs.result)
    yield Row("iALS, d=192, 12 sweeps, NCF split", ours, "irspack", theirs, quality, within(0.02))


def recvae() -> Iterator[Row]:
    data, options = harness.load("ml-1m"), {"batch_size": _BATCH_SIZE, "learning_rate": 5e-4}
    method = _method("recvae", width=600, depth=5, gamma=0.005, epochs=3, **options)
    ours = _epochs(method, rcf.split(data).train)
    theirs = _recbole("recvae_epochs", data, count=3, settings=_BY_USERS)
    yield Row("RecVAE epoch, ML-1M", ours, "RecBole", theirs, _LOSSES)


def bpr() -> Iterator[Row]:
    data = harness.load("ml-1m")
    train, method = rcf.split(data).train, _method("bpr", dim=64, epochs=_EPOCHS)
    ours, work = _epochs(method, train), "BPR epoch, d=64, ML-1M"
    theirs = harness.peer("fast", "implicit_bpr", **_matrix(train), factors=64, iterations=20)
    theirs = theirs and theirs._replace(seconds=theirs.seconds / 20)
    yield Row(work, ours, "implicit", theirs, lambda *_: "see bpr_quality")
    theirs = _recbole("epochs", data, model="BPR", count=3, settings=_BY_PAIRS)
    yield Row(work, ours, "RecBole", theirs, _LOSSES)
    adversarial = _epochs(method.replace(relative_adversarial=0.08), train)
    yield Row("APR epoch, d=64, ML-1M", adversarial, "our BPR", ours, _LOSSES)


def bpr_tables() -> Iterator[Row]:
    """The same number of rows, so the same steps, on tables of two sizes."""
    method = _method("bpr", dim=64, epochs=_EPOCHS)
    small, large = (_epochs(method, rcf.generate(n, n, 1_000_000)) for n in (50_000, 500_000))
    yield Row("BPR epoch, 500,000 users and items", large, "ours at 50,000", small, _LOSSES)


def bpr_quality() -> Iterator[Row]:
    """implicit at the settings that validated best, and our fewest epochs that do as well."""
    split = rcf.split(harness.load("ml-1m-ncf"))
    theirs = harness.peer("fast", "implicit_bpr", **_matrix(split.train), **_IMPLICIT_BEST)
    if theirs is None:
        return
    users, items = np.split(theirs.result, [split.train.shape[0]])
    task = RankingTask.of(split.validation)

    def validated(scorer: Scorer) -> float:
        return float(ndcg(task.rank(scorer, 10).hits, task.target_counts, 10).mean())

    goal = validated(FactorScorer(lambda rows: users[rows.user], items))
    for epochs in (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96):
        method = _method("bpr", dim=64, epochs=epochs)
        fit = functools.partial(rcf.fit, method, split.train, validation=False, progress=False)
        ours = timed(fit, repeats=1)
        if (reached := validated(ours.result.scorer)) >= goal:
            break
    quality = f"validation NDCG@10 {reached:.3f} in {epochs} epochs, and {goal:.3f}"
    work = "BPR to implicit's best, NCF split"
    yield Row(work, ours, "implicit", theirs, lambda *_: quality, lambda *_: reached >= goal)


def neumf() -> Iterator[Row]:
    """RecBole's sizes, and its one negative for each positive."""
    data = harness.load("ml-1m")
    split = rcf.split(data)
    method = _method("neumf", dim=64, mlp_dim=64, hidden=(128, 64), negatives=1, epochs=3)
    settings = _BY_PAIRS | {"dropout_prob": 0.0, "eval_batch_size": 2**15}
    ours = _epochs(method, split.train)
    theirs = _recbole("epochs", data, model="NeuMF", count=2, settings=settings)
    yield Row(
        "NeuMF epoch, ML-1M", ours, "RecBole", theirs, "loss {:.3g} a pair, {:.3g} a row".format
    )
    model = rcf.fit(method, split.train, validation=False, epochs=1, progress=False)
    ours = timed(lambda: rcf.evaluate(model, split, 10), repeats=1)
    theirs = _recbole("full_ranking", data, model="NeuMF", settings=settings)
    yield Row("NeuMF full ranking, ML-1M", ours, "RecBole", theirs, lambda *_: "not compared")


def mf() -> Iterator[Row]:
    """Each library at the settings that were quickest to validate well, from rows in memory."""
    split, goal = rcf.split(harness.load("ml-1m"), "holdout"), 0.855
    method = _method(
        "mf", dim=30, learning_rate=0.125, penalty=0.025, shrinkage=1.5, deviation=0.02
    )
    train = split.train_and_validation
    ours = fewest_epochs(
        lambda epochs: rcf.fit(method, train, validation=False, epochs=epochs, progress=False),
        lambda model: rcf.evaluate(model, split).summary["rmse"],
        goal,
        range(2, 41),
    )
    rows = {
        name: np.column_stack([part.user, part.item, part.ratings.data])
        for name, part in (("train", train), ("test", split.test))
    }
    quality = "RMSE {0[1]:.4f} in {0[0]:.0f} epochs, and {1[1]:.4f} in {1[0]:.0f}".format

    def same_error(ours: Any, theirs: Any) -> bool:
        return within(0.01)(ours[1], theirs[1])

    for name, job, settings in (
        (
            "Surprise",
            "surprise_svd",
            {"n_factors": 32, "lr_all": 0.02, "reg_all": 0.04, "init_std_dev": 0.01},
        ),
        ("Cornac", "cornac_mf", {"k": 32, "learning_rate": 0.02, "lambda_reg": 0.04}),
    ):
        theirs = harness.peer("ratings", job, goal=goal, **rows, **settings)
        yield Row(f"MF to RMSE {goal}, ML-1M", ours, name, theirs, quality, same_error)


def _method(name: str, **settings: Any) -> rcf.Method:
    return rcf.METHODS[name]().replace(**settings)


def _recbole(job: str, data: rcf.Interactions, **options: Any) -> Timing | None:
    with harness.atomic_file(data) as folder:
        return harness.peer("recbole", job, folder=str(folder), **options)


def _beside_torch(work: str, data: rcf.Interactions) -> Row:
    options = {"batch_size": _BATCH_SIZE, "epochs": _EPOCHS}
    paper = {"hidden": (600,), "latent": 200, "dropout": 0.5, "beta": 0.2, "learning_rate": 0.001}
    ours = _epochs(_method("multvae", anneal=0, weight_decay=0, **paper, **options), data)
    device = harness.torch_device()
    theirs = harness.peer("fast", "torch_multvae", **_matrix(data), **options, device=device)
    return Row(work, ours, "PyTorch", theirs, _LOSSES, within(0.02))


def _epochs(method: rcf.Method, data: rcf.Interactions) -> Timing:
    method = method.suited_to(data)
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


if __name__ == "__main__":
    cases = read, multvae, multvae_large, recvae, ials, bpr, bpr_tables, bpr_quality, neumf, mf
    harness.launch({case.__name__: case for case in cases})
