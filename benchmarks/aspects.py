"""Times and tests `efm` beside Cornac's, and shows what it finds in reviews.

python -m benchmarks.aspects [--cases=toy,instruments]
"""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from absl import flags
from scipy import sparse

import rcf_jax as rcf
from benchmarks import harness
from benchmarks.harness import Row
from benchmarks.peers.timing import timed
from rcf_jax.data import mentions
from rcf_jax.evaluation.rating import RatingTask
from rcf_jax.kernels.rows import pack
from rcf_jax.kernels.scoring import FactorScorer, Request
from rcf_jax.metrics.rating import overall

flags.adopt_module_key_flags(harness)

_BLOCK = 512
# The best for each metric on the validation rows of this split. All have our 40 + 60 factors.
_CORNAC: dict[str, dict[str, Any]] = {
    "Cornac, best RMSE": {"lambda_x": 10, "lambda_y": 0.1, "max_iter": 4, "repeats": 3},
    "Cornac, best AUC": {"lambda_x": 10, "lambda_y": 10, "lambda_u": 1, "lambda_v": 1}
    | {"num_most_cared_aspects": 5, "max_iter": 50, "repeats": 0},
    "Cornac, defaults": {"repeats": 0},
}


def toy() -> Iterator[Row]:
    """Every model learns from the training and validation rows, with settings fixed before."""
    split = rcf.split(harness.load("amazon-toy"), "holdout")
    train = split.train_and_validation
    fit = functools.partial(rcf.fit, data=train, validation=False, progress=False)
    timing, figures = timed(lambda: fit("efm")), functools.partial(_figures, split)
    model = timing.result
    ours = timing._replace(result=figures(model.scorer.unclipped, model.scorer.for_lists.unclipped))
    tuples = mentions.tuples_of(train)
    coded = tuples["aspect"].combine_chunks().dictionary_encode().indices
    said = train.take(tuples["row"].to_numpy())
    rows = {
        "train": np.column_stack([train.user, train.item, train.ratings.data]),
        "tuples": np.column_stack([said.user, said.item, coded, tuples["polarity"]]),
    }
    quality = "RMSE {0[0]:.4f} and {1[0]:.4f}, AUC {0[1]:.4f} and {1[1]:.4f}".format
    for name, settings in _CORNAC.items():
        theirs = harness.peer("ratings", "cornac_efm", sizes=train.shape, **rows, **settings)
        theirs = theirs and theirs._replace(result=figures(*_scorers(theirs.result, train)))
        more = {"compiling, s": ours.first - ours.seconds}
        yield Row("efm, Amazon Toys", ours, name, theirs, quality, _is_no_worse, more)
    yield Row("its sentences", ours, more={"found": _remarks(model, split.test)})
    for name in ("mf", "bias"):
        timing = timed(functools.partial(_chosen, name, split), repeats=0)
        found = figures(*[timing.result.scorer.unclipped] * 2)
        yield Row(
            f"{name}, tuned", timing, more={"found": "RMSE {:.4f}, AUC {:.4f}".format(*found)}
        )
    timing = timed(lambda: fit("popular"), repeats=0)
    yield Row("popular", timing, more={"found": f"AUC {_auc(timing.result.scorer, split):.4f}"})
    listing = {"efm": model, "popular": timing.result, "itemknn": fit("itemknn")}
    hits = (f"{name} {_hit_rate(each, split.test):.1%}" for name, each in listing.items())
    yield Row("HR@10", ours, more={"found": ", ".join(hits)})


def instruments() -> Iterator[Row]:
    split = rcf.split(harness.load("amazon-musical-instruments"), "holdout")
    timing = timed(lambda: mentions.tuples_of(split.train), repeats=1)
    found = timing.result.to_pandas()
    counts, stars = found["aspect"].value_counts(), split.train.ratings.data[found["row"]]
    shares = (found["polarity"] > 0).groupby(stars).mean()
    text = (
        f"{len(found):,} tuples in {found['row'].nunique():,} of {len(split.train):,} reviews; "
        f"{len(counts)} aspects, led by {', '.join(counts.index[:10])}; "
        f"praise by stars: {', '.join(map('{:.0%}'.format, shares))}"
    )
    yield Row("extraction, Musical Instruments", timing, more={"found": text})
    for name in ("efm", "mf", "bias"):
        timing = timed(functools.partial(_chosen, name, split), repeats=0)
        error = rcf.evaluate(timing.result, split).summary["rmse"]
        yield Row(f"{name}, tuned", timing, more={"found": f"RMSE {error:.4f}"})


