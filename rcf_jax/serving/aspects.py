"""The aspects behind one pair's score, as a table."""

from typing import Any

import pandas as pd

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.vocabulary import UNKNOWN, Vocabulary, as_text
from rcf_jax.errors import InputError
from rcf_jax.methods.efm import EFM
from rcf_jax.methods.method import Method
from rcf_jax.objectives.losses import Params
from rcf_jax.serving.asking import known_numbers


def table(
    method: Method, params: Params, history: Interactions, user: Any, item: Any
) -> pd.DataFrame:
    """A row for each `Aspect`. The `user` None stands for the mean user."""
    if not isinstance(method, EFM):
        raise InputError(f"{method.name} knows no aspects. Use efm.")
    user = UNKNOWN if user is None else _number("user", history.user_ids, user)
    item = _number("item", history.item_ids, item)
    return pd.DataFrame(method.aspects_behind(params, user, item))


def _number(kind: str, known: Vocabulary, given: Any) -> int:
    if len(ids := as_text(given)) != 1:
        raise InputError(f"aspects takes one {kind}, not {len(ids):,}. Ask for one pair at a time.")
    return known_numbers(kind, known, ids).item()
