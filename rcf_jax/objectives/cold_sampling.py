"""ACCM's loss, in which some ids of each batch pass for new."""

from typing import Any

import jax
from flax import struct

from rcf_jax.kernels.chunks import ChunkBatches, Chunks
from rcf_jax.kernels.products import take
from rcf_jax.networks.content import Attentive, Vectors
from rcf_jax.networks.layers import apply
from rcf_jax.objectives.losses import Losses, Params

# Ids are of use sooner than features are. Without this pull on its logit, the attention would
# saturate on them in the first steps and never learn again.
_LEANING_PENALTY = 0.001


class Described(Chunks):
    """A batch whose users are a column, with the counts and the fields' codes of its own ids."""

    user_codes: Any
    item_codes: Any


class DescribedBatches(struct.PyTreeNode):
    """Ratings in chunks, and the codes of every user and item."""

    ratings: ChunkBatches
    user_codes: Any
    item_codes: Any

    @property
    def steps(self) -> Any:
        return self.ratings.steps

    def plan(self, key: jax.Array) -> jax.Array:
        return self.ratings.plan(key)

    def batch(self, place: jax.Array) -> Described:
        chunks = self.ratings.batch(place)
        user, item = chunks.user[:, None], chunks.item
        of_ids = {
            "user": user,
            "user_counts": take(chunks.user_counts, user),
            "item_counts": take(chunks.item_counts, item),
            "user_codes": take(self.user_codes, user),
            "item_codes": take(self.item_codes, item),
        }
        return Described(**vars(chunks) | of_ids)


class ColdSampled(struct.PyTreeNode):
    """The squared errors of the mixed, the content and the id vectors, and their penalties.

    Attributes:
        cold_share: The share of a batch's users, and of its items, whose own row is zeroed, as that
            of a new id is. The id vectors' error leaves their ratings out.
        field_dropout: The share of the fields that are shown as not known.
        penalty, shrinkage: An id's row pays `penalty` + `shrinkage` / its count at each rating.
        content_penalty: What a content vector pays at each rating.
    """

    network: Attentive = struct.field(pytree_node=False)
    cold_share: float
    field_dropout: float
    penalty: float
    shrinkage: float
    content_penalty: float

    def __call__(
        self, params: Params, batch: Described, key: jax.Array, progress: jax.Array
    ) -> Losses:
        user_key, item_key = jax.random.split(key)
        user, is_user_warm, user_cost = self._side("user", params, batch, user_key)
        item, is_item_warm, item_cost = self._side("item", params, batch, item_key)

        def squared(users: jax.Array, items: jax.Array) -> jax.Array:
            return (user.bias + item.bias + (users * items).sum(axis=-1) - batch.rating) ** 2

        loss = squared(user.mixed, item.mixed) + squared(user.content, item.content)
        loss += is_user_warm * is_item_warm * squared(user.own, item.own)
        weight = batch.weight / batch.weight.size
        return Losses(
            loss=loss.ravel(),
            label=batch.rating.ravel(),
            weight=weight.ravel(),
            row=batch.place.repeat(loss.shape[1]),
            regulariser=(weight * (user_cost + item_cost)).sum(),
        )

    def _side(
        self, side: str, params: Params, batch: Described, key: jax.Array
    ) -> tuple[Vectors, jax.Array, jax.Array]:
        """The vectors of a batch's ids, whether each was left warm, and its penalties."""
        ids, codes, counts = (getattr(batch, f"{side}{x}") for x in ("", "_codes", "_counts"))
        draws = jax.random.uniform(key, (*ids.shape, 1 + codes.shape[-1]))
        is_warm = draws[..., 0] >= self.cold_share
        own = take(params[f"{side}_ids"], ids) * is_warm[..., None]
        codes = codes * (draws[..., 1:] >= self.field_dropout)
        vectors = apply(self.network, params["network"], side, own, codes)
        cost = (self.penalty + self.shrinkage / counts) * (own**2).sum(axis=-1)
        cost += self.content_penalty * (vectors.content**2).sum(axis=-1)
        return vectors, is_warm, cost + _LEANING_PENALTY * vectors.leaning**2
