"""The default detector: several signs of planting, each with a reason that can be put in words."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from rcf_jax.data.interactions import Interactions
from rcf_jax.detectors import averages, campaigns, features, supervised
from rcf_jax.detectors.campaigns import Campaign
from rcf_jax.detectors.detector import Detector, register
from rcf_jax.detectors.propagation import propagated

Sign = Literal["template", "copy", "contrary", "chorus", "burst", "one_off", "known"]

CUT = 0.5
_ALONE = 0.25  # the most suspicion that an odd profile earns outside any campaign
_MAX_PRIOR = 0.9
_COPY_SIMILARITY, _COPY_SLOPE = 0.75, 30
_CONTRARY_DISTANCE, _CONTRARY_SLOPE = 0.5, 30  # half of the scale
_CHORUS_CUT, _CHORUS_STRICTNESS = 0.12, 4
_RARE_DISSENT, _MAX_USUAL_DISSENT = 0.1, 0.25
_KINSHIP_ROUNDS, _MAX_KINSHIP = 3, 3


class Plot(NamedTuple):
    """A campaign, and the sign that revealed it."""

    sign: Sign
    campaign: Campaign


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """What speaks against each user.

    Attributes:
        suspicion: From 0 to 1, and flagged above `CUT`. It ranks, and is not a probability.
        signs: Users × signs: the suspicion that each sign raises by itself.
        plots: The campaigns that were found.
        features: The users' `profile_features`.
        nearest: Each user's most similar user.
        kinship: The factor by which nearness to the known accounts changed the odds.
    """

    suspicion: np.ndarray
    signs: pd.DataFrame
    plots: list[Plot]
    features: pd.DataFrame
    nearest: np.ndarray
    kinship: np.ndarray

    def implicated(self, data: Interactions, plot: Plot) -> np.ndarray:
        """The rows of a campaign whose users it makes more suspect than they are alone."""
        rows = plot.campaign.rows
        return rows[self.signs[plot.sign].to_numpy()[data.user[rows]] > _ALONE]

    def chorus_rows(self, data: Interactions) -> np.ndarray:
        """A mask of the praise that chorus users give to items which other flagged users praise."""
        is_flagged, praises = (self.suspicion > CUT)[data.user], campaigns.leanings(data)["push"]
        others = averages.item_sums(data, praises & is_flagged)[data.item] - is_flagged
        in_chorus = (self.signs.idxmax(axis=1) == "chorus") & (self.signs["chorus"] > 0)
        return in_chorus.to_numpy()[data.user] & praises & (others > 0)


@register("default")
class Combined(Detector):
    """A user's suspicion is that of the strongest of these signs.

    - template: the profile looks like a simulated attack, and meets others like it at an item.
    - copy: it nearly repeats another profile, and meets other such copies at an item.
    - contrary: its ratings are far from everyone else's, and it meets others like it at an item.
    - chorus: it only praises items that everyone else praises, along with the same accounts.
    - burst: it is part of a sudden rush of extreme ratings.
    - one_off: it is one of too many one-row accounts on an item.
    - known: it leans the same way on an item as several accounts that are known to be bad.

    Attributes:
        attacks: Those that the template sign learns from, as in the supervised detector.
    """

    attacks: tuple[str, ...] = supervised.Supervised.attacks

    def __post_init__(self) -> None:
        super().__post_init__()
        supervised.Supervised(attacks=self.attacks)  # checks the names

    def measure(self, data: Interactions, seed: int) -> np.ndarray:
        nobody = np.zeros(data.shape[0], bool)
        return self.examine(data, seed, nobody, nobody).suspicion

    def cut(self, scores: np.ndarray) -> float:
        return CUT

    def examine(self, data: Interactions, seed: int, bad: np.ndarray, good: np.ndarray) -> Evidence:
        """All the evidence, given masks of the users who are known to be `bad` or `good`."""
        nearest = features.closest(data, data)
        profiles = features.profile_features(data, nearest=nearest)
        odds: dict[Sign, np.ndarray] = {
            "copy": _COPY_SLOPE * (nearest.similarity[:, 0] - _COPY_SIMILARITY)
        }
        if averages.has_opinions(data):
            odds["contrary"] = _contrariness(profiles)
        if data.shape[0] >= supervised.MIN_USERS:
            classifier = supervised.Supervised(attacks=self.attacks)
            odds["template"] = classifier.log_odds(data, profiles, seed)

        found: dict[Sign, list[Campaign]] = {}
        signs: dict[Sign, np.ndarray] = {"chorus": _chorus(data, profiles)}
        for sign, log_odds in odds.items():
            found[sign] = list(campaigns.gatherings(data, special.expit(log_odds) * ~good))
            alone = _ALONE * special.expit(log_odds - supervised.FLAGGED_LOG_ODDS)
            # A contrary user outside any campaign is a matter for the queue of noise.
            signs[sign] = np.maximum(
                alone * (sign != "contrary"), _corroborated(data, log_odds, found[sign])
            )

        is_one_off = (averages.lengths(data) == 1) & ~good
        found["burst"] = list(campaigns.bursts(data))
        found["one_off"] = list(campaigns.gatherings(data, is_one_off))
        found["known"] = list(campaigns.gatherings(data, bad))
        # Clicks come in rushes for honest reasons too, with no ratings to tell the two apart.
        trust_in_bursts = 1 if averages.has_opinions(data) else CUT
        signs["burst"] = trust_in_bursts * _excess(data, found["burst"], of_all=False)
        signs["one_off"] = is_one_off * _excess(data, found["one_off"], of_all=False)
        signs["known"] = _excess(data, found["known"], of_all=True)

        kinship = _kinship(data, bad) / _kinship(data, good)
        strongest = np.max(list(signs.values()), axis=0)
        suspicion = strongest * kinship / (strongest * kinship + 1 - strongest)
        suspicion = np.select([bad, good], [1, 0], suspicion)
        plots = [Plot(sign, campaign) for sign in found for campaign in found[sign]]
        return Evidence(
            suspicion, pd.DataFrame(signs), plots, profiles, nearest.user[:, 0], kinship
        )


def _corroborated(data: Interactions, log_odds: np.ndarray, found: list[Campaign]) -> np.ndarray:
    """Within a campaign, the prior is the share of its members that their odds make likeliest."""
    suspicion = np.zeros(data.shape[0])
    for campaign in found:
        users = data.user[campaign.rows]
        share = least = (campaign.found - campaign.expected) / len(users)
        for _ in range(20):
            members = special.expit(log_odds[users] + special.logit(min(share, _MAX_PRIOR)))
            share = max(members.mean(), least)
        suspicion[users] = np.maximum(suspicion[users], members)
    return suspicion


def _excess(data: Interactions, found: list[Campaign], *, of_all: bool) -> np.ndarray:
    """The share that chance does not explain: of a campaign's suspect rows, or `of_all` of them."""
    suspicion = np.zeros(data.shape[0])
    for campaign in found:
        users = data.user[campaign.rows]
        share = (campaign.found - campaign.expected) / (len(users) if of_all else campaign.found)
        suspicion[users] = np.maximum(suspicion[users], campaign.strength * share)
    return suspicion


