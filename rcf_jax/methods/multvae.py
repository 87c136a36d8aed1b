"""Mult-VAE and Mult-DAE (Liang, Krishnan, Hoffman and Jebara, WWW 2018)."""

from rcf_jax.data.interactions import Interactions
from rcf_jax.methods.autoencoding import AutoencodingMethod, decay_for
from rcf_jax.methods.method import register
from rcf_jax.networks.autoencoder import Autoencoder, Variational
from rcf_jax.objectives.reconstruction import Reconstruction
from rcf_jax.settings import setting


@register("multdae")
class MultDAE(AutoencodingMethod):
    """Minimises −Σ xᵢ log softmax(f)ᵢ, where f are the logits decoded from a tanh code."""

    def network(self, items: int) -> Autoencoder:
        return Autoencoder(items, self.hidden, self.latent)


@register("multvae")
class MultVAE(AutoencodingMethod):
    """Mult-DAE with a Gaussian code, pulled towards N(0, I) by β·KL.

    Attributes:
        beta: The final β.
        anneal: The share of the planned steps over which β rises from zero.
    """

    dropout: float = setting(0.2, at_least=0, below=1, search=(0, 0.7))
    weight_decay: float = decay_for(17)
    beta: float = setting(0.2, at_least=0, search=(0.02, 1))
    anneal: float = setting(0.3, at_least=0)

    def network(self, items: int) -> Autoencoder:
        return Variational(items, self.hidden, self.latent)

    def objective(self, data: Interactions) -> Reconstruction:
        return super().objective(data).replace(beta=self.beta, anneal=self.anneal)
