"""What the methods that reconstruct a user's whole row share."""

import abc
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
from rcf_jax.methods.gradient import GradientMethod
from rcf_jax.networks.autoencoder import Autoencoder
from rcf_jax.networks.layers import apply
from rcf_jax.objectives.adversarial import Exposed
from rcf_jax.objectives.losses import Objective, Params
from rcf_jax.objectives.reconstruction import LIKELIHOODS, Reconstruction
from rcf_jax.settings import rounded, setting
from rcf_jax.training.descent import descent
from rcf_jax.training.phases import Phase
from rcf_jax.training.updates import CosineAdam, Update

LikelihoodName = Literal["multinomial", "gaussian", "logistic"]


def users_per_batch(_: GradientMethod, data: Interactions) -> int:
    """About 24 steps an epoch."""
    return int(np.clip(2 ** round(np.log2(data.shape[0] / 24)), 32, 1024))


def _steps_per_epoch(method: "AutoencodingMethod", data: Interactions) -> int:
    return math.ceil(np.count_nonzero(np.diff(data.positives.indptr)) / method.batch_size)


def epochs_for(steps: int) -> Any:
    """Declares `epochs`, by default as many as make about `steps` steps."""

    def guess(method: "AutoencodingMethod", data: Interactions) -> int:
        return round(steps / np.clip(_steps_per_epoch(method, data), 7, 66))

    return setting(guess, at_least=1)


def decay_for(strength: float) -> Any:
    """Declares `weight_decay`. Under Adam, a fixed prior is a decay that falls with the steps of an
    epoch and with an item's rows."""

    def guess(method: "AutoencodingMethod", data: Interactions) -> float:
        rows_per_item = max(data.positives.nnz / data.shape[1], 5)
        return rounded(strength / math.sqrt(_steps_per_epoch(method, data) * rows_per_item))

    return setting(guess, at_least=0, search=(0.01, 3))


def _confidence(method: "AutoencodingMethod", _: Interactions) -> float:
    return 1.0 if method.likelihood == "multinomial" else 4.0


class AutoencodingMethod(GradientMethod):
    """Reconstructs a user's row from a normalised copy with some of its items dropped.

    Attributes:
        hidden: The widths of the tanh layers on each side of the code.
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
    likelihood: LikelihoodName = "multinomial"
    confidence: float = setting(_confidence, above=0, search=(1, 20))
    learning_rate: float = setting(0.003, above=0, search=(0.0005, 0.01))
    batch_size: int = setting(users_per_batch, at_least=1)
    epochs: int = epochs_for(2000)
    weight_decay: float = decay_for(35)

    @abc.abstractmethod
    def network(self, items: int) -> Autoencoder: ...

    def exposed(self) -> tuple[Exposed, ...]:
        return (Exposed(("decoder/output/kernel",), per_row=False),)

    def objective(self, data: Interactions) -> Reconstruction:
        likelihood = LIKELIHOODS[self.likelihood]
        return Reconstruction(
            self.network(data.shape[1]), likelihood, self.dropout, self.confidence
        )

    def init(self, data: Interactions, key: jax.Array) -> Params:
        return _init(self.network(data.shape[1]), Rows.empty(data.shape[1]), key)

    def phases(self, data: Interactions) -> list[Phase]:
        return [self.phase("train", self.update(self.robust(self.objective(data))))]

    def phase(self, name: str, *updates: Update, **options: Any) -> Phase:
        def batches(data: Interactions) -> UserBatches:
            return UserBatches.of(data.weighted, self.batch_size, data.room)

        options.setdefault("epochs", self.epochs)
        return descent(name, *updates, batches=batches, **options)

    def update(self, objective: Objective, trains: tuple[str, ...] | None = None) -> Update:
        optimiser = CosineAdam(self.learning_rate, self.weight_decay)
        return Update(
            objective, optimiser, self.weighting(), trains=trains, precision=self.precision
        )

    def scorer(self, params: Params) -> FactorScorer:
        output = params["decoder"]["output"]
        queries = functools.partial(_queries, self.network(len(output["bias"])), params)
        return FactorScorer(queries, output["kernel"].T, output["bias"])

    @property
    def idle_settings(self) -> dict[str, str]:
        names = ("confidence", "negatives") if self.likelihood == "multinomial" else ()
        return super().idle_settings | dict.fromkeys(names, "under a likelihood with no zeros")


@functools.partial(outer_jit, static_argnames="network")
def _init(network: Autoencoder, rows: Rows, key: jax.Array) -> Params:
    return network.init(key, rows, 0.0, key)["params"]


@functools.partial(outer_jit, static_argnames="network")
def _queries(network: Autoencoder, params: Params, rows: Rows) -> Any:
    return apply(network, params, rows, method="query")
