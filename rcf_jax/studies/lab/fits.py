"""How the lab fits: on validation rows as corrupted as the rest, and no method twice."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rcf_jax.corruption.threat import random_stream
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.splits import HeldOut, Split
from rcf_jax.evaluation.validation import Judge
from rcf_jax.fitting import Chosen, Trainer
from rcf_jax.kernels.rows import own
from rcf_jax.methods.method import Method
from rcf_jax.training.loop import Trained


def validation_among(rows: Interactions, split: Split, seed: int) -> HeldOut:
    """The split's validation rows as a threat left them, with the other `rows` as history.

    An added row joins them as often as its user's real rows do, so they are as noisy as the rest.
    """
    known, clean = split.train_and_validation, split.validation
    clean = clean.take(~split.train.has_pairs(clean))
    held, everything = (np.bincount(x.user, minlength=known.shape[0]) for x in (clean, known))
    chance = own(held / np.maximum(everything, 1), rows.user)
    joins = ~known.has_pairs(rows) & (random_stream(seed, "validation").random(len(rows)) < chance)
    is_held = clean.has_pairs(rows) | joins
    return HeldOut.of(rows.take(is_held & rows.is_positive), rows.take(~is_held), clean.negatives)


class SharingTrainer(Trainer):
    """Trains a blend's member once, though it is also tested alone or is in another blend.

    Attributes:
        members: The names of the methods whose trainings are kept.
        done: Those trainings. They all belong to one set of rows and its validation part.
    """

    members: tuple[str, ...]
    done: dict[Any, Any]

    def choose(self, method: Method, data: Interactions, judge: Judge) -> Chosen:
        return self._once(functools.partial(super().choose, method, data, judge), method, None)

    def train(
        self,
        stage: str,
        method: Method,
        data: Interactions,
        judge: Judge | None = None,
        stops: Sequence[int] | None = None,
    ) -> Trained:
        compute = functools.partial(super().train, stage, method, data, judge, stops)
        return compute() if stops is None else self._once(compute, method, tuple(stops))

    def _once(self, compute: Callable[[], Any], method: Method, stops: Any) -> Any:
        if method.name not in self.members:
            return compute()
        if (key := (self.seed, method, stops)) not in self.done:
            self.done[key] = compute()
        return self.done[key]
