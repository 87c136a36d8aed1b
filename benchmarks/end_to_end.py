"""Times every method and command, through Python and through the binaries, and beside RecBole.

python -m benchmarks.end_to_end [--cases=run,serving] [--models=ease,bpr] [--inputs=small]

A command's peer is its binary, which starts with nothing compiled and must leave the same figures.
"""

import functools
import itertools
import json
import pathlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

import rcf_jax as rcf
from benchmarks import harness
from benchmarks.harness import Row
from benchmarks.peers.timing import Timing, timed
from rcf_jax.data.splits import usual_protocol
from rcf_jax.errors import unknown_name
from rcf_jax.kernels.compiling import on_cpu
from rcf_jax.methods.method import method_of
from rcf_jax.studies.presets import Preset
from rcf_jax.studies.tuning import PRESET

Path = pathlib.Path

_SOURCES = {
    "small": lambda: rcf.generate(users=600, items=400, rows=20_000),
    "large": lambda: harness.load("ml-1m"),
    "reviews": lambda: harness.load("amazon-musical-instruments"),
}
_NEEDS = {"accm": "item_features", "efm": "reviews", "narre": "reviews"}
_INPUTS = flags.DEFINE_list(
    "inputs", ["small", "large"], "small (synthetic), large (ML-1M), reviews (Musical Instruments)."
)
_MODELS = flags.DEFINE_list("models", None, "By default all for run and serving, and else a few.")
_REPEATS = flags.DEFINE_integer("repeats", 1, "Calls in Python after the first.", lower_bound=0)
flags.adopt_module_key_flags(harness)

_TRIALS, _SEEDS, _K = 3, 2, 10
# Our default Mult-VAE on ML-1M. RecBole halves its latent_dimension.
_RECBOLE = {
    **{"mlp_hidden_size": [], "latent_dimension": 400, "dropout_prob": 0.4},
    **{"train_batch_size": 256, "learning_rate": 0.003, "train_neg_sample_args": None},
    **{"epochs": 100, "eval_step": 5, "stopping_step": 1, "eval_batch_size": 2**21},
    **{"metrics": ["NDCG"], "valid_metric": "NDCG@10", "show_progress": False},
}

# A label, our flags, and RecBole's changes. The short one was chosen on validation rows.
_SCHEDULES: tuple[tuple[str, tuple[str, ...], dict[str, float]], ...] = (
    ("defaults", (), {}),
    (
        "short",
        ("--set=epochs=12", "--set=learning_rate=0.02", "--set=weight_decay=0.1"),
        {"learning_rate": 0.01},
    ),
)


def run() -> Iterator[Row]:
    for file, name in _each(rcf.METHODS):
        yield _both("run", file, functools.partial(_run, name, file), _figures, model=name)


def recommend() -> Iterator[Row]:
    for file, name in _each(["ease"]):
        yield _listed("recommend", file, name, lambda model: model.recommend())


def explain() -> Iterator[Row]:
    for file, name in _each(["ease", "ials", "multvae", "mf", "efm", "narre"]):
        yield _listed("explain", file, name, lambda x: x.recommend(explain=True), "--explain")


def newcomers() -> Iterator[Row]:
    """Lists for as many new users as there are known ones, from their features alone."""
    for file, name in _each(["accm"]):
        features, new = pd.read_parquet(_features(file)["user_features"]), file.with_name("new.pq")
        features.assign(user="new " + features["user"]).to_parquet(new)

        def lists(model: rcf.Model, new: Path = new) -> pd.DataFrame:
            return model.with_features(users=new).recommend()

        yield _listed("newcomers", file, name, lists, f"--user_features={new}")


def rerank() -> Iterator[Row]:
    for (file, name), rule in ((x, y) for x in _each(["ease"]) for y in ("two_sided", "xquad")):
        call = functools.partial(_run, name, file, rerank=rule)
        row = _both("run", file, call, _figures, model=name, rerank=rule)
        yield row._replace(work=f"{row.work}, {rule}")


def satisfaction() -> Iterator[Row]:
    for file in _files():
        rcf.simulate_clicks(_load(file)).to_csv(log := file.with_name("clicks.csv"), index=False)

        def call(folder: Path, log: Path = log) -> None:
            rcf.satisfaction(log).data.to_frame().to_parquet(folder / "rows.parquet")

        def options(folder: Path, log: Path = log) -> list[str]:
            return [f"--dataset={log}", f"--output={folder}/rows.parquet"]

        read = _column("rows.parquet", "weight")
        yield _beside_binary(f"satisfaction, {file.stem}", call, "satisfaction", options, read)


