"""Evaluation protocols: which rows train, which are predicted, and against what."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from rcf_jax.data import cold, sampling
from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError, unknown_name
from rcf_jax.settings import checked, checked_seed

_log = logging.getLogger("rcf_jax")

FOLDS = 5
_SAMPLED_NEGATIVES = 99
_MAX_HELD_OUT_USERS = 10_000
_MIN_FOLD_IN_ROWS = 5
_FIFTH = 0.2
_COLD_SHARE = 0.3
_BY_SHARES = (
    *("random", "holdout", "global_time", "held_out_users"),
    *("cold_users", "cold_items", "cold_rows"),
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HeldOut(Interactions):
    """Rows to be predicted.

    Attributes:
        history: What is known of their users. It is a model's input, and is never ranked.
        negatives: The items that the rows are ranked against, or None for the whole catalogue.
        is_test: Lets `fit` refuse to validate on them.
        cold: What the protocol made new to a model: all of their users, all of their items, or
            the ids of some rows.
        originals: In that last case, the rows under their own ids, for a refit to learn from.
    """

    history: Interactions
    negatives: Interactions | None = None
    is_test: bool = False
    cold: Literal["users", "items", "rows"] | None = None
    originals: Interactions | None = None

    @classmethod
    def of(
        cls, rows: Interactions, history: Interactions, negatives: Interactions | None = None
    ) -> "HeldOut":
        fields = {each.name: getattr(rows, each.name) for each in dataclasses.fields(Interactions)}
        return cls(**fields, history=history, negatives=negatives)


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """A data set cut up by a protocol.

    Attributes:
        protocol: The protocol in words, to stand beside every figure.
        train, validation, test: The three parts. No pair is in two of them, unless they were given.
        train_and_validation: What a refit learns from.
        data: The data that was split.
    """

    protocol: str
    train: Interactions
    validation: HeldOut
    test: HeldOut
    train_and_validation: Interactions
    data: Interactions

    @property
    def cut(self) -> str:
        """The protocol without the way of ranking, which predicted ratings do not depend on."""
        return self.protocol.rpartition(", ")[0]

    @functools.cached_property
    def everything(self) -> Interactions:
        """Every row whose item is in the catalogue, held out or not."""
        if self.data.given is None:
            return self.data
        parts = filter(None, (self.data.given.validation, self.data.given.test))
        return functools.reduce(Interactions.union, parts, self.data.replace(given=None))


class _Shares(NamedTuple):
    validation: float
    test: float
    fold: int = 0
    cold: float = _COLD_SHARE

    @property
    def held(self) -> float:
        return self.validation + self.test


def split(
    data: Interactions,
    protocol: str | None = None,
    *,
    seed: int = 0,
    min_rating: float | None = None,
    negatives: int | None = None,
    validation_share: float | None = None,
    test_share: float | None = None,
    folds: int | None = None,
    fold: int | None = None,
    cold_share: float | None = None,
) -> Split:
    """Cuts `data` into training, validation and test rows.

    Args:
        data: What `load` returned.
        protocol: One of `PROTOCOLS`. By default "given" for data that came with held-out
            rows, and otherwise "leave_one_out".
        seed: Decides every random choice.
        min_rating: Rows rated lower are neither positives nor targets, but still count as seen.
        negatives: Rank each user's targets against this many sampled items, not the catalogue.
        validation_share, test_share: The shares to hold out: of rows, or of users
            ("held_out_users", "cold_users") or of items ("cold_items"). A tenth each by default;
            "holdout" is "random" with 0.16 and 0.2.
        folds, fold: For "k_fold": how many there are, 5 by default, and which is the test, from 0.
            Without `fold`, the seeds 0 to `folds` − 1 are the folds of one partition, and so on.
        cold_share: For "cold_rows": the share of held-out rows that get a new user id, and that of
            those that get a new item id. It is 0.3 by default, and 0 gives the same rows warm.
    """
    if not isinstance(data, Interactions):
        raise InputError(f"Cannot split a {type(data).__name__}. Pass it to rcf.load first.")
    protocol = protocol or usual_protocol(data)
    if protocol not in PROTOCOLS:
        raise unknown_name("protocol", protocol, PROTOCOLS)
    if data.given is not None and protocol != "given":
        _log.info(
            "%s splits the training rows alone: the given held-out rows are unused.", protocol
        )
    seed = checked_seed(seed)
    if min_rating is not None:
        data = _with_min_rating(data, checked("min_rating", min_rating, float))
    shares = _shares(protocol, data, validation_share, test_share)
    if protocol == "k_fold":
        seed, shares = _fold(seed, folds, fold)
    elif folds is not None or fold is not None:
        raise InputError(f"The protocol {protocol} has no folds. Leave them out, or use k_fold.")
    if cold_share is not None:
        shares = shares._replace(cold=_cold_share(protocol, cold_share))
    rng = np.random.default_rng(seed)
    parts = PROTOCOLS[protocol](data, rng, shares)

    negatives = checked("negatives", negatives, int | None, at_least=1)
    fixed = parts.test.negatives if negatives is None else None
    if negatives is None and (fixed is not None or protocol == "leave_one_out_sampled"):
        negatives = _SAMPLED_NEGATIVES
    ranking = "full ranking"
    if negatives is not None:
        ranking = f"{negatives} sampled negatives" if fixed is None else "fixed negatives"
        validation = _with_negatives(parts.validation, negatives, rng)
        test = _with_negatives(parts.test, negatives, rng) if fixed is None else parts.test
        parts = dataclasses.replace(parts, validation=validation, test=test)
    threshold = "" if min_rating is None else f", ratings of {data.min_rating:g} or more"
    words = f"{parts.protocol}{threshold}, {ranking}"
    return dataclasses.replace(parts, protocol=words, test=parts.test.replace(is_test=True))


def usual_protocol(data: Interactions, for_ratings: bool = False) -> str:
    if data.given is not None:
        return "given"
    return "holdout" if for_ratings else "leave_one_out"


def hold_out_some(data: Interactions, seed: int) -> HeldOut:
    """A random tenth of the rows, never a user's only positive, with the others as history."""
    rng = np.random.default_rng(seed)
    kept = sampling.one_per_user(data, data.is_positive, rng, latest=False)
    held = (rng.random(len(data)) < 0.1) & data.is_positive & ~kept
    return HeldOut.of(data.take(held), data.take(~held))


