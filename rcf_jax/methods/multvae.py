"""Mult-VAE and Mult-DAE (Liang, Krishnan, Hoffman and Jebara, WWW 2018)."""

import functools
from typing import Any, Literal

import jax

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.batching import UserBatches
from rcf_jax.kernels.rows import Rows
from rcf_jax.kernels.scoring import FactorScorer
from rcf_jax.methods.method import Method, register
from rcf_jax.networks.autoencoder import Autoencoder
from rcf_jax.objectives.losses import Params
from rcf_jax.objectives.reconstruction import LIKELIHOODS, Reconstruction
from rcf_jax.settings import setting
from rcf_jax.training.descent import CosineAdam, Update, descent
from rcf_jax.training.phases import Phase


@register("multdae")
class MultDAE(Method):
    """Reconstructs a user's row from a normalised copy with some of its items dropped.

    Attributes:
        hidden: The widths of the tanh layers on each side of the code. The paper's VAE has (600,).
        latent: The length of the code.
        dropout: The share of input items dropped.
        likelihood: How the logits explain the row.
        confidence: The weight of a one against a zero.
        learning_rate: Adam's first rate. It falls to zero along a cosine.
        weight_decay: Decoupled decay of the weight matrices.
        batch_size: Users per step, at most.
        epochs: The planned passes over the users.
    """

    hidden: tuple[int, ...] = setting((), at_least=1)
    latent: int = setting(200, at_least=1)
    dropout: float = setting(0.5, at_least=0, below=1)
    likelihood: Literal["multinomial", "gaussian", "logistic"] = "multinomial"
    confidence: float = setting(1.0, above=0)
    learning_rate: float = setting(0.003, above=0)
    weight_decay: float = setting(0.0, at_least=0)
    batch_size: int = setting(256, at_least=1)
    epochs: int = setting(100, at_least=1)

    def network(self, items: int) -> Autoencoder:
        return Autoencoder(items, self.hidden, self.latent, variational=False)

    def objective(self, items: int) -> Reconstruction:
        likelihood = LIKELIHOODS[self.likelihood]
        return Reconstruction(self.network(items), likelihood, self.dropout, self.confidence)

    def init(self, data: Interactions, key: jax.Array) -> Params:
        return _init(self.network(data.shape[1]), Rows.empty(data.shape[1]), key)

    def phases(self, data: Interactions) -> list[Phase]:
        def batches(data: Interactions) -> UserBatches:
            return UserBatches.of(data.positives, self.batch_size)

        optimiser = CosineAdam(self.learning_rate, self.weight_decay)
        update = Update(self.objective(data.shape[1]), optimiser)
        return [descent("train", update, batches=batches, epochs=self.epochs)]

    def scorer(self, params: Params) -> FactorScorer:
        output = params["decoder"]["output"]
        queries = functools.partial(_queries, self.network(len(output["bias"])), params)
        return FactorScorer(queries, output["kernel"].T, output["bias"])


@register("multvae")
class MultVAE(MultDAE):
    """Mult-DAE with a Gaussian code, pulled towards N(0, I) by β·KL.

    Attributes:
        beta: The final β.
        anneal: The share of the planned steps over which β rises from zero.
    """

    beta: float = setting(0.2, at_least=0)
    anneal: float = setting(0.3, at_least=0)

    def network(self, items: int) -> Autoencoder:
        return super().network(items).clone(variational=True)

    def objective(self, items: int) -> Reconstruction:
        return super().objective(items).replace(beta=self.beta, anneal=self.anneal)


@functools.partial(jax.jit, static_argnames="network")
def _init(network: Autoencoder, rows: Rows, key: jax.Array) -> Params:
    return network.init(key, rows, 0.0, key)["params"]


@functools.partial(jax.jit, static_argnames="network")
def _queries(network: Autoencoder, params: Params, rows: Rows) -> Any:
    return network.apply({"params": params}, rows, method="query")
