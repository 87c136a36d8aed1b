"""The row-sparse step of every rating factorisation that descends a gradient."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rcf_jax.kernels.chunks import ChunkBatches, Chunks
from rcf_jax.kernels.products import add_at, take
from rcf_jax.kernels.rows import CHUNK
from rcf_jax.objectives.losses import Params
from rcf_jax.objectives.residuals import Plain
from rcf_jax.training.updates import cosine

_LONGEST_STEP = 0.1


class FactorUpdate(struct.PyTreeNode):
    """p += s (w e q − λ p) and q += s g (w e p − λ q), summed over a batch's ratings.

    Attributes:
        rule: Gives each rating's step s and weight w. The batch gives its gate g.
        penalty, shrinkage: λ is `penalty` + `shrinkage` / the row's count of ratings.
        biased: Whether a user's row is [bias, p, 1] and an item's [1, q, bias].
    """

    rule: Plain
    penalty: float
    shrinkage: float
    biased: bool = struct.field(pytree_node=False)

    def init(self, params: Params, data: ChunkBatches) -> jax.Array | None:
        return jnp.zeros_like(data.chunks.rating) if self.rule.remembers else None

    def step(
        self, params: Params, memory: Any, batch: Chunks, key: jax.Array, progress: jax.Array
    ) -> tuple[Params, Any, jax.Array]:
        p, q = take(params["users"], batch.user), take(params["items"], batch.item)
        error = batch.rating - jnp.einsum("cd,cwd->cw", p, q)
        trust = self.rule(error, None if memory is None else take(memory, batch.place))
        if memory is not None:
            memory = memory.at[batch.place].set(trust.memory)
        # A heavy row would overshoot. It gets its whole weight once the rate has fallen enough.
        step = cosine(trust.step, progress)
        step = jnp.minimum(step * batch.weight, jnp.maximum(step, _LONGEST_STEP))
        pull, gate = step * trust.weight * error, 1 if batch.gate is None else batch.gate
        user_decay = step.sum(axis=1) * self._penalty(take(batch.user_counts, batch.user))
        item_decay = step * self._penalty(take(batch.item_counts, batch.item))
        by_user = sum(pull[:, j, None] * q[:, j] for j in range(CHUNK)) - user_decay[:, None] * p
        by_item = (gate * pull)[..., None] * p[:, None] - (gate * item_decay)[..., None] * q
        moves = jnp.ones(p.shape[1]).at[-1].set(not self.biased)
        params = {
            "users": add_at(params["users"], batch.user, by_user * moves),
            "items": add_at(params["items"], batch.item, by_item * moves[::-1]),
        }
        loss = (batch.weight * error**2).sum() / jnp.maximum(batch.weight.sum(), 1e-9)
        return params, memory, loss

    def _penalty(self, counts: jax.Array) -> jax.Array:
        return self.penalty + self.shrinkage / counts
