"""RecVAE (Shenbin et al., WSDM 2020): a composite prior, and alternating updates."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.products import row_sums
from rcf_jax.kernels.rows import Rows
from rcf_jax.methods.autoencoding import AutoencodingMethod, decay_for, epochs_for
from rcf_jax.methods.method import register
from rcf_jax.networks.autoencoder import Decoder, Variational, log_normal
from rcf_jax.networks.layers import SparseDense, unit_length
from rcf_jax.objectives.losses import Params
from rcf_jax.objectives.reconstruction import Reconstruction
from rcf_jax.settings import rounded, setting
from rcf_jax.training.phases import Phase, copy_of, in_turn, sweeps


class _DenseEncoder(nn.Module):
    """Swish and layer norm, where each layer also gets the sum of all the earlier ones."""

    widths: tuple[int, ...]
    outputs: int

    @nn.compact
    def __call__(self, rows: Rows) -> jax.Array:
        x: Any = rows
        earlier: Any = 0
        for depth, width in enumerate(self.widths):
            layer = nn.Dense(width) if depth else SparseDense(width, name="input")
            x = nn.LayerNorm(epsilon=0.1)(nn.swish(layer(x) + earlier))
            earlier += x
        return nn.Dense(self.outputs)(x)


class _Network(Variational):
    def setup(self) -> None:
        self.encoder = _DenseEncoder(self.hidden, 2 * self.latent)
        self.old_encoder = _DenseEncoder(self.hidden, 2 * self.latent)
        self.decoder = Decoder((), self.items)

    def divergence(
        self, code: jax.Array, mean: jax.Array, log_variance: jax.Array, rows: Rows
    ) -> jax.Array:
        """A one-sample estimate, times the user's count. Each coordinate has its own mixture."""
        old_mean, old_log_variance = jnp.split(self.old_encoder(unit_length(rows)), 2, axis=1)
        standard = jnp.log(0.15) + log_normal(code, 0.0, 0.0)
        previous = jnp.log(0.75) + log_normal(code, old_mean, old_log_variance)
        wide = jnp.log(0.1) + log_normal(code, 0.0, 10.0)
        prior = jnp.logaddexp(jnp.logaddexp(standard, previous), wide)
        return row_sums(rows, rows.value) * (log_normal(code, mean, log_variance) - prior).sum(
            axis=1
        )


def _gamma(_: AutoencodingMethod, data: Interactions) -> float:
    return rounded(0.45 * data.shape[0] / data.positives.nnz)


@register("recvae")
class RecVAE(AutoencodingMethod):
    """The prior mixes N(0, I), the last epoch's posterior, and a wide Gaussian.

    An epoch trains the encoder alone for some passes, copies it into the prior, and trains the
    decoder alone for one pass with no dropout.

    Attributes:
        width, depth: Of the encoder. The decoder is linear.
        gamma: The weight of the KL term for each of a user's items.
        encoder_passes: For each of the decoder's.
    """

    dropout: float = setting(0.5, at_least=0, below=1, search=(0.1, 0.7))
    learning_rate: float = setting(0.002, above=0, search=(0.0003, 0.005))
    epochs: int = epochs_for(1000)
    weight_decay: float = decay_for(5)
    width: int = setting(400, at_least=1)
    depth: int = setting(2, at_least=1, search=[1, 2, 3, 5])
    gamma: float = setting(_gamma, at_least=0, search=(0.0005, 0.1))
    encoder_passes: int = setting(3, at_least=1)

    @property
    def idle_settings(self) -> dict[str, str]:
        return super().idle_settings | {"hidden": "whose encoder is set by width and depth"}

    def network(self, items: int) -> _Network:
        return _Network(items, (self.width,) * self.depth, self.latent)

    def objective(self, data: Interactions) -> Reconstruction:
        return super().objective(data).replace(beta=self.gamma)

    def phases(self, data: Interactions) -> list[Phase]:
        noisy = self.objective(data)
        clean = noisy.replace(dropout=0.0)
        parts = [
            self.phase("encoder", self.update(self.robust(noisy), trains=("encoder",))),
            sweeps("prior", _renew_prior, epochs=1),
            self.phase("decoder", self.update(self.robust(clean), trains=("decoder",))),
        ]
        return [in_turn("train", parts, [0] * self.encoder_passes + [1, 2])]


def _renew_prior(params: Params, *_: Any) -> Params:
    return params | {"old_encoder": copy_of(params["encoder"])}
