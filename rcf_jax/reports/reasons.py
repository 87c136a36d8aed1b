"""The audit's evidence in plain words."""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from rcf_jax.data.interactions import Interactions
from rcf_jax.detectors import averages, campaigns
from rcf_jax.detectors.combined import CUT, Evidence, Plot
from rcf_jax.detectors.noise import Noise
from rcf_jax.detectors.targets import Targets

MIN_ROWS = 3  # with fewer, a profile or an item says little by itself
_WORTH_SAYING = 0.1
_ITEMS_NAMED = 3
_NOTHING = "Nothing stands out."
_PLANTED_ROW = "Not judged as noise: the account looks planted."
_SECONDS = (1e8, 1e10)  # times outside this range only order the rows

_CROWDS = {
    "template": "accounts that look machine-made",
    "copy": "accounts that nearly repeat another",
    "contrary": "accounts that rate against everyone else",
    "one_off": "accounts that have no other row",
    "known": "accounts known to be bad",
}


def for_users(
    data: Interactions, evidence: Evidence, bad: np.ndarray, good: np.ndarray
) -> list[str]:
    plots: dict[tuple[str, int], Plot] = {}
    for plot in sorted(evidence.plots, key=lambda plot: plot.campaign.strength):
        users = data.user[evidence.implicated(data, plot)].tolist()
        plots |= {(plot.sign, user): plot for user in users}
    ids, strongest = data.user_ids.tolist(), evidence.signs.idxmax(axis=1).tolist()
    company_of, reasons = _company(data, evidence), []
    for user, facts in enumerate(evidence.features.itertuples()):
        sign, sentences = strongest[user], []
        if evidence.suspicion[user] >= _WORTH_SAYING:
            sentences.append(_trait(data, sign, facts, ids[evidence.nearest[user]]))
            if sign == "chorus":
                sentences.append(company_of(user))
            if (sign, user) in plots:
                item = data.item_ids.ids[plots[sign, user].campaign.item]
                sentences.append(f"It joins in on item {item}: {_told(data, plots[sign, user])}.")
            if evidence.kinship[user] >= 2:
                sentences.append("Its items are close to those of the known bad accounts.")
        reasons.append(_with_caveat(data, facts.length, " ".join(filter(None, sentences))))
    for known, word in ((bad, "bad"), (good, "good")):
        for user in np.flatnonzero(known).tolist():
            reasons[user] = f"Given as a known {word} account."
    return reasons


def for_items(data: Interactions, targets: Targets) -> list[str]:
    reasons = []
    for item, rows in enumerate(averages.item_sums(data).tolist()):
        direction, flagged, sentences = targets.direction[item], targets.by_flagged[item], []
        if item in targets.plots:
            sentences.append(
                f"Seems {direction.rstrip('e')}ed: {_told(data, targets.plots[item])}."
            )
        if flagged and targets.suspicion[item] >= _WORTH_SAYING:
            kind = _rows_of_kind(data, direction)
            sentences.append(f"Of its {rows:,} rows, {kind} by flagged accounts make {flagged:,}.")
        reasons.append(_with_caveat(data, rows, " ".join(sentences)))
    return reasons


def for_ratings(
    data: Interactions, predicted: np.ndarray, noise: Noise, is_planted: np.ndarray
) -> pa.Array:
    grain = 10.0 ** np.floor(np.log10(data.scale.star / 2))
    given, expected = (np.rint(values / grain) * grain for values in (data.rating, predicted))
    wording = "Rated {:g} where {:g} was expected."
    return _for_rows(data, wording, [given, expected], noise, is_planted)


def for_clicks(
    data: Interactions, standing: np.ndarray, noise: Noise, is_planted: np.ndarray
) -> pa.Array:
    wording = "Fits its user worse than {:.0f} % of all rows fit theirs."
    return _for_rows(data, wording, [np.floor(100 * (1 - standing))], noise, is_planted)


def for_sifted(data: Interactions, noise: Noise, is_planted: np.ndarray) -> pa.Array:
    """For probabilities, which are NaN for the rows that are not positives."""

    def worded(chance: float, level: float, planted: bool) -> str:
        ending = " The account looks planted." * bool(planted)
        if chance < 0:
            return f"Not judged as noise: the model does not count it as a positive.{ending}"
        return (
            f"The model gives it a {chance:.0f} % chance of being noise, and expects {level:.0f} % "
            f"of this user's rows to be.{ending}"
        )

    chances = np.nan_to_num(np.rint(100 * noise.rows), nan=-1)
    return _each_once(worded, [chances, np.rint(100 * noise.users)[data.user], is_planted])


