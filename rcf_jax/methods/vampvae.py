"""A VAE with the VampPrior (Kim and Suh, RecSys 2019), in its one-level form."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from rcf_jax.kernels.rows import Rows
from rcf_jax.methods.method import register
from rcf_jax.methods.multvae import MultVAE
from rcf_jax.networks.autoencoder import Variational, log_normal
from rcf_jax.settings import setting


class _Network(Variational):
    components: int = 1

    def setup(self) -> None:
        super().setup()
        shape = self.components, self.items
        self.pseudo_inputs = self.param("pseudo_inputs", nn.initializers.normal(1.0), shape)

    def log_prior(self, code: jax.Array) -> jax.Array:
        """The mean of the encoder's own posteriors at the pseudo-inputs, which have unit length."""
        inputs = nn.relu(self.pseudo_inputs)
        inputs *= jax.lax.rsqrt(jnp.sum(inputs**2, axis=1, keepdims=True) + 1e-12)
        mean, log_variance = jnp.split(self.encoder(inputs), 2, axis=1)
        precision = jnp.exp(-log_variance)
        # The square is expanded into products, which spares a users × components × latent array.
        cross = code @ (mean * precision).T - code**2 @ precision.T / 2
        densities = cross + log_normal(jnp.zeros(()), mean, log_variance).sum(axis=1)
        return jax.nn.logsumexp(densities, axis=1) - jnp.log(self.components)

    def divergence(
        self, code: jax.Array, mean: jax.Array, log_variance: jax.Array, rows: Rows
    ) -> jax.Array:
        return log_normal(code, mean, log_variance).sum(axis=1) - self.log_prior(code)


@register("vampvae")
class VampVAE(MultVAE):
    """Mult-VAE whose prior is a mixture of the posteriors of learned pseudo-users.

    Attributes:
        components: How many pseudo-users there are.
    """

    components: int = setting(100, at_least=1, search=[20, 100, 500])

    def network(self, items: int) -> _Network:
        return _Network(items, self.hidden, self.latent, self.components)