def tune() -> Iterator[Row]:
    def best_settings(folder: Path) -> list[float]:
        settings = Preset.read(folder / PRESET).settings
        return [value for value in settings.values() if isinstance(value, int | float)]

    for file, name in _each(["ials"]):

        def call(folder: Path, file: Path = file, name: str = name) -> None:
            rcf.tune(name, _split(file, name), folder, trials=_TRIALS, progress=False)

        yield _both("tune", file, call, best_settings, model=name, trials=_TRIALS)


def compare() -> Iterator[Row]:
    yield from _study(rcf.compare, _models(["ease", "bpr"]), _SEEDS)


def stress() -> Iterator[Row]:
    yield from _study(rcf.stress, _models(["ease"]), seeds=1)


def audit() -> Iterator[Row]:
    for file in _files():

        def call(folder: Path, file: Path = file) -> None:
            rcf.audit(rcf.load(file)).users.to_parquet(folder / "users.parquet")

        def options(folder: Path, file: Path = file) -> list[str]:
            return [f"--dataset={file}", f"--output={folder}/users.parquet"]

        read = _column("users.parquet", "suspicion")
        yield _beside_binary(f"audit, {file.stem}", call, "audit", options, read)


def serving() -> Iterator[Row]:
    for file, name in _each(rcf.METHODS):
        yield _served(f"one user's list, {name}, {file.stem}", name, _split(file, name))


def recbole() -> Iterator[Row]:
    """RecBole stops by its validation. Ours runs by default, and then on a short schedule."""
    split = rcf.split(harness.load("ml-1m"))
    # Many real times are equal. These make both libraries hold out the same rows.
    parts = enumerate((split.train, split.validation, split.test))
    data = functools.reduce(
        rcf.Interactions.union, (x.replace(time=np.full(len(x), i, float)) for i, x in parts)
    )
    with harness.atomic_file(data) as folder:
        settings = _RECBOLE | {"use_gpu": harness.torch_device() == "cuda"}
        quality = "NDCG@10 {:.4f} and {:.4f}".format
        for label, ours, rate in _SCHEDULES:
            job = {"folder": str(folder), "model": "MultiVAE", "settings": settings | rate}
            theirs = harness.peer("recbole", "whole_command", **job)
            options = f"--dataset={folder}/rows/rows.inter", f"--workdir={folder / label}"
            found = harness.command("run", "--model=multvae", *options, *ours)
            found = found._replace(result=_tested(folder / label)["ndcg@10"])
            work = f"Mult-VAE, ML-1M, {label}"
            yield Row(work, found, "RecBole", theirs, quality, lambda a, b: a >= 0.98 * b)


def _run(name: str, file: Path, folder: Path, **options: Any) -> None:
    rcf.run(name, _split(file, name), folder, progress=False, **options)


def _listed(
    work: str, file: Path, name: str, lists: Callable[[rcf.Model], pd.DataFrame], *given: str
) -> Row:
    """From a saved model to a file of `lists`, beside `experiments.recommend`."""
    _briefly_fitted(name, _load(file)).save(saved := file.with_name(name))

    def call(folder: Path) -> None:
        lists(rcf.restore(saved)).to_parquet(folder / "lists.parquet")

    def options(folder: Path) -> list[str]:
        return [f"--workdir={saved}", f"--output={folder}/lists.parquet", *given]

    read = _column("lists.parquet", "score")
    return _beside_binary(f"{work} {name}, {file.stem}", call, "recommend", options, read)


def _served(work: str, name: str, split: rcf.Split) -> Row:
    """A list for one user after another, beside a sort of all their predictions."""
    model, train = _briefly_fitted(name, split.train), split.train
    ids, items = train.user_ids.tolist()[:200], train.item_ids.tolist()

    def by_sorting(user: str) -> np.ndarray:
        seen = train.item[slice(*train.seen.indptr[ids.index(user) :][:2])]
        return -np.sort(-np.delete(model.predict(user, items), seen))[:_K]

    def in_turn(serve: Callable[[str], Any], repeats: int) -> Timing:
        users = itertools.cycle(ids)
        return timed(lambda: serve(next(users)), repeats)._replace(result=serve(ids[0]))

    ours = in_turn(functools.partial(model.recommend, k=_K), len(ids))
    more = {
        "all users, s": timed(model.recommend, _REPEATS.value).seconds,
        "evaluate, s": timed(lambda: rcf.evaluate(model, split), _REPEATS.value).seconds,
        "explain, s": in_turn(lambda user: model.explain(user, items[0]), 20).seconds,
    }
    ours, theirs = ours._replace(result=ours.result["score"]), in_turn(by_sorting, 10)
    agree = _same if model.method.ranks_by_prediction else None
    return Row(work, ours, "predict and sort", theirs, None, agree, more)


