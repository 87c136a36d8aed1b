"""Surprise's and Cornac's matrix factorisation, timed to a given test RMSE, and Cornac's EFM."""

import collections
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.peers.timing import Timing, fewest_epochs, serve, timed

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]


def _shuffled(table: np.ndarray) -> Rows:
    """Neither library shuffles, and both learn more slowly from sorted rows."""
    user, item, rating = np.random.default_rng(0).permutation(table).T
    return user.astype(int), item.astype(int), rating.astype(float)


def _rmse(test: np.ndarray, predict: Callable[[int, int], float]) -> float:
    errors = [predict(int(user), int(item)) - rating for user, item, rating in test]
    return float(np.sqrt(np.mean(np.square(errors))))


def surprise_svd(train: np.ndarray, test: np.ndarray, goal: float, **settings: Any) -> Timing:
    import pandas as pd
    import surprise

    frame = pd.DataFrame(dict(enumerate(_shuffled(train))))
    rows = surprise.Dataset.load_from_df(frame, surprise.Reader()).build_full_trainset()
    return fewest_epochs(
        lambda epochs: surprise.SVD(n_epochs=epochs, random_state=0, **settings).fit(rows),
        lambda model: _rmse(test, lambda user, item: model.predict(user, item).est),
        goal,
        range(10, 41, 2),
        repeats=1,
    )


def _cornac_rows(sizes: list[int], rows: Rows) -> Any:
    import cornac

    numbers = [collections.OrderedDict(enumerate(range(size))) for size in sizes]
    return cornac.data.Dataset(*sizes, *numbers, rows)


def _on_best_threads(on_threads: Callable[[int], Timing]) -> Timing:
    """Cornac's threads write to the same rows, which on some cores is slower than one thread."""
    return min(map(on_threads, (os.cpu_count() or 1, 1)), key=lambda timing: timing.seconds)


def cornac_mf(train: np.ndarray, test: np.ndarray, goal: float, **settings: Any) -> Timing:
    import cornac

    sizes = np.vstack([train, test])[:, :2].max(axis=0).astype(int) + 1
    rows = _cornac_rows(sizes.tolist(), _shuffled(train))

    def on_threads(count: int) -> Timing:
        return fewest_epochs(
            lambda epochs: cornac.models.MF(max_iter=epochs, num_threads=count, **settings).fit(
                rows
            ),
            lambda model: _rmse(test, lambda user, item: min(max(model.score(user, item), 1), 5)),
            goal,
            range(8, 41),
        )

    return _on_best_threads(on_threads)


def cornac_efm(
    train: np.ndarray, tuples: np.ndarray, sizes: list[int], repeats: int, **settings: Any
) -> Timing:
    """The result stacks the users' rows for ratings, theirs for lists, and the items' rows."""
    import cornac

    rows, said = _cornac_rows(sizes, _shuffled(train)), collections.defaultdict(list)
    for user, item, aspect, polarity in tuples.tolist():
        said[user, item].append((aspect, "", polarity))
    sentiment = cornac.data.SentimentModality(data=[(*pair, x) for pair, x in said.items()])
    rows.add_modalities(sentiment=sentiment.build(rows.uid_map, rows.iid_map, rows.dok_matrix))

    def fit(threads: int) -> Any:
        model = cornac.models.EFM(seed=0, **settings)
        model.num_threads = threads  # given with a seed, it would be ignored
        return model.fit(rows)

    timing = _on_best_threads(lambda threads: timed(lambda: fit(threads), repeats))
    model = timing.result
    users, items = np.hstack([model.U1, model.H1]), np.hstack([model.U2, model.H2])
    attention, cared = model.U1 @ model.V.T, model.num_most_cared_aspects
    np.put_along_axis(attention, np.argsort(-attention)[:, cared:], 0, axis=1)
    by_aspects = np.hstack([attention @ model.V, 0 * model.H1]) / (cared * model.rating_scale)
    listing = model.alpha * by_aspects + (1 - model.alpha) * users
    for user in range(0, len(users), len(users) // 10):
        np.testing.assert_allclose(items @ listing[user], model.rank(user)[1], 1e-3, 1e-5)
    return timing._replace(result=np.vstack([users, listing, items]))


if __name__ == "__main__":
    serve({job.__name__: job for job in (surprise_svd, cornac_mf, cornac_efm)})