def _contrariness(profiles: pd.DataFrame) -> np.ndarray:
    """Log-odds that rise with the root mean square distance from the other raters."""
    distance = np.hypot(profiles["generosity"], profiles["disagreement"]).to_numpy()
    return _CONTRARY_SLOPE * (distance - _CONTRARY_DISTANCE)


def _chorus(data: Interactions, profiles: pd.DataFrame) -> np.ndarray:
    """Hired reviewers never dissent, and nor does anyone else on the items that hire them.

    Dissent is measured against the usual amount. Where that is rare, its absence says little.
    """
    if "chorus" not in profiles:
        return np.zeros(data.shape[0])
    usual = min(1 - campaigns.leanings(data)["push"].mean() ** 2, _MAX_USUAL_DISSENT)
    harmony = np.exp(-_CHORUS_STRICTNESS * (1 - profiles["chorus"].to_numpy()) / usual)
    odds = min(usual / _RARE_DISSENT, 1) * harmony * profiles["agreement"].to_numpy() / _CHORUS_CUT
    return odds / (1 + odds)


def _kinship(data: Interactions, known: np.ndarray) -> np.ndarray:
    """How many times nearer than the average each user is to the `known` ones, within limits."""
    if known.all() or not known.any():
        return np.ones(data.shape[0])
    nearness = propagated(data, known, _KINSHIP_ROUNDS)
    return np.clip(nearness / (nearness[~known].mean() or 1), 1, _MAX_KINSHIP)
