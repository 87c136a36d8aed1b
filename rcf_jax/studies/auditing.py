"""`audit`: which users look planted, which items they aim at, and which rows look like noise."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.vocabulary import as_text
from rcf_jax.detectors import averages, noise
from rcf_jax.detectors.combined import CUT, Combined, Evidence
from rcf_jax.detectors.detector import with_active_users
from rcf_jax.detectors.propagation import marked_users
from rcf_jax.detectors.targets import targets_of
from rcf_jax.errors import InputError, some_of
from rcf_jax.methods.method import Method, method_of
from rcf_jax.methods.sifting import SiftingMethod
from rcf_jax.reports import reasons
from rcf_jax.serving.model import Model
from rcf_jax.settings import checked_seed
from rcf_jax.studies import sifted_rows
from rcf_jax.studies.cross_fitting import cross_fitted

# The suspicion above which a row is flagged. A probability needs no allowance for false alarms.
_NOISY_ROW, _LIKELY_NOISE = 0.8, 0.5


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """Three queues, the most suspect first. Each has `suspicion`, `flagged` and `reason`.

    A suspicion lies from 0 to 1. It ranks, and is not a probability, except in `rows` if `sifted`.

    Attributes:
        users: Who looks planted. `noise` is how careless they look, which is another matter.
        items: What seems to be pushed or nuked, and in which `direction`.
        rows: Every row, by how much it looks like honest noise. Those of flagged users are marked
            `planted`, and come last unless `sifted`. `campaign` names the sign of any campaign that
            a row is in.
        data: The rows that were examined.
        sifted: Whether a sifting model gave each row's probability of being noise, and each user's
            expected share of it.
    """

    users: pd.DataFrame
    items: pd.DataFrame
    rows: pd.DataFrame
    data: Interactions
    sifted: bool = False

    def __repr__(self) -> str:
        users, items, rows = (
            f"{queue['flagged'].sum():,} of {len(queue):,}"
            for queue in (self.users, self.items, self.rows)
        )
        return (
            f"{self.data.name}: {users} users look planted, {items} items look pushed or nuked, "
            f"and {rows} rows look like honest noise"
        )

    def evidence(self, user: Any = None, item: Any = None) -> pd.DataFrame:
        """The rows behind some users or items, those in a campaign first.

        With neither, they are the rows of every flagged user and of every campaign. A flagged
        user's rows outside any campaign are labelled "rest of profile".
        """
        rows = self.rows
        if user is None and item is None:
            rows = rows[rows["planted"] | (rows["campaign"] != "")]
        for role, ids, queue in (("user", user, self.users), ("item", item, self.items)):
            if ids is None:
                continue
            if unknown := sorted(set(as_text(ids)) - set(queue[role])):
                raise InputError(f"The audit saw no {role} {some_of(unknown)}. Check the id.")
            rows = rows[rows[role].isin(as_text(ids))]
        rows = rows.drop(columns=["suspicion", "flagged", "reason"])
        order = ["campaign", "item", "user"]
        rows = rows.sort_values(order, ascending=[False, True, True], ignore_index=True)
        rows.loc[rows["planted"] & (rows["campaign"] == ""), "campaign"] = "rest of profile"
        return rows

    def cleaned(self, drop_noise: bool = False) -> Interactions:
        """The data without the flagged users' rows, and if so asked without the flagged rows."""
        kept = self.rows[~(self.rows["planted"] | (self.rows["flagged"] & drop_noise))]
        user = self.data.user_ids.numbers(kept["user"]).astype(np.int64)
        keys = user << 32 | self.data.item_ids.numbers(kept["item"])
        return self.data.take(np.isin(self.data.pair_keys, keys))


