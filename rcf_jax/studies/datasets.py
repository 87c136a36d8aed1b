"""A study's data sets: loading one, and cutting it up for a seed."""

import dataclasses
import inspect
import re
from typing import Any

import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.loading import load
from rcf_jax.data.splits import FOLDS, HeldOut, Split, split, usual_protocol
from rcf_jax.errors import InputError, unknown_name
from rcf_jax.evaluation import results
from rcf_jax.settings import checked

_LOAD_OPTIONS = inspect.signature(load).parameters.keys() - {"source"}
_SPLIT_OPTIONS = inspect.signature(split).parameters.keys() - {"data", "seed"}
OPTIONS = _LOAD_OPTIONS | _SPLIT_OPTIONS | {"rankings", "false_below"}


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Data and a protocol.

    Attributes:
        label: What the tables call it.
        source: What `load` takes.
        options: The keywords of `load` and `split`, and two more. `false_below` labels lower-rated
            rows as false positives. `rankings` lists the ways to test one trained model: "full",
            "fixed" for the negatives that came with the data, or a number of sampled negatives.
    """

    label: str
    source: Any
    options: dict[str, Any]

    def __post_init__(self) -> None:
        for name in self.options.keys() - OPTIONS:
            raise unknown_name("option", name, OPTIONS)
        for ranking in self.rankings:
            if ranking not in ("full", "fixed") and not ranking.isdecimal():
                raise InputError(
                    f'The ranking {ranking!r} is not valid: it must be "full", "fixed" or a '
                    "number of negatives."
                )

    @property
    def rankings(self) -> list[str]:
        listed = checked("rankings", self.options.get("rankings", ()), tuple[str, ...])
        return list(dict.fromkeys(map(str, listed)))

    @property
    def folds(self) -> int:
        """How many seeds it takes to run through its folds, or 0."""
        if self.options.get("protocol") != "k_fold" or self.options.get("fold") is not None:
            return 0
        return checked("folds", self.options.get("folds") or FOLDS, int, at_least=2)

    def over_seeds(self, protocol: str, seeds: int) -> str:
        """The words for one seed's `protocol`, made true of all of them."""
        folds = f"{min(seeds, self.folds)} folds of"
        return re.sub(r"fold \d+ of", folds, protocol) if self.folds else protocol

    def load(self) -> Interactions:
        data = load(self.source, **self._among(_LOAD_OPTIONS))
        return data if self._false_below is None else _labelled(data, self._false_below)

    def splits(
        self, data: Interactions, seed: int, for_ratings: bool = False
    ) -> tuple[Split, dict[str, Split]]:
        """The split to train on, and the same rows under each ranking."""
        if self.options.get("protocol") is None:
            options = self.options | {"protocol": usual_protocol(data, for_ratings)}
            return dataclasses.replace(self, options=options).splits(data, seed)
        trained_on = self._split(data, seed)
        tests = {ranking: self._ranked(data, seed, ranking) for ranking in self.rankings}
        return trained_on, tests or {"": trained_on}

    def _ranked(self, data: Interactions, seed: int, ranking: str) -> Split:
        if ranking.isdecimal():
            return self._split(data, seed, negatives=int(ranking))
        if ranking == "full" and data.given is not None:
            data = data.replace(given=dataclasses.replace(data.given, negatives=None))
        protocol = self.options.get("protocol")
        protocol = "leave_one_out" if protocol == "leave_one_out_sampled" else protocol
        parts = self._split(data, seed, negatives=None, protocol=protocol)
        if ranking == "fixed" and parts.test.negatives is None:
            raise InputError(f"{data.name} has no fixed negatives here. Ask for a number of them.")
        return parts

    def _split(self, data: Interactions, seed: int, **changes: Any) -> Split:
        parts = split(data, seed=seed, **self._among(_SPLIT_OPTIONS) | changes)
        results.ranking_task(results.true_targets(parts.test), parts.protocol)  # fail early
        if self._false_below is None:
            return parts
        note = f"ratings below {self._false_below:g} are trained on but are not targets"
        return dataclasses.replace(parts, protocol=f"{parts.protocol}; {note}")

    @property
    def _false_below(self) -> float | None:
        return checked("false_below", self.options.get("false_below"), float | None)

    def _among(self, names: set[str]) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name in names}


def with_clean_rows(parts: Split) -> Split:
    """The split as an oracle has it: false rows are neither trained on nor a model's input.

    They still count as seen, so that the oracle ranks the same items for the same users.
    """

    def true_rows(rows: Interactions) -> np.ndarray:
        if rows.label is None:
            raise InputError(
                f"clean_rows needs labels on the training rows, and {parts.data.name} has none. "
                "Give false_below, or leave this data set out of the variant."
            )
        return rows.label & rows.is_positive

    def with_true_input(held: HeldOut) -> HeldOut:
        history, true = held.history, true_rows(held.history)
        has_true = np.bincount(history.user[true], minlength=history.shape[0]) > 0
        shown = np.where(has_true[history.user], true, history.is_positive)
        return held.replace(history=history.replace(rating=shown.astype(np.float32), min_rating=1))

    return dataclasses.replace(
        parts,
        train=parts.train.take(true_rows(parts.train)),
        train_and_validation=parts.train_and_validation.take(true_rows(parts.train_and_validation)),
        validation=with_true_input(parts.validation),
        test=with_true_input(parts.test),
    )


def _labelled(data: Interactions, false_below: float) -> Interactions:
    if data.rating is None:
        raise InputError(f"false_below needs ratings, and {data.name} has none. Leave it out.")
    given = data.given and dataclasses.replace(
        data.given,
        validation=data.given.validation and _labelled(data.given.validation, false_below),
        test=data.given.test and _labelled(data.given.test, false_below),
    )
    return data.replace(label=data.rating >= np.float32(false_below), given=given)