def _with_min_rating(data: Interactions, min_rating: float) -> Interactions:
    if data.rating is None:
        raise InputError(f"min_rating needs ratings, and {data.name} has none. Leave it out.")
    data = data.replace(min_rating=min_rating)
    if not data.is_positive.any():
        raise InputError(f"No rating in {data.name} reaches min_rating={min_rating:g}. Lower it.")
    return data


def _shares(
    protocol: str, data: Interactions, validation: float | None, test: float | None
) -> _Shares:
    if protocol not in _BY_SHARES and (validation or test):
        raise InputError(f"The protocol {protocol} takes no shares. Leave them out, or use random.")
    usual = min(0.1, _MAX_HELD_OUT_USERS / data.shape[0]) if protocol == "held_out_users" else 0.1
    usual = _FIFTH if protocol == "holdout" else usual
    test = checked("test_share", usual if test is None else test, float, above=0)
    usual = _FIFTH * (1 - test) if protocol == "holdout" else usual
    validation = usual if validation is None else validation
    shares = _Shares(checked("validation_share", validation, float, at_least=0), test)
    if shares.held >= 1:
        raise InputError("validation_share and test_share leave nothing to train on. Lower them.")
    return shares


def _fold(seed: int, folds: int | None, fold: int | None) -> tuple[int, _Shares]:
    """The seed of the partition, and the fold."""
    folds = checked("folds", FOLDS if folds is None else folds, int, at_least=2)
    seed, fold = divmod(seed, folds) if fold is None else (seed, fold)
    fold = checked("fold", fold, int, at_least=0, below=folds)
    return seed, _Shares(_FIFTH * (1 - 1 / folds), 1 / folds, fold)


