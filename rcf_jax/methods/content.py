"""What the methods that read features share: the fields, and ids that join after training."""

import abc
import dataclasses
from collections.abc import Callable

import numpy as np

from rcf_jax.data import cold, packing
from rcf_jax.data.fields import Fields
from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.kernels.scoring import Scorer
from rcf_jax.methods.method import Method
from rcf_jax.methods.rating import RatingScorer
from rcf_jax.objectives.losses import Params

_BANDS = 20


class ContentMethod(Method):
    """A method that can serve an id from its features alone.

    For each of its `feature_sides`, the parameters hold `{side}_fields`, which are packed, and
    `described_{side}s`, which says of each id whether any of its features is known.
    """

    @property
    @abc.abstractmethod
    def feature_sides(self) -> tuple[str, ...]:
        """Those of "user" and "item" whose features it reads."""

    @abc.abstractmethod
    def covering(self, params: Params, data: Interactions) -> Params:
        """The parameters for the ids and features of `data`, whose ids begin with their own."""

    def reader(self, params: Params, side: str) -> Params:
        """The part of the parameters that holds the fields of one of its `feature_sides`."""
        return params

    @property
    def saved_side(self) -> tuple[str, ...]:
        return tuple(f"{side}_features" for side in self.feature_sides)

    def fields(self, data: Interactions, side: str) -> Fields:
        """Those of the ids that have a positive row. No other id's level would be trained."""
        if side not in self.feature_sides:
            return Fields(())
        features = getattr(data, f"{side}_features")
        if features is None:
            raise InputError(
                f"{side}_features=true needs features of {side}s, and {data.name} has none. Load "
                f"the data with {side}_features, or leave that setting out."
            )
        found = Fields.of(features.take(np.unique(getattr(data, side)[data.is_positive])), _BANDS)
        if not found.fields:
            raise InputError(
                f"No feature is shared by {side}s that have training rows. Check the features' "
                f"ids and columns, or set {side}_features=false."
            )
        return found


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ContentScorer(RatingScorer):
    """A scorer that can be `widened` to the ids of other rows, such as a test's new ones."""

    widened: Callable[[Interactions], Scorer]


def feature_sides(method: Method) -> tuple[str, ...]:
    return method.feature_sides if isinstance(method, ContentMethod) else ()


def covering(method: Method, params: Params, data: Interactions) -> Params:
    return method.covering(params, data) if isinstance(method, ContentMethod) else params


def reader(method: Method, params: Params, side: str) -> Params | None:
    """None if the method reads no features of that side."""
    if isinstance(method, ContentMethod) and side in method.feature_sides:
        return method.reader(params, side)
    return None


def kept_fields(params: Params, side: str) -> Fields:
    return Fields.from_json(packing.unpacked(params[f"{side}_fields"]))


def levels_of(fields: Fields) -> tuple[int, ...]:
    return tuple(map(len, fields.levels))


def codes_of(fields: Fields, data: Interactions, side: str) -> np.ndarray:
    """[ids, fields]"""
    features = getattr(data, f"{side}_features")
    if features is None:
        return np.zeros((len(cold.ids_of(data, side)), len(fields.fields)), np.int32)
    return fields.codes(features)
