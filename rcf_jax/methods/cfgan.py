"""CFGAN (Chae, Kang, Kim and Lee, CIKM 2018), on users' rows."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.kernels import products
from rcf_jax.kernels.rows import Rows
from rcf_jax.methods.autoencoding import AutoencodingMethod, decay_for
from rcf_jax.methods.method import register
from rcf_jax.networks.autoencoder import Autoencoder
from rcf_jax.networks.layers import SparseDense, apply, unit_length
from rcf_jax.objectives.losses import Losses, Params, cross_entropy
from rcf_jax.objectives.reconstruction import shares
from rcf_jax.settings import rounded, setting
from rcf_jax.training.phases import Phase
from rcf_jax.training.updates import CosineAdam, Update


class _Critic(nn.Module):
    """One logit for a candidate row, given the user's real one."""

    width: int

    @nn.compact
    def __call__(self, rows: Rows, candidate: Rows | jax.Array) -> jax.Array:
        x = SparseDense(self.width)(unit_length(rows)) + SparseDense(self.width)(candidate)
        return nn.Dense(1)(nn.sigmoid(x))[:, 0]


class _Game(struct.PyTreeNode):
    """The loss of the critic, or else of the generator."""

    generator: nn.Module = struct.field(pytree_node=False)
    critic: nn.Module = struct.field(pytree_node=False)
    for_critic: bool = struct.field(pytree_node=False)
    dropout: float
    shown_zeros: float
    zero_weight: float

    def __call__(self, params: Params, rows: Rows, key: jax.Array, progress: jax.Array) -> Losses:
        def judge(candidate: Rows | jax.Array) -> jax.Array:
            return apply(self.critic, params["critic"], rows, candidate)

        key, item_key, user_key = jax.random.split(key, 3)
        output, _ = apply(self.generator, params, rows, self.dropout, key)
        real = jnp.sign(products.dense(rows))
        # A draw for each user plus one for each item is as uniform as a draw for each cell.
        draws = jax.random.uniform(user_key, (len(real), 1)) + jax.random.uniform(
            item_key, (rows.width,)
        )
        fake = judge(output * jnp.maximum(real, draws % 1 < self.shown_zeros))
        if self.for_critic:
            loss = cross_entropy(judge(rows), 1) + cross_entropy(fake, 0)
        else:
            loss = cross_entropy(fake, 1) + self.zero_weight * ((1 - real) * output**2).sum(axis=1)
        return Losses.of_total(shares(rows) @ loss)


def _shown_zeros(_: AutoencodingMethod, data: Interactions) -> float:
    """About three zeros for each one."""
    return rounded(min(3 * data.positives.nnz / data.shape[0] / data.shape[1], 1))


def _zero_weight(_: AutoencodingMethod, data: Interactions) -> float:
    """The squares are summed over the catalogue, and the critic's loss is not."""
    return rounded(2.5 / data.shape[1])


@register("cfgan")
class CFGAN(AutoencodingMethod):
    """A generator fills in a row, and a critic tells it from the real row.

    Attributes:
        shown_zeros: The share of the zeros at which the critic sees the generator's output.
        zero_weight: The weight of the generator's squared output at each zero.
        critic_width, critic_rate: The critic's hidden layer and first Adam rate.
    """

    learning_rate: float = setting(0.002, above=0, search=(1e-4, 0.003))
    weight_decay: float = decay_for(50)
    shown_zeros: float = setting(_shown_zeros, at_least=0, search=(0.002, 1))
    zero_weight: float = setting(_zero_weight, at_least=0, search=(0.0001, 0.1))
    critic_width: int = setting(128, at_least=1)
    critic_rate: float = setting(2e-4, above=0, search=(1e-5, 1e-3))

    def network(self, items: int) -> Autoencoder:
        return Autoencoder(items, self.hidden, self.latent)

    def init(self, data: Interactions, key: jax.Array) -> Params:
        (key, critic_key), rows = jax.random.split(key), Rows.empty(data.shape[1])
        critic = jax.jit(_Critic(self.critic_width).init)(critic_key, rows, rows)["params"]
        return super().init(data, key) | {"critic": critic}

    def phases(self, data: Interactions) -> list[Phase]:
        self.refuse_denoising()
        if self.likelihood != "multinomial" or self.confidence != 1:
            raise InputError("cfgan has no likelihood. Leave likelihood and confidence out.")
        networks = self.network(data.shape[1]), _Critic(self.critic_width)
        game = _Game(*networks, True, self.dropout, self.shown_zeros, self.zero_weight)
        critic = Update(game, CosineAdam(self.critic_rate), trains=("critic",))
        generator = self.update(self.robust(game.replace(for_critic=False)), ("encoder", "decoder"))
        return [self.phase("game", critic, generator)]
