"""FAP: fraudulent action propagation (Zhang, Tan, Zhang, Liu and others, IJCAI 2015)."""

from typing import Any

import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.vocabulary import UNKNOWN, as_text
from rcf_jax.detectors import averages
from rcf_jax.detectors.detector import Detector, register
from rcf_jax.detectors.pca import VarSelect
from rcf_jax.errors import InputError, some_of
from rcf_jax.settings import setting


@register("fap")
class Fap(Detector):
    """Suspicion spreads from known accounts to their items, and on to those items' other users.

    Attributes:
        known_bad: The ids to start from. With none, it starts from the `guesses` users whom
            PCA-VarSelect suspects most.
        rounds: The paper runs to convergence, but there every connected user's score is 1.
    """

    known_bad: tuple[str, ...] = ()
    guesses: int = setting(10, at_least=1)
    rounds: int = setting(3, at_least=1)

    def measure(self, data: Interactions, seed: int) -> np.ndarray:
        known = marked_users(data, self.known_bad, "known_bad")
        if not known.any():
            known[np.argsort(-VarSelect().measure(data, seed))[: self.guesses]] = True
        return propagated(data, known, self.rounds)


def propagated(data: Interactions, known: np.ndarray, rounds: int) -> np.ndarray:
    """Each user's score from 0 to 1, where the `known` users are held at 1."""
    weights = _weights(data)
    of_user, of_item = averages.user_sums(data, weights), averages.item_sums(data, weights)
    weights = weights / of_user[data.user] / of_item[data.item]
    to_items = weights / averages.item_sums(data, weights)[data.item]
    to_users = weights / averages.user_sums(data, weights)[data.user]
    scores = known.astype(np.float64)
    for _ in range(rounds):
        items = averages.item_sums(data, to_items * scores[data.user])
        scores = np.where(known, 1, averages.user_sums(data, to_users * items[data.item]))
    return scores


def marked_users(data: Interactions, ids: Any, option: str) -> np.ndarray:
    """A mask of the users named by `ids`, all of whom must be in `data`."""
    ids = as_text(() if ids is None else ids)
    numbers = data.user_ids.numbers(ids)
    if unknown := [each for each, number in zip(ids, numbers, strict=True) if number == UNKNOWN]:
        raise InputError(
            f"{option} names users who have no rows in {data.name}: {some_of(unknown)}. Write "
            f"ids as they are in the data, such as {some_of(data.user_ids.ids[:2])}."
        )
    return np.isin(np.arange(data.shape[0]), numbers)


def _weights(data: Interactions) -> np.ndarray:
    """One, plus a rating's relative distance from the user's, the item's and the overall mean."""
    if not averages.has_opinions(data):
        return np.ones(len(data))
    stars = 1 + 4 * averages.heights(data)  # the distances divide by means, which must be positive
    of_user, of_item = averages.user_means(data, stars), averages.item_means(data, stars)
    means = of_user[data.user], of_item[data.item], stars.mean()
    return 1 + np.sum([np.abs(stars - mean) / mean for mean in means], axis=0)
