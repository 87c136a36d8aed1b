"""From suspect users to the items that they push or nuke."""

from typing import NamedTuple

import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.detectors import averages, campaigns
from rcf_jax.detectors.combined import CUT, Evidence, Plot

_PRIOR_ROWS = 5  # so that an item with two rows, both from suspects, does not lead the list
_MIN_FLAGGED = 3


class Targets(NamedTuple):
    """For each item, in the direction in which it is most suspect.

    Attributes:
        suspicion: From 0 to 1, and flagged above `CUT`. It ranks, and is not a probability.
        direction: "push" or "nuke".
        by_flagged: How many flagged users lean that way on it.
        plots: The strongest campaign on each item that has one.
    """

    suspicion: np.ndarray
    direction: np.ndarray
    by_flagged: np.ndarray
    plots: dict[int, Plot]


def targets_of(data: Interactions, evidence: Evidence) -> Targets:
    """Items rank by the suspects' share of their rows, after those that have a campaign."""
    suspicion, leanings = evidence.suspicion[data.user], campaigns.leanings(data)
    rows = averages.item_sums(data) + _PRIOR_ROWS
    shares, by_flagged = {}, {}
    for direction, leans in leanings.items():
        shares[direction] = averages.item_sums(data, leans * suspicion) / rows
        by_flagged[direction] = averages.item_sums(data, leans & (suspicion > CUT)).astype(int)

    scores, plots = {direction: share.copy() for direction, share in shares.items()}, {}
    for plot in sorted(evidence.plots, key=lambda plot: plot.campaign.strength):
        item, direction, members, *_ = plot.campaign
        is_borne_out = np.sum(suspicion[members] > CUT) >= _MIN_FLAGGED
        score = (1 + shares[direction][item]) / (2 if is_borne_out else 4)
        scores[direction][item] = max(scores[direction][item], score)
        plots[item, direction] = plot

    table, items = np.array(list(scores.values())), np.arange(data.shape[1])
    worst = table.argmax(axis=0)
    directions = np.array(list(leanings))[worst]
    return Targets(
        table[worst, items],
        directions,
        np.array(list(by_flagged.values()))[worst, items],
        {item: plot for (item, direction), plot in plots.items() if direction == directions[item]},
    )