def _cold_share(protocol: str, share: float) -> float:
    if protocol != "cold_rows":
        raise InputError(f"The protocol {protocol} takes no cold_share. Use cold_rows.")
    return checked("cold_share", share, float, at_least=0, below=1)


def _with_negatives(held: HeldOut, count: int, rng: np.random.Generator) -> HeldOut:
    known = held.history.union(held)
    users = np.unique(held.user[held.user < held.history.shape[0]])
    return held.replace(negatives=sampling.unseen_items(known, users, count, rng))


def _by_masks(name: str, data: Interactions, validation: np.ndarray, test: np.ndarray) -> Split:
    train, known = data.take(~validation & ~test), data.take(~test)
    to_validate = HeldOut.of(data.take(validation & data.is_positive), train)
    to_test = HeldOut.of(data.take(test & data.is_positive), known)
    return Split(name, train, to_validate, to_test, known, data)


def _last_of_each(data: Interactions, among: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The latest row, or a random one, of each user who has another."""
    has_another = np.bincount(data.user[among], minlength=data.shape[0]) > 1
    return sampling.one_per_user(data, among, rng, latest=True) & has_another[data.user]


def _leave_one_out(data: Interactions, rng: np.random.Generator, _: _Shares) -> Split:
    test = _last_of_each(data, data.is_positive, rng)
    validation = _last_of_each(data, data.is_positive & ~test, rng)
    return _by_masks(_leave_one_out_name(data), data, validation, test)


def _leave_one_out_name(data: Interactions) -> str:
    return f"leave-one-out ({'random' if data.time is None else 'latest'} row)"


def _less_last_rows(data: Interactions, rng: np.random.Generator) -> tuple[Interactions, ...]:
    held = _last_of_each(data, data.is_positive, rng)
    return data.take(~held), data.take(held)


def _cut(values: np.ndarray, shares: _Shares) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the next highest and the highest values. Equal values stay together."""
    kept = [max(round(len(values) * (1 - share)), 1) - 1 for share in (shares.held, shares.test)]
    last_train, last_validation = np.partition(values, kept)[kept]
    test = values > last_validation
    return (values > last_train) & ~test, test


def _ratio(shares: _Shares) -> str:
    return "/".join(f"{100 * share:.3g}" for share in (1 - shares.held, *shares[:2]))


def _random(data: Interactions, rng: np.random.Generator, shares: _Shares) -> Split:
    return _by_masks(f"random {_ratio(shares)}", data, *_cut(rng.random(len(data)), shares))


def _k_fold(data: Interactions, rng: np.random.Generator, shares: _Shares) -> Split:
    folds = round(1 / shares.test)
    test = rng.permutation(len(data)) % folds == shares.fold
    validation = (rng.random(len(data)) < _FIFTH) & ~test
    return _by_masks(f"fold {shares.fold} of {folds}, {_ratio(shares)}", data, validation, test)


def _global_time(data: Interactions, _: np.random.Generator, shares: _Shares) -> Split:
    if data.time is None:
        raise InputError(f"global_time needs times, and {data.name} has none. Use random instead.")
    return _by_masks(f"global time {_ratio(shares)}", data, *_cut(data.time, shares))


def _held_out_users(data: Interactions, rng: np.random.Generator, shares: _Shares) -> Split:
    """Strong generalisation: unseen users show 80 % of their rows, and 20 % are predicted."""
    groups = [group[data.user] for group in _cut(rng.random(data.shape[0]), shares)]
    train = data.take(~groups[0] & ~groups[1])
    learned = (train.positives.sum(axis=0) > 0)[data.item]

    def fold_in(group: np.ndarray) -> HeldOut:
        rows = data.take(group & learned)
        counts = np.diff(rows.positives.indptr)
        wanted = np.where(counts >= _MIN_FOLD_IN_ROWS, counts * _FIFTH, 0).astype(int)
        targets = sampling.some_per_user(rows, rows.is_positive, wanted, rng)
        return HeldOut.of(rows.take(targets), rows.take(~targets))

    validation, test = map(fold_in, groups)
    name = f"held-out users {_ratio(shares)} with fold-in"
    return Split(name, train, validation, test, data.take(~groups[1]), data)


def _cold_ids(side: str, data: Interactions, rng: np.random.Generator, shares: _Shares) -> Split:
    """Whole users or items are held out. They stay in the vocabulary, with no training row."""
    groups = _cut(rng.random(len(cold.ids_of(data, side))), shares)
    masks = (group[getattr(data, side)] for group in groups)
    parts = _by_masks(f"cold {side}s {_ratio(shares)}", data, *masks)
    validation, test = (held.replace(cold=f"{side}s") for held in (parts.validation, parts.test))
    return dataclasses.replace(parts, validation=validation, test=test)


def _cold_rows(data: Interactions, rng: np.random.Generator, shares: _Shares) -> Split:
    """ACCM's protocol: every id is trained on, and some held-out rows are given new ids."""
    draws = np.where(cold.one_row_of_every_id(data, rng), -1, rng.random(len(data)))
    name = f"cold rows {_ratio(shares)} with {100 * shares.cold:.3g} % new ids a side"
    parts = _by_masks(name, data, *_cut(draws, shares))
    if not shares.cold:
        return parts
    validation = cold.with_twins(parts.validation, shares.cold, "new in validation", rng)
    validation = validation.replace(originals=parts.validation)
    # A model may be told validation's twins, so the test's must have other numbers.
    test = parts.test.replace(user_ids=validation.user_ids, item_ids=validation.item_ids)
    test = cold.with_twins(test, shares.cold, "new", rng)
    validation, test = (held.replace(cold="rows") for held in (validation, test))
    return dataclasses.replace(parts, validation=validation, test=test)


def _given(data: Interactions, rng: np.random.Generator, _: _Shares) -> Split:
    if data.given is None:
        raise InputError(f"{data.name} came with no test set. Give one as `test` when loading.")
    train, (validation, test) = data.replace(given=None), (data.given.validation, data.given.test)
    name = "given test set" if validation is None else "given validation and test sets"
    if validation is None:
        _log.info("Validation is one training row of each user.")
        train, validation = _less_last_rows(train, rng)
    elif test is None:
        name = f"given validation set, {_leave_one_out_name(data)}"
        train, test = _less_last_rows(train, rng)
    assert test is not None
    if data.min_rating is not None and test.rating is None:
        _log.info("The test rows have no ratings, so min_rating leaves all of them as targets.")
        name += " (test rows unrated, all targets)"
    known = train.union(validation)

    def targets(rows: Interactions) -> Interactions:
        rows = rows.replace(min_rating=data.min_rating)
        return rows.take(rows.is_positive)

    to_test = HeldOut.of(targets(test), known, data.given.negatives)
    return Split(name, train, HeldOut.of(targets(validation), train), to_test, known, data)


PROTOCOLS: dict[str, Callable[[Interactions, np.random.Generator, _Shares], Split]] = {
    "leave_one_out": _leave_one_out,
    "leave_one_out_sampled": _leave_one_out,
    "held_out_users": _held_out_users,
    "random": _random,
    "holdout": _random,
    "k_fold": _k_fold,
    "global_time": _global_time,
    "cold_users": functools.partial(_cold_ids, "user"),
    "cold_items": functools.partial(_cold_ids, "item"),
    "cold_rows": _cold_rows,
    "given": _given,
}
