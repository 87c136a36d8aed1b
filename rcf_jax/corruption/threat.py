"""What a threat is, what it returns, and the register of threats by name."""

import abc
import dataclasses
import zlib
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError, unknown_name
from rcf_jax.registers import entering, name_in
from rcf_jax.settings import Settings, checked_seed, setting


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Corrupted:
    """Data after a threat, with the truth of what was done to it.

    Attributes:
        data: The new rows. Items and genuine users keep their numbers, and fake users follow.
        changed: For each row of `data`, whether it was added or given another rating.
        removed: The rows that were taken out.
        is_fake: For each user of `data`, whether they were planted.
        targets: The numbers of the items that an attack is aimed at.
        audience: The numbers of the genuine users that it is aimed at, or None for everyone.
    """

    data: Interactions
    changed: np.ndarray
    removed: Interactions
    is_fake: np.ndarray
    targets: np.ndarray
    audience: np.ndarray | None = None

    @classmethod
    def untouched(cls, data: Interactions) -> Self:
        return cls(
            data=data.replace(given=None),
            changed=np.zeros(len(data), bool),
            removed=data.take(slice(0)),
            is_fake=np.zeros(data.shape[0], bool),
            targets=np.zeros(0, np.int32),
        )

    @classmethod
    def by_adding(cls, data: Interactions, added: Interactions) -> Self:
        """`data` with new pairs, whose user ids begin with its own and go on with the fake ones."""
        columns: dict[str, Any] = {
            role: np.concatenate([column, added.columns[role]], dtype=column.dtype)
            for role, column in data.columns.items()
        }
        # An added pair may be a held-out one, whose review must not come with it.
        both = data.replace(**columns, user_ids=added.user_ids, side=data.own_side)
        order = np.argsort(both.pair_keys, kind="stable")
        return cls.untouched(data).replace(
            data=both.take(order),
            changed=order >= len(data),
            is_fake=np.arange(both.shape[0]) >= data.shape[0],
        )

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


class Threat(Settings, abc.ABC):
    """A way to corrupt training rows.

    Attributes:
        level: The dose. At 0 the rows come back as they were.
    """

    level: float = setting(0.0, at_least=0)

    @property
    def name(self) -> str:
        return name_in(THREATS, type(self)) or type(self).__name__

    @property
    def needs_ratings(self) -> bool:
        """Whether, under these settings, it cannot be applied to clicks."""
        return False

    def apply(self, data: Interactions, seed: int = 0) -> Corrupted:
        """Corrupts a copy of `data`. One seed gives the same result in any process."""
        self.check(data)
        return self.corrupt(data, seed)

    def check(self, data: Interactions) -> None:
        """Refuses data that it cannot be applied to, before any work is done."""
        if not data.is_positive.any():
            raise InputError(
                f"{data.name} has no positive rows for {self.name} to work on. "
                "Give it some, or lower min_rating."
            )
        if self.needs_ratings:
            data.require_ratings(self.name)

    @abc.abstractmethod
    def corrupt(self, data: Interactions, seed: int) -> Corrupted:
        """The work of `apply`, on data that has passed `check`."""


def random_stream(seed: int, purpose: str) -> np.random.Generator:
    """Draws that are unrelated to those of a split, or of another purpose, with the same seed."""
    seed = checked_seed(seed)
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


THREATS: dict[str, type[Threat]] = {}

_Kind = TypeVar("_Kind", bound=type[Threat])


def register(name: str) -> Callable[[_Kind], _Kind]:
    """A class decorator that lets `threat_of` find a threat by name."""
    return entering(THREATS, "threat", name)


def threat_of(threat: Any, settings: Mapping[str, Any] | None = None) -> Threat:
    """A threat, given by name, class or instance, with `settings` changed."""
    if isinstance(threat, str):
        if threat not in THREATS:
            raise unknown_name("threat", threat, THREATS)
        threat = THREATS[threat]()
    threat = threat() if isinstance(threat, type) else threat
    if not isinstance(threat, Threat):
        raise InputError(f"{threat!r} is not a threat. Give its name, or a Threat.")
    return threat.replace(**settings or {})
