"""User vectors from histories, for models that learn one vector a user.

A ridge regression predicts the trained users' vectors from the mean of their items' vectors. A
stranger gets that prediction. A trained user keeps their own vector, moved by as much as the
prediction has moved since training, so recent items count for them too.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, sparse

from rcf_jax.kernels import products
from rcf_jax.kernels.rows import Rows

_RIDGE = 1e-3
_MAX_USERS = 2**16  # that the regression is fitted on


def fit(matrix: sparse.csr_array, users: Any, items: Any) -> dict[str, Any]:
    """The regression, and as `anchors` its prediction for each user at training."""
    users, counts = np.asarray(users), matrix.sum(axis=1)
    means = matrix @ np.asarray(items)
    means /= np.maximum(counts, 1, dtype=np.float32)[:, None]
    fitted = np.flatnonzero(counts)
    fitted = fitted[:: -(-len(fitted) // _MAX_USERS)]
    x, y = means[fitted], users[fitted]
    centre = x.mean(axis=0)
    x -= centre
    gram = (x.T @ x).astype(float)
    gram += (_RIDGE * np.trace(gram) / len(gram) + 1e-12) * np.eye(len(gram))
    weights = np.float32(linalg.solve(gram, x.T @ y, assume_a="pos"))
    offset = y.mean(axis=0) - centre @ weights
    for start in range(0, len(means), _MAX_USERS):  # in place, since the table may be large
        block = means[start : start + _MAX_USERS]
        block[:] = block @ weights + offset
    means[counts == 0] = users[counts == 0]  # a user who had no rows learned nothing, and cancels
    return jax.device_put({"weights": weights, "offset": offset, "anchors": means})


def vectors(rows: Rows, users: jax.Array, items: jax.Array, fitted: dict[str, Any]) -> jax.Array:
    counts = jnp.maximum(products.row_sums(rows, rows.value), 1)[:, None]
    predicted = products.product(rows, items) / counts @ fitted["weights"] + fitted["offset"]
    return predicted + own_rows(users, rows.user) - own_rows(fitted["anchors"], rows.user)


def own_rows(table: jax.Array, user: jax.Array) -> jax.Array:
    """Each user's row of `table`, or zeros for one who has none."""
    return table.at[user].get(mode="fill", fill_value=0, wrap_negative_indices=False)
