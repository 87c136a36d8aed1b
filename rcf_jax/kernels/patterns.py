"""Features of who rated what, whatever the ratings were."""

import numpy as np
from scipy import sparse

from rcf_jax.kernels.rows import with_values

_DAMPING = -0.25  # a pair counts as its user's and its item's counts to this power
_COUNT_LENGTH = 0.3  # of the count's feature, where all the others together have 1


def features_of(pairs: sparse.csr_array, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """[users, ≤ rank + 1] and [items, ≤ rank + 1]: a truncated SVD's directions, and log counts."""
    from sklearn.utils.extmath import randomized_svd

    by_user, by_item = np.diff(pairs.indptr), np.bincount(pairs.indices, minlength=pairs.shape[1])
    counts = np.multiply(by_user.repeat(by_user), by_item[pairs.indices], dtype=np.float32)
    left, values, right = randomized_svd(
        with_values(pairs, counts**_DAMPING), min(rank, *pairs.shape), n_iter=4, random_state=0
    )
    return _features(left * values, by_user), _features(right.T * values, by_item)


def _features(vectors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    # A vector's length mostly repeats the count, and would let busy rows decide the regression.
    directions = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    logs = np.log1p(counts, dtype=np.float32)[:, None]
    return np.hstack([_standard(directions), _COUNT_LENGTH * _standard(logs)])


def _standard(columns: np.ndarray) -> np.ndarray:
    """Centred, and scaled by one factor so that the rows' mean squared length is 1."""
    centred = columns - columns.mean(axis=0)
    return centred / max(float(np.linalg.norm(centred)) / len(centred) ** 0.5, 1e-3)
