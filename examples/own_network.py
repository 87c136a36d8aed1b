"""A network of one's own: collaborative metric learning, where near means liked.

python -m experiments.run --plugin=examples/own_network.py --model=cml
python -m experiments.run --plugin=examples/own_network.py --model=cml --set=adversarial=0.1
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

import rcf_jax as rcf
from rcf_jax.methods.embedding import EmbeddingMethod
from rcf_jax.objectives.sampled import Pairwise


class Nearness(nn.Module):
    """Minus the squared distance from a user's row, moved by a learned shift, to an item's."""

    @nn.compact
    def __call__(self, users: jax.Array, items: jax.Array) -> jax.Array:
        shift = self.param("shift", nn.initializers.zeros, users.shape[-1:])
        return -jnp.sum((users + shift - items) ** 2, axis=-1)


@rcf.register("cml")
class CML(EmbeddingMethod):
    """The base class brings the tables, sampling, fold-in, scoring and the robust wrappers."""

    loss = Pairwise

    dim: int = rcf.setting(32, at_least=1, search=[16, 32, 64])
    penalty: float = rcf.setting(0.01, at_least=0, search=(0.001, 0.1))
    learning_rate: float = rcf.setting(0.1, above=0, search=(0.02, 0.5))

    def network(self) -> Nearness:
        return Nearness()
