"""A Wasserstein autoencoder (Tolstikhin et al., ICLR 2018) on Mult-DAE's loss."""

import jax
import jax.numpy as jnp

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.rows import Rows
from rcf_jax.methods.autoencoding import AutoencodingMethod
from rcf_jax.methods.method import register
from rcf_jax.networks.autoencoder import Autoencoder
from rcf_jax.objectives.reconstruction import Reconstruction
from rcf_jax.settings import setting


def discrepancy(codes: jax.Array, draws: jax.Array, real: jax.Array) -> jax.Array:
    """The unbiased MMD² between the `real` rows of two samples, under C / (C + ‖a − b‖²)."""
    scale, pairs = 2 * codes.shape[1], jnp.outer(real, real)
    distinct = pairs & ~jnp.eye(len(real), dtype=bool)

    def mean_kernel(a: jax.Array, b: jax.Array, among: jax.Array) -> jax.Array:
        distances = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
        return (among * scale / (scale + distances)).sum() / jnp.maximum(among.sum(), 1)

    within = mean_kernel(codes, codes, distinct) + mean_kernel(draws, draws, distinct)
    return within - 2 * mean_kernel(codes, draws, pairs)


class _Network(Autoencoder):
    def code(self, inputs: Rows) -> jax.Array:
        return self.encoder(inputs)

    def sample(self, inputs: Rows, rows: Rows, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        code = self.code(inputs)
        shared = discrepancy(code, jax.random.normal(key, code.shape), rows.user >= 0)
        return code, jnp.full(len(code), shared)


@register("wae")
class WAE(AutoencodingMethod):
    """The code is linear and has no noise. A batch of codes, not each one, must match N(0, I).

    Attributes:
        penalty: The weight of the maximum mean discrepancy.
    """

    penalty: float = setting(10.0, at_least=0, search=(0.3, 300))

    def network(self, items: int) -> _Network:
        return _Network(items, self.hidden, self.latent)

    def objective(self, data: Interactions) -> Reconstruction:
        return super().objective(data).replace(beta=self.penalty)