def _chosen(name: str, split: rcf.Split) -> rcf.Model:
    return rcf.fit(name, split.train, validation=split.validation, refit=True, progress=False)


def _is_no_worse(ours: tuple[float, float], theirs: tuple[float, float]) -> bool:
    return ours[0] <= theirs[0] and ours[1] >= theirs[1]


def _scorers(tables: np.ndarray, train: rcf.Interactions) -> list[FactorScorer]:
    """Cornac's scores for ratings and for lists."""
    by_rating, for_lists, items = np.split(tables, [train.shape[0], 2 * train.shape[0]])
    return [
        FactorScorer(lambda rows: by_rating[rows.user], items),
        FactorScorer(lambda rows: for_lists[rows.user], items),
    ]


def _warm(split: rcf.Split) -> RatingTask:
    """Cornac's default: only the test rows whose user and item both have a training row."""
    known, test = split.train_and_validation, split.test
    return RatingTask.of(test.take(np.isin(test.user, known.user) & np.isin(test.item, known.item)))


def _untold(task: RatingTask) -> Request:
    """With no new ratings, since every model was trained on the whole history."""
    return task.request._replace(history=sparse.csr_array(task.request.history.shape, dtype="f"))


def _figures(split: rcf.Split, ratings: FactorScorer, lists: FactorScorer) -> tuple[float, float]:
    task = _warm(split)
    predicted = ratings.score_pairs(_untold(task), task.targets).clip(1, 5)
    return overall("rmse", predicted - task.targets.data), _auc(lists, split)


def _auc(scorer: FactorScorer, split: rcf.Split) -> float:
    """The users' mean share of (test item, other item) pairs that are in order. A tie is not.

    The other items are all those that have a training row, less the user's own.
    """
    task, by_user = _warm(split), []
    history, is_cold = task.request.history, split.train_and_validation.seen.sum(axis=0) == 0
    for span, rows in pack(_untold(task).history, task.request.users, _BLOCK):
        scores = np.array(scorer.scores(rows))[: span.stop - span.start]
        row, item = task.targets[span].nonzero()
        wanted = scores[row, item]
        scores[:, is_cold] = scores[row, item] = scores[history[span].nonzero()] = np.nan
        shares = (scores[row] < wanted[:, None]).sum(axis=1) / np.isfinite(scores).sum(axis=1)[row]
        by_user.append(np.bincount(row, shares) / np.bincount(row))
    return float(np.concatenate(by_user).mean())


def _hit_rate(model: rcf.Model, test: rcf.Interactions) -> float:
    """The share of the test's users who have a test item in their top ten."""
    pairs = test.to_frame()[["user", "item"]]
    users = pairs["user"].unique()
    return model.recommend(users, 10).merge(pairs)["user"].nunique() / len(users)


def _remarks(model: rcf.Model, test: rcf.Interactions) -> str:
    """How often a test pair gets each kind of sentence, and what its own review then says."""
    said = (
        mentions.tuples_of(test).to_pandas().groupby(["row", "aspect"])["polarity"].sum().to_dict()
    )
    polarities = collections.defaultdict(list)
    for row, pair in enumerate(zip(test.user, test.item, strict=True)):
        for remark in model.method.remarks(model.params, model.history, *pair):
            kind = "for" if remark.strength > 0 else "against"
            polarities[kind].append(said.get((row, remark.subject), 0))
    return "; ".join(
        f"{kind}: {len(found) / len(test):.0%} of pairs, whose own review faults the aspect in "
        f"{np.sum(np.less(found, 0))} of {np.count_nonzero(found)} cases"
        for kind, found in polarities.items()
    )


if __name__ == "__main__":
    harness.launch({case.__name__: case for case in (toy, instruments)})
