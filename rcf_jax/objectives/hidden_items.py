"""Predicting the hidden part of a history from the rest."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rcf_jax.kernels.products import take
from rcf_jax.kernels.rows import Rows
from rcf_jax.networks.layers import apply
from rcf_jax.networks.tastes import Tastes
from rcf_jax.objectives.losses import Losses, Params
from rcf_jax.objectives.reconstruction import shares


class HiddenItems(struct.PyTreeNode):
    """−Σ value·log softmax over the hidden items, in which the visible ones do not compete.

    On a catalogue far larger than a batch, the batch's items stand in for all the rivals.

    Attributes:
        dropout: The share of each history that is hidden.
        code_noise: The standard deviation of the Gaussian around each code.
        batch_chance: [items] The chance that each is in a batch.
    """

    network: Tastes = struct.field(pytree_node=False)
    dropout: float
    code_noise: float
    batch_chance: Any

    def __call__(self, params: Params, rows: Rows, key: jax.Array, progress: jax.Array) -> Losses:
        (hiding_key, key), weights = jax.random.split(key), params["network"]
        is_hidden = jax.random.uniform(hiding_key, rows.value.shape) < self.dropout
        visible = rows.replace(value=jnp.where(is_hidden, 0, rows.value))
        noise = self.code_noise * jax.random.normal(key, (len(rows.user), self.network.latent))
        codes, is_entry = apply(self.network, weights, visible, noise), rows.value != 0

        rivals, place, stands_for = None, rows.item, jnp.ones(rows.width)
        if 2 * len(rows.item) < rows.width:
            rivals, entries = rows.item, jnp.arange(len(rows.item))
            # An item's last entry stands for it, so that its own users can leave it out.
            last = jnp.full(rows.width, 0).at[rivals].max(entries * is_entry)
            place = take(last, rivals)
            is_rival = is_entry & (place == entries)
            stands_for = jnp.where(is_rival, 1 / take(self.batch_chance, rivals), 0)
        table, bias = apply(self.network, weights, rivals, method="outputs")
        logits = codes @ table.T + bias
        logits -= jax.lax.stop_gradient(logits.max(axis=1, keepdims=True))

        counted = is_hidden.astype(jnp.float32)
        own_cells = jnp.where(is_entry, rows.row, len(logits)), place
        counts = jnp.broadcast_to(stands_for, logits.shape).at[own_cells].set(counted, mode="drop")
        normaliser = jnp.log((counts * jnp.exp(logits)).sum(axis=1) + 1e-20)
        loss = take(normaliser, rows.row) - take(logits, (rows.row, place))
        weight = rows.value * counted * take(shares(rows), rows.row)
        return Losses(loss, jnp.ones_like(loss), weight, rows.index, user=rows.row)
