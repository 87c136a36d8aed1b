"""Mult-VAE and Mult-DAE (Liang, Krishnan, Hoffman and Jebara, WWW 2018)."""

import functools
import math
from typing import Any, Literal

import jax
import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.batching import UserBatches
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.rows import Rows
from rcf_jax.kernels.scoring import FactorScorer
from rcf_jax.methods.method import Method, register
from rcf_jax.networks.autoencoder import Autoencoder
from rcf_jax.objectives.losses import Params
from rcf_jax.objectives.reconstruction import LIKELIHOODS, Reconstruction
from rcf_jax.settings import rounded, setting
from rcf_jax.training.descent import CosineAdam, Update, descent
from rcf_jax.training.phases import Phase


def _batch_size(_: Method, data: Interactions) -> int:
    """About 24 steps an epoch."""
    return int(np.clip(2 ** round(np.log2(data.shape[0] / 24)), 32, 1024))


def _steps_per_epoch(method: "MultDAE", data: Interactions) -> int:
    return math.ceil(np.count_nonzero(np.diff(data.positives.indptr)) / method.batch_size)


def _epochs(method: "MultDAE", data: Interactions) -> int:
    """About 2,000 steps in all."""
    return int(np.clip(round(2000 / _steps_per_epoch(method, data)), 30, 300))


def _weight_decay(strength: float, method: "MultDAE", data: Interactions) -> float:
    """Under Adam, a fixed prior is a decay that falls with the steps and with an item's rows."""
    rows_per_item = data.positives.nnz / data.shape[1]
    return rounded(strength / math.sqrt(_steps_per_epoch(method, data) * max(rows_per_item, 5)))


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
        batch_size: Users per step, at most.
        epochs: The planned passes over the users.
        weight_decay: Decoupled decay of the weight matrices.
    """

    hidden: tuple[int, ...] = setting((), at_least=1)
    latent: int = setting(200, at_least=1, search=[64, 128, 200, 400])
    dropout: float = setting(0.4, at_least=0, below=1, search=(0, 0.7))
    likelihood: Literal["multinomial", "gaussian", "logistic"] = "multinomial"
    confidence: float = setting(1.0, above=0)
    learning_rate: float = setting(0.003, above=0, search=(0.0005, 0.01))
    batch_size: int = setting(_batch_size, at_least=1)
    epochs: int = setting(_epochs, at_least=1)
    weight_decay: float = setting(
        functools.partial(_weight_decay, 35), at_least=0, search=(0.01, 3)
    )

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

    weight_decay: float = setting(
        functools.partial(_weight_decay, 12), at_least=0, search=(0.01, 3)
    )
    beta: float = setting(0.2, at_least=0, search=(0.02, 1))
    anneal: float = setting(0.3, at_least=0)

    def network(self, items: int) -> Autoencoder:
        return super().network(items).clone(variational=True)

    def objective(self, items: int) -> Reconstruction:
        return super().objective(items).replace(beta=self.beta, anneal=self.anneal)


@functools.partial(outer_jit, static_argnames="network")
def _init(network: Autoencoder, rows: Rows, key: jax.Array) -> Params:
    return network.init(key, rows, 0.0, key)["params"]


@functools.partial(outer_jit, static_argnames="network")
def _queries(network: Autoencoder, params: Params, rows: Rows) -> Any:
    return network.apply({"params": params}, rows, method="query")