def as_dates(times: np.ndarray) -> pa.Array:
    """Dates in UTC, unless the times only order the rows. A 0 among dates is a missing one."""
    known = times[times != 0]
    if not (len(known) and _is_date(known.min()) and _is_date(known.max())):
        return pa.array(times)
    unit, ticks = ("us", 1e6) if (times % 1).any() else ("s", 1)
    whole = np.rint(times * ticks).astype(np.int64)
    return pa.array(whole, pa.timestamp(unit, "UTC"), mask=times == 0)


def _for_rows(
    data: Interactions, wording: str, facts: list[np.ndarray], noise: Noise, is_planted: np.ndarray
) -> pa.Array:
    by_user = np.select([averages.lengths(data) < MIN_ROWS, noise.users > 0.3], [1, 2], 0)
    endings = "", " Too little evidence: the user has few rows.", " Many of its rows look as odd."

    def worded(planted: bool, ending: int, *numbers: float) -> str:
        return _PLANTED_ROW if planted else wording.format(*numbers) + endings[ending]

    return _each_once(worded, [is_planted, by_user[data.user], *facts])


def _each_once(worded: Callable[..., str], facts: list[np.ndarray]) -> pa.Array:
    """Millions of rows have few distinct reasons, so each is worded once."""
    key = np.zeros(len(facts[0]), np.int64)
    for values in facts:
        distinct, number = np.unique(values, return_inverse=True)
        key = key * len(distinct) + number
    _, first, number = np.unique(key, return_index=True, return_inverse=True)
    cases = zip(*(values[first] for values in facts), strict=True)
    return pa.array([worded(*case) for case in cases], pa.large_string()).take(number)


def _trait(data: Interactions, sign: str, facts: Any, nearest: str) -> str:
    """What is odd about the profile itself. The other signs lie only in its campaign."""
    if sign == "template":
        return f"Its profile of {_counted(data, facts.length)} resembles a simulated attack."
    if sign == "copy":
        return (
            f"Its items nearly repeat those of account {nearest} (similarity {facts.nearest:.2f})."
        )
    if sign == "contrary":
        return "Its ratings lie far from what other raters gave."
    if sign == "chorus":
        return (
            f"{facts.praise * 100:.0f} % of its ratings are high, on items "
            f"that other raters seldom fault."
        )
    return ""


def _company(data: Interactions, evidence: Evidence) -> Callable[[int], str]:
    """Words for what sets a chorus user apart from a happy customer: with whom they praise what."""
    shared = data.take(evidence.chorus_rows(data)).seen
    is_flagged = (evidence.suspicion > CUT)[data.user]
    praisers = data.take(is_flagged & campaigns.leanings(data)["push"]).seen.T.tocsr()
    crowds = np.diff(praisers.indptr)

    def company_of(user: int) -> str:
        items = shared.indices[shared.indptr[user] : shared.indptr[user + 1]]
        if not len(items):
            return "It praises no item along with a flagged account."
        accounts = np.count_nonzero(np.unique(praisers[items].indices) != user)
        named = data.item_ids[items[np.argsort(-crowds[items], kind="stable")[:_ITEMS_NAMED]]]
        return (
            f"It shares {_plural(len(items), 'such item')} with "
            f"{_plural(int(accounts), 'flagged account')}"
            f"{', above all' if len(items) > len(named) else ':'} {', '.join(named.to_pylist())}."
        )

    return company_of


def _told(data: Interactions, plot: Plot) -> str:
    campaign = plot.campaign
    rows = f"{campaign.found:,.0f} {_rows_of_kind(data, campaign.direction)}"
    usual = f"where chance would give {campaign.expected:,.1f}"
    if plot.sign == "burst" and data.time is not None:
        first, last = data.time[campaign.rows].min(), data.time[campaign.rows].max()
        return f"a burst of {rows} from {_moment(first)} to {_moment(last)}, {usual}"
    return f"{rows} from {_CROWDS[plot.sign]}, {usual}"


def _with_caveat(data: Interactions, rows: int, reason: str) -> str:
    if rows >= MIN_ROWS:
        return reason or _NOTHING
    return f"Too little evidence to judge it alone: {_counted(data, rows)}. {reason}".rstrip()


def _rows_of_kind(data: Interactions, direction: str) -> str:
    if not averages.has_opinions(data):
        return "clicks"
    return "high ratings" if direction == "push" else "low ratings"


def _counted(data: Interactions, rows: int) -> str:
    return _plural(rows, "click" if data.rating is None else "rating")


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _is_date(time: float) -> bool:
    return _SECONDS[0] <= time < _SECONDS[1]


def _moment(time: float) -> str:
    if not _is_date(time):
        return f"time {time:.15g}"
    return f"{datetime.datetime.fromtimestamp(time, datetime.UTC):%Y-%m-%d %H:%M} UTC"
