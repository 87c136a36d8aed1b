"""Surprise's and Cornac's matrix factorisation, timed to a given test RMSE."""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.peers.timing import Timing, fewest_epochs, serve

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


def cornac_mf(train: np.ndarray, test: np.ndarray, goal: float, **settings: Any) -> Timing:
    import cornac

    sizes = np.vstack([train, test])[:, :2].max(axis=0).astype(int) + 1
    numbers = [collections.OrderedDict(enumerate(range(size))) for size in sizes]
    rows = cornac.data.Dataset(*sizes.tolist(), *numbers, _shuffled(train))

    def on_threads(count: int) -> Timing:
        return fewest_epochs(
            lambda epochs: cornac.models.MF(max_iter=epochs, num_threads=count, **settings).fit(
                rows
            ),
            lambda model: _rmse(test, lambda user, item: min(max(model.score(user, item), 1), 5)),
            goal,
            range(8, 41),
        )

    # Its threads write to the same rows, which on some cores is slower than one thread. 0 is all.
    return min(map(on_threads, (0, 1)), key=lambda timing: timing.seconds)


if __name__ == "__main__":
    serve({job.__name__: job for job in (surprise_svd, cornac_mf)})
