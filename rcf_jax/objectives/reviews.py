"""The squared error of ratings that are predicted from ids and from profiles of reviews."""

import jax
from flax import struct

from rcf_jax.kernels.products import take
from rcf_jax.kernels.profiles import Rated
from rcf_jax.networks.layers import apply
from rcf_jax.networks.reviews import ReviewAttention
from rcf_jax.objectives.losses import Losses, Params

_PROFILE_PENALTY = 0.02  # on ‖x‖² and ‖y‖², or else a product would evade the penalty on p and q
_LOGIT_PENALTY = 0.1  # attention that is free picks out the reviews that fit the training rows


class ReviewError(struct.PyTreeNode):
    """The prediction is x₀ + y₀ + (p + x)·(q + y), for the pooled profiles [x₀, x] and [y₀, y].

    Attributes:
        penalty, shrinkage: ‖p‖² and ‖q‖² cost `penalty` + `shrinkage` / the id's count of ratings.
        text_penalty: On the squared length of what a review's text says, on either side.
        dropout: The share of the reviews' features that a step drops.
    """

    network: ReviewAttention = struct.field(pytree_node=False)
    penalty: float
    shrinkage: float
    text_penalty: float
    dropout: float

    def __call__(self, params: Params, batch: Rated, key: jax.Array, progress: jax.Array) -> Losses:
        shape = len(batch.reviews.words), self.network.filters
        dropout = jax.random.bernoulli(key, 1 - self.dropout, shape) / (1 - self.dropout)
        inputs = params["words"], batch.reviews, batch.of_user, batch.of_item, dropout
        sides = apply(self.network, params["network"], *inputs)
        x, y = (side.profiles for side in sides)
        p, q = take(params["user_ids"], batch.user), take(params["item_ids"], batch.item)
        predicted = x[:, 0] + y[:, 0] + ((p + x[:, 1:]) * (q + y[:, 1:])).sum(axis=1)
        sizes = sum(
            (self.penalty + self.shrinkage / count) * (own**2).sum(axis=1)
            + _PROFILE_PENALTY * (pooled[:, 1:] ** 2).sum(axis=1)
            for own, pooled, count in ((p, x, batch.user_count), (q, y, batch.item_count))
        )
        weight = batch.weight / len(batch.weight)
        regulariser = weight @ sizes + sum(
            (
                self.text_penalty * (side.said**2).sum(axis=1) + _LOGIT_PENALTY * side.logits**2
            ).mean()
            for side in sides
        )
        errors = (predicted - batch.target) ** 2
        return Losses(errors, batch.target, weight, batch.row, regulariser=regulariser)
