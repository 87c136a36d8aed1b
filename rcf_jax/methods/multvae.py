"""Mult-VAE and Mult-DAE (Liang, Krishnan, Hoffman and Jebara, WWW 2018)."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.data import packing
from rcf_jax.data.interactions import Interactions
from rcf_jax.methods import content
from rcf_jax.methods.autoencoding import AutoencodingMethod, decay_for
from rcf_jax.methods.method import register
from rcf_jax.networks.autoencoder import Autoencoder, Featured, Variational
from rcf_jax.objectives.losses import Objective, Params
from rcf_jax.objectives.reconstruction import Reconstruction
from rcf_jax.settings import setting
from rcf_jax.training.updates import Update


@register("multdae")
class MultDAE(AutoencodingMethod):
    """Minimises −Σ xᵢ log softmax(f)ᵢ, where f are the logits decoded from a tanh code."""

    def network(self, items: int) -> Autoencoder:
        return Autoencoder(items, self.hidden, self.latent)


@register("multvae")
class MultVAE(AutoencodingMethod, content.ContentMethod):
    """Mult-DAE with a Gaussian code, pulled towards N(0, I) by β·KL.

    Attributes:
        beta: The final β.
        anneal: The share of the planned steps over which β rises from zero.
        user_features: Whether they are a further input, from which alone a user can be served.
        cold_share: The share of users whose history is hidden in a step, to learn that.
    """

    dropout: float = setting(0.2, at_least=0, below=1, search=(0, 0.7))
    weight_decay: float = decay_for(17)
    beta: float = setting(0.2, at_least=0, search=(0.02, 1))
    anneal: float = setting(0.3, at_least=0)
    user_features: bool = False
    cold_share: float = setting(0.1, at_least=0, below=0.5)

    @property
    def feature_sides(self) -> tuple[str, ...]:
        return ("user",) if self.user_features else ()

    def network(self, items: int) -> Autoencoder:
        if self.user_features:
            return Featured(items, self.hidden, self.latent, self.cold_share)
        return Variational(items, self.hidden, self.latent)

    def objective(self, data: Interactions) -> Reconstruction:
        return super().objective(data).replace(beta=self.beta, anneal=self.anneal)

    def suited_to(self, data: Interactions) -> Self:
        self.fields(data, "user")  # refuses data that has none before anything is trained
        return super().suited_to(data)

    def init(self, data: Interactions, key: jax.Array) -> Params:
        params = super().init(data, key)
        if not self.user_features:
            return params
        fields, width = self.fields(data, "user"), len(params["encoder"]["input"]["bias"])
        levels = jnp.zeros((1 + sum(content.levels_of(fields)), width))
        params |= {"levels": levels, "user_fields": packing.packed(fields.to_json())}
        return jax.device_put(self.covering(params, data))

    def update(self, objective: Objective, trains: tuple[str, ...] | None = None) -> Update:
        weights = ("encoder", "decoder", "levels") if self.user_features else None
        return super().update(objective, trains or weights)

    def covering(self, params: Params, data: Interactions) -> Params:
        if not self.user_features:
            return params
        fields = content.kept_fields(params, "user")
        codes, sizes = content.codes_of(fields, data, "user"), np.array(content.levels_of(fields))
        places = np.where(codes > 0, codes + sizes.cumsum() - sizes, 0).astype(np.int32)
        return params | jax.device_put({"user_levels": places, "described_users": codes.any(1)})

    @property
    def idle_settings(self) -> dict[str, str]:
        idle = {} if self.user_features else {"cold_share": "without user_features=true"}
        if type(self).network is not MultVAE.network:
            idle["user_features"] = "with its own network"
        return super().idle_settings | idle
