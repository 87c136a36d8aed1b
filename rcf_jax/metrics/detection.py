"""How well scores tell the guilty from the rest. A higher score is more suspect."""

import numpy as np

from rcf_jax.errors import InputError


def auc(truth: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a guilty one outscores an innocent one. A tie counts half."""
    from sklearn import metrics

    _require_both_kinds(truth)
    return float(metrics.roc_auc_score(truth, scores))


def average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    from sklearn import metrics

    _require_both_kinds(truth)
    return float(metrics.average_precision_score(truth, scores))


def precision_at(truth: np.ndarray, scores: np.ndarray, cut: int) -> float:
    """The guilty share of the `cut` highest. Those tied at the cut share the places left."""
    cut = min(cut, len(scores))
    last = np.sort(scores)[-cut]
    above, tied = scores > last, scores == last
    return float((truth[above].sum() + (cut - above.sum()) * truth[tied].mean()) / cut)


def _require_both_kinds(truth: np.ndarray) -> None:
    if np.all(truth) or not np.any(truth):
        raise InputError("Detection is measured on both real and planted cases. Plant some.")
