"""What the methods with a vector for each user and item share."""

import abc
import functools
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels import fold_in
from rcf_jax.kernels.compiling import on_cpu, outer_jit
from rcf_jax.kernels.pairs import PairBatches
from rcf_jax.kernels.rows import Rows, power_of_two
from rcf_jax.kernels.scoring import BlockScorer, FactorScorer, Scorer
from rcf_jax.methods.gradient import GradientMethod
from rcf_jax.networks.layers import apply
from rcf_jax.objectives.adversarial import Exposed
from rcf_jax.objectives.losses import Objective, Params
from rcf_jax.objectives.sampled import Hardest, Pairwise, Pointwise
from rcf_jax.settings import rounded, setting
from rcf_jax.training.descent import descent
from rcf_jax.training.phases import Phase
from rcf_jax.training.updates import CosineAdam, Update

_CPU_PAIRS, _ACCELERATOR_PAIRS = 2**13, 2**21  # that pass through a network at once


def _batch_size(_: GradientMethod, data: Interactions) -> int:
    return int(np.clip(power_of_two(data.positives.nnz / 128), 256, 8192))


def penalty_for(strength: float, _: GradientMethod, data: Interactions) -> float:
    """The penalty is paid at every use of a row, so it falls as rows are used more."""
    uses = data.positives.nnz / np.sqrt(np.prod(data.shape, dtype=float))
    return rounded(strength / np.sqrt(max(uses, 5)))


class EmbeddingMethod(GradientMethod):
    """Learns the tables `users` and `items`, and a network that matches their rows.

    Attributes:
        dim: The length of a row.
        negatives: Sampled for each positive.
        sampling: Whether negatives are drawn uniformly or in proportion to their popularity.
        hardest_of: A negative is the one that scores highest among this many.
        penalty: L2 on a row, at each use.
        learning_rate: The first rate of the rows' Adagrad. It falls to zero along a cosine.
        network_rate: The same for the network's Adam.
        network_decay: Decoupled decay of the network's matrices, which could otherwise grow to
            make up for the rows' penalty.
        batch_size: Positives per step.
        epochs: The planned passes over the positives.
    """

    loss: ClassVar[type[Pairwise] | type[Pointwise]] = Pointwise

    dim: int = setting(64, at_least=1, search=[32, 64, 128])
    negatives: int = setting(4, at_least=1)
    sampling: Literal["uniform", "popularity"] = "uniform"
    hardest_of: int = setting(1, at_least=1, search=[1, 2, 4])
    penalty: float = setting(functools.partial(penalty_for, 0.28), at_least=0, search=(0.001, 0.2))
    learning_rate: float = setting(0.2, above=0, search=(0.03, 0.6))
    network_rate: float = setting(0.003, above=0)
    network_decay: float = setting(3.0, at_least=0)
    batch_size: int = setting(_batch_size, at_least=1)
    epochs: int = setting(40, at_least=1)

    @abc.abstractmethod
    def network(self) -> nn.Module:
        """Maps user rows and item rows, whose leading axes broadcast, to logits.

        If the logit is a dot product with the item's row, plus at most a parameter "bias", a method
        `query` that gives the user's side lets it use the faster scorer.
        """

    @property
    def width(self) -> int:
        return self.dim

    def exposed(self) -> tuple[Exposed, ...]:
        return (Exposed(("users", "items"), per_row=True),)

    def objective(self) -> Objective:
        return self.loss(self.network(), self.penalty)

    def init(self, data: Interactions, key: jax.Array) -> Params:
        return _init(self.network(), data.shape, self.width, key)

    def phases(self, data: Interactions) -> list[Phase]:
        return [self.phase("train", self.robust(self.objective()), self.epochs)]

    def phase(self, name: str, objective: Objective, epochs: int, **options: Any) -> Phase:
        if self.hardest_of > 1:
            objective = Hardest(objective, self.objective(), self.hardest_of)
        update = self.update(objective)
        return descent(
            name, update, batches=self.batches, epochs=epochs, present=self.present, **options
        )

    def update(self, objective: Objective) -> Update:
        return Update(
            objective,
            CosineAdam(self.network_rate, self.network_decay),
            self.weighting(),
            self.learning_rate,
            row_tables=(("users", "user"), ("items", "item")),
            trains=("network",),
            precision=self.precision,
        )

    def batches(self, data: Interactions) -> PairBatches:
        draws, by_popularity = self.negatives * self.hardest_of, self.sampling == "popularity"
        return PairBatches.of(data.weighted, self.batch_size, draws, by_popularity, data.room)

    def present(self, params: Params, data: Interactions) -> Params:
        return params | {"fold_in": fold_in.fit(data.weighted, params["users"], params["items"])}

    def trained_part(self, params: Params) -> Params:
        return {name: part for name, part in params.items() if name != "fold_in"}

    def scorer(self, params: Params) -> Scorer:
        network, items = self.network(), params["items"]
        if hasattr(network, "query"):
            bias = jnp.full(len(items), params.get("network", {}).get("bias", 0), jnp.float32)
            return FactorScorer(functools.partial(_queries, network, params), items, bias)
        scores, scores_at = (functools.partial(f, network, params) for f in (_scores, _scores_at))
        return BlockScorer(scores, len(items), scores_at=scores_at)


@functools.partial(outer_jit, static_argnames=("network", "shape", "width"))
def _init(network: nn.Module, shape: tuple[int, int], width: int, key: jax.Array) -> Params:
    *keys, key = jax.random.split(key, 3)
    users, items = (
        0.01 * jax.random.normal(k, (n, width)) for k, n in zip(keys, shape, strict=True)
    )
    weights = network.init(key, users[:1], items[:1]).get("params", {})
    return {"users": users, "items": items, "network": weights}


def _users(params: Params, rows: Rows) -> jax.Array:
    if "fold_in" not in params:
        return fold_in.own_rows(params["users"], rows.user)
    return fold_in.vectors(rows, params["users"], params["items"], params["fold_in"])


@functools.partial(outer_jit, static_argnames="network")
def _queries(network: nn.Module, params: Params, rows: Rows) -> jax.Array:
    return apply(network, params.get("network", {}), _users(params, rows), method="query")


@functools.partial(outer_jit, static_argnames="network")
def _scores(network: nn.Module, params: Params, rows: Rows) -> jax.Array:
    items, at_once = (
        params["items"],
        _CPU_PAIRS if on_cpu() else _ACCELERATOR_PAIRS,
    )
    return jax.lax.map(
        lambda user: apply(network, params.get("network", {}), user[None], items),
        _users(params, rows),
        batch_size=power_of_two(at_once / len(items)),
    )


@functools.partial(outer_jit, static_argnames="network")
def _scores_at(network: nn.Module, params: Params, rows: Rows, row: Any, item: Any) -> jax.Array:
    return apply(
        network, params.get("network", {}), _users(params, rows)[row], params["items"][item]
    )
