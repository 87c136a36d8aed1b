"""Adversarial variational Bayes (Mescheder et al., ICML 2017) on Mult-VAE's loss."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.rows import Rows
from rcf_jax.methods.method import register
from rcf_jax.methods.multvae import MultVAE
from rcf_jax.networks.autoencoder import Variational
from rcf_jax.networks.layers import SparseDense, apply, drop_out, unit_length
from rcf_jax.objectives.losses import Losses, Params, cross_entropy
from rcf_jax.objectives.reconstruction import shares
from rcf_jax.settings import setting
from rcf_jax.training.phases import Phase
from rcf_jax.training.updates import CosineAdam, Update

_WIDTH = 64


class Critic(nn.Module):
    """T(x, u). At its optimum it is log q(u | x) − log N(u; 0, I)."""

    @nn.compact
    def __call__(self, inputs: Rows, noise: jax.Array) -> jax.Array:
        # Squares let it see a change of spread as easily as a shift.
        features = jnp.hstack([noise, noise**2 - 1])
        hidden = nn.softplus(SparseDense(_WIDTH)(inputs) + nn.Dense(_WIDTH)(features))
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(jnp.hstack([hidden, features]))[:, 0]


class _Shaper(nn.Module):
    """Bends Gaussian noise, given the row's mean code, into noise that has no known density."""

    @nn.compact
    def __call__(self, noise: jax.Array, mean: jax.Array) -> jax.Array:
        first, last = nn.Dense(_WIDTH), nn.Dense(noise.shape[1], kernel_init=nn.initializers.zeros)
        given = nn.Dense(_WIDTH)(mean)
        # Zero noise stays zero, and a small bend leaves the critic a gap that it can measure.
        return noise + 0.1 * jnp.tanh(
            last(jnp.tanh(first(noise) + given) - jnp.tanh(first(0 * noise) + given))
        )


class _Network(Variational):
    def setup(self) -> None:
        super().setup()
        self.shaper, self.critic = _Shaper(), Critic()

    def sample(self, inputs: Rows, rows: Rows, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        mean, log_variance, noise = self.draw(inputs, key)
        code = mean + jnp.exp(log_variance / 2) * noise
        known_part = (code**2 - noise**2 - log_variance).sum(axis=1) / 2
        return code, known_part + self.critic(inputs, noise)

    def draw(self, inputs: Rows, key: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        mean, log_variance = jnp.split(self.encoder(inputs), 2, axis=1)
        return mean, log_variance, self.shaper(jax.random.normal(key, mean.shape), mean)

    def critic_loss(self, inputs: Rows, key: jax.Array) -> jax.Array:
        key, prior_key = jax.random.split(key)
        noise = self.draw(inputs, key)[2]
        plain = jax.random.normal(prior_key, noise.shape)
        return cross_entropy(self.critic(inputs, noise), 1) + cross_entropy(
            self.critic(inputs, plain), 0
        )


class _CriticLoss(struct.PyTreeNode):
    network: nn.Module = struct.field(pytree_node=False)
    dropout: float

    def __call__(self, params: Params, rows: Rows, key: jax.Array, progress: jax.Array) -> Losses:
        dropout_key, key = jax.random.split(key)
        inputs = drop_out(unit_length(rows), self.dropout, dropout_key)
        loss = apply(self.network, params, inputs, key, method="critic_loss")
        return Losses.of_total(shares(rows) @ loss)


@register("vaegan")
class VAEGAN(MultVAE):
    """The code is μ + σ ⊙ u, where u is noise shaped by a network, so its KL has no formula.

    A critic learns to tell u from Gaussian noise. Its logit is the part of the KL that μ and σ do
    not account for, which is adaptive contrast. Scores use u = 0.

    Attributes:
        critic_rate: The critic's first Adam rate.
    """

    critic_rate: float = setting(0.001, above=0, search=(1e-4, 0.01))

    def network(self, items: int) -> _Network:
        return _Network(items, self.hidden, self.latent)

    def phases(self, data: Interactions) -> list[Phase]:
        critic_loss = _CriticLoss(self.network(data.shape[1]), self.dropout)
        critic = Update(critic_loss, CosineAdam(self.critic_rate), trains=("critic",))
        model = self.update(self.robust(self.objective(data)), ("encoder", "shaper", "decoder"))
        return [self.phase("train", critic, model)]