def _study(job: Callable[..., Any], models: list[str], seeds: int) -> Iterator[Row]:
    for file in _files():
        options = {"seeds": seeds, "progress": False, **_features(file)}
        call = functools.partial(job, models, file, **options)
        read = _column("results.csv", "mean")
        yield _both(job.__name__, file, call, read, models=",".join(models), seeds=seeds)


def _both(
    binary: str, file: Path, call: Callable[[Path], Any], read: Callable[[Path], Any], **given: Any
) -> Row:
    """`_beside_binary` for a command that takes a data set and a work folder."""

    def options(folder: Path) -> list[str]:
        values = given | _features(file) | {"dataset": file, "workdir": folder}
        return [f"--{flag}={value}" for flag, value in values.items()]

    work = f"{binary} {given.get('model') or given['models']}, {file.stem}"
    return _beside_binary(work, call, binary, options, read)


def _beside_binary(
    work: str,
    call: Callable[[Path], Any],
    binary: str,
    options: Callable[[Path], list[str]],
    read: Callable[[Path], Any],
) -> Row:
    """`call` and the binary each fill a new folder, from which `read` takes the figures."""
    with tempfile.TemporaryDirectory() as scratch:

        def in_python() -> Path:
            call(folder := Path(tempfile.mkdtemp(dir=scratch)))
            return folder

        ours, folder = timed(in_python, _REPEATS.value), Path(tempfile.mkdtemp(dir=scratch))
        theirs = harness.command(binary, *options(folder))._replace(result=read(folder))
        return Row(work, ours._replace(result=read(ours.result)), "binary", theirs, None, _same)


def _same(ours: Any, theirs: Any) -> bool:
    """An accelerator adds in no fixed order, so two of its trainings drift apart."""
    margins = (1e-3, 1e-4) if on_cpu() else (0.05, 0.005)
    return len(ours) == len(theirs) > 0 and np.allclose(ours, theirs, *margins)


def _files() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        for name in _INPUTS.value:
            if name not in _SOURCES:
                raise unknown_name("input", name, _SOURCES)
            data, file = _SOURCES[name](), Path(scratch, f"{name}.csv")
            data.to_frame(reviews=True).to_csv(file, index=False)
            for kind in data.side.tables.keys() & {"user_features", "item_features"}:
                data.side.tables[kind].to_pandas().to_parquet(file.with_suffix(f".{kind}"))
            yield file


def _features(file: Path) -> dict[str, Any]:
    """The options that name the files of features beside `file`."""
    return {path.suffix[1:]: path for path in file.parent.glob(f"{file.stem}.*_features")}


def _load(file: Path) -> rcf.Interactions:
    return rcf.load(file, **_features(file))


def _models(usual: Iterable[str]) -> list[str]:
    return [method_of(name, {}).name for name in _MODELS.value or usual]


def _each(usual: Iterable[str]) -> Iterator[tuple[Path, str]]:
    """Each input with each method, unless it lacks the side data that the method needs."""
    names = _models(usual)
    for file in _files():
        side = _load(file).side.tables
        yield from ((file, name) for name in names if name not in _NEEDS or _NEEDS[name] in side)


def _split(file: Path, name: str) -> rcf.Split:
    data = _load(file)
    return rcf.split(data, usual_protocol(data, rcf.METHODS[name].predicts_ratings))


def _briefly_fitted(name: str, data: rcf.Interactions) -> rcf.Model:
    """Serving hardly depends on how long a model has trained."""
    lengths = rcf.METHODS[name]().settings.keys() & {"epochs", "pretrain_epochs"}
    settings: dict[str, Any] = dict.fromkeys(lengths, 3)
    return rcf.fit(name, data, validation=False, progress=False, **settings)


def _tested(folder: Path) -> dict[str, float]:
    return json.loads((folder / "metrics.json").read_text())["test"]


def _figures(folder: Path) -> list[float]:
    return [*_tested(folder).values()]


def _column(file: str, name: str) -> Callable[[Path], Any]:
    read = pd.read_csv if file.endswith(".csv") else pd.read_parquet
    return lambda folder: read(folder / file)[name]


if __name__ == "__main__":
    commands = (
        run,
        recommend,
        explain,
        newcomers,
        rerank,
        satisfaction,
        tune,
        compare,
        stress,
        audit,
    )
    harness.launch({case.__name__: case for case in (*commands, serving, recbole)})
