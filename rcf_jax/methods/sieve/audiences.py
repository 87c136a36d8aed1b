"""From a network that predicts each item's users to vectors that score items for a user."""

import functools
from typing import Any

import jax
import numpy as np
from scipy import sparse

from rcf_jax.kernels import dispatch, fold_in
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.rows import Rows, pack
from rcf_jax.networks.layers import apply
from rcf_jax.networks.tastes import Tastes
from rcf_jax.objectives.losses import Params


def summary(network: Tastes, params: Params, trust: sparse.csr_array) -> Params:
    """Vectors whose product, with `bias`, is log P(user | item) + log of the item's trusted rows.

    That leaves out a term of the user's own, which does not change their order of the items.
    """
    by_item, (users, items) = trust.T.tocsr(), trust.shape
    outputs = apply(network, params, method="outputs")
    codes, bias = np.empty((items, network.latent), np.float32), np.log1p(trust.sum(axis=0))

    def encode(block: tuple[slice, Rows]) -> None:
        span, rows = block
        found = dispatch.fetched(_encoded, network, params, outputs, rows)
        codes[span], normalisers = (each[: span.stop - span.start] for each in found)
        bias[span] -= normalisers

    dispatch.run_all(encode, pack(by_item, np.arange(items), dispatch.block_height(items, users)))
    folded = fold_in.fit(trust, outputs[0], codes)
    return jax.device_put({"users": outputs[0], "items": codes, "bias": bias, "fold_in": folded})


def logits(params: Params, rows: Rows) -> jax.Array:
    """[rows, items], from the `summary`."""
    users = fold_in.vectors(rows, params["users"], params["items"], params["fold_in"])
    return users @ params["items"].T + params["bias"]


@functools.partial(outer_jit, static_argnames="network")
def _encoded(network: Tastes, params: Params, outputs: Any, rows: Rows) -> Any:
    codes, (table, bias) = apply(network, params, rows), outputs
    return codes, jax.nn.logsumexp(codes @ table.T + bias, axis=1)
