"""Dividing a history into separate tastes."""

import numpy as np

_MAX_ITEMS = 2000  # the clustering takes memory for every pair
_MIN_ITEMS = 3  # for each taste, on average
_MIN_SILHOUETTE = 0.1


def divided(vectors: np.ndarray, trust: np.ndarray, at_most: int) -> list[np.ndarray]:
    """Groups of a history's positions, the most trusted group first and each one's centre first.

    Items that are more likely noise than not are left out. The groups are Ward's clusters of the
    vectors' directions, as many as stand apart best, or one if none do.
    """
    from scipy.cluster import hierarchy
    from sklearn.metrics import silhouette_score

    kept = np.argsort(-trust, kind="stable")[: np.clip((trust >= 0.5).sum(), 1, _MAX_ITEMS)]
    points = vectors[kept] / (np.linalg.norm(vectors[kept], axis=1, keepdims=True) + 1e-12)
    labels, best = np.zeros(len(kept), int), _MIN_SILHOUETTE
    if counts := list(range(2, min(at_most, len(kept) // _MIN_ITEMS) + 1)):
        tree = hierarchy.ward(points)
        for count in counts:
            cut = hierarchy.cut_tree(tree, count)[:, 0]
            if (silhouette := silhouette_score(points, cut, metric="cosine")) > best:
                labels, best = cut, silhouette

    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    groups = [at[np.argsort(-points[at] @ (trust[kept[at]] @ points[at]))] for at in groups]
    return sorted((kept[at] for at in groups), key=lambda at: -trust[at].sum())