def audit(
    data: Interactions,
    model: Model | Method | str | None = None,
    *,
    known_bad: Any = None,
    known_good: Any = None,
    seed: int = 0,
) -> Audit:
    """Examines rows that need no labels. Held-out rows that came with them are left alone.

    Args:
        data: Ratings or clicks. Times are used where there are any.
        model: Its method and settings are fitted anew, five times, so that each row is judged by
            a model that never saw it. The default is `bias` for ratings and a small `ials` for
            clicks. A sifting method, such as `sieve`, is asked directly: as it is if it was trained
            on these rows, and otherwise after one new fit. Only `rows`, and the users' `noise`,
            depend on it.
        known_bad, known_good: The ids of accounts whose nature is known. A handful is enough.
        seed: Decides every random choice.
    """
    # Low ratings are evidence too, whatever a split counts as positive.
    active, seed = with_active_users(data).replace(min_rating=None), checked_seed(seed)
    bad = marked_users(active, known_bad, "known_bad")
    good = marked_users(active, known_good, "known_good")
    if (bad & good).any():
        both = some_of(active.user_ids[np.flatnonzero(bad & good)])
        raise InputError(f"known_bad and known_good both name {both}. Take them out of one.")
    method = _judge(active, model)

    evidence = Combined().examine(active, seed, bad, good)
    is_planted, is_sifted = (
        (evidence.suspicion > CUT)[active.user],
        isinstance(method, SiftingMethod),
    )
    if is_sifted:
        asked = model if isinstance(model, Model) else method
        verdict = _sifted(active.replace(min_rating=data.min_rating), asked, is_planted, seed)
    else:
        verdict = _cross_fitted(active, method, is_planted, seed)
    lengths = averages.lengths(active)
    users = {
        "user": active.user_ids.ids,
        "suspicion": evidence.suspicion,
        "flagged": evidence.suspicion > CUT,
        "rows": lengths,
        "enough_evidence": lengths >= reasons.MIN_ROWS,
        "noise": verdict.levels,
        "reason": reasons.for_users(active, evidence, bad, good),
    }
    rows = _rows(active, evidence, verdict, is_planted)
    return Audit(_ranked(users), _items(active, evidence), rows, data, is_sifted)


def _judge(data: Interactions, model: Model | Method | str | None) -> Method:
    if model is None and averages.has_opinions(data):
        return method_of("bias", {})
    if model is None:
        return method_of("ials", {"dim": 32, "epochs": 6})
    if not isinstance(model, Model | Method | str):
        raise InputError(
            f"model is a {type(model).__name__}. Pass what rcf.fit returns, or a name."
        )
    method = model.method if isinstance(model, Model) else method_of(model, {})
    if method.predicts_ratings:
        data.require_ratings(method.name)
    return method


def _items(data: Interactions, evidence: Evidence) -> pd.DataFrame:
    targets, counts = targets_of(data, evidence), averages.item_sums(data)
    is_one_off = (averages.lengths(data) == 1)[data.user]
    items = _ranked(
        {
            "item": data.item_ids.ids,
            **({} if data.titles is None else {"title": data.titles}),
            "suspicion": targets.suspicion,
            "flagged": targets.suspicion > CUT,
            "direction": targets.direction,
            "rows": counts,
            "one_off_share": averages.item_means(data, is_one_off),
            "reason": reasons.for_items(data, targets),
        }
    )
    return items[items["rows"] > 0].reset_index(drop=True)


class _Verdict(NamedTuple):
    """Each row's suspicion of noise and its reason, the cut for a flag, and each user's level."""

    suspicion: np.ndarray
    reasons: pa.Array
    cut: float
    levels: np.ndarray


def _sifted(
    data: Interactions, model: Model | Method, is_planted: np.ndarray, seed: int
) -> _Verdict:
    """A planted account's rows keep their probabilities, which add up to its level."""
    found = sifted_rows.sifted(model, data, seed)
    told = reasons.for_sifted(data, found, is_planted)
    return _Verdict(np.nan_to_num(found.rows), told, _LIKELY_NOISE, found.users)


def _cross_fitted(
    data: Interactions, method: Method, is_planted: np.ndarray, seed: int
) -> _Verdict:
    scores = cross_fitted(method, data, seed)
    if method.predicts_ratings:
        found = noise.careless_ratings(data, scores)
        told = reasons.for_ratings(data, scores, found, is_planted)
    else:
        standing = noise.standing_of(data, scores)
        found = noise.stray_clicks(data, standing)
        told = reasons.for_clicks(data, standing, found, is_planted)
    return _Verdict(np.where(is_planted, 0, found.rows), told, _NOISY_ROW, found.users)


def _rows(
    data: Interactions, evidence: Evidence, verdict: _Verdict, is_planted: np.ndarray
) -> pd.DataFrame:
    signs, sign_number = ["", *evidence.signs], np.zeros(len(data), int)
    sign_number[evidence.chorus_rows(data) & is_planted] = signs.index("chorus")
    for plot in evidence.plots:
        sign_number[evidence.implicated(data, plot)] = signs.index(plot.sign)
    rows: dict[str, Any] = {
        "user": data.user_ids[data.user],
        "item": data.item_ids[data.item],
        **({} if data.rating is None else {"rating": data.rating}),
        **({} if data.time is None else {"time": reasons.as_dates(data.time)}),
        "suspicion": verdict.suspicion,
        "flagged": verdict.suspicion > verdict.cut,
        "planted": is_planted,
        "campaign": pa.array(signs).take(sign_number),
        "reason": verdict.reasons,
    }
    return _ranked(rows)


def _ranked(columns: dict[str, Any]) -> pd.DataFrame:
    return pa.table(columns).sort_by([("suspicion", "descending")]).to_pandas()
