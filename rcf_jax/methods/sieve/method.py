"""Sieve's settings, phases and scores."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rcf_jax.corruption.planting import mean_trust
from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels import blending, item_ridge
from rcf_jax.kernels.batching import UserBatches
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.neighbours import from_arrays
from rcf_jax.kernels.rows import Rows, pack, padded, with_values
from rcf_jax.kernels.scoring import BlockScorer
from rcf_jax.methods.gradient import GradientMethod
from rcf_jax.methods.method import register
from rcf_jax.methods.sieve import audiences, game, trusting
from rcf_jax.methods.sifting import Sifted, SiftingMethod
from rcf_jax.networks.layers import apply
from rcf_jax.networks.tastes import Tastes
from rcf_jax.objectives.adversarial import Exposed
from rcf_jax.objectives.hidden_items import HiddenItems
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import rounded, setting
from rcf_jax.training import devices
from rcf_jax.training.descent import descent
from rcf_jax.training.phases import Phase, State
from rcf_jax.training.updates import CosineAdam, Update

_MAX_BATCH = 1024
_COPIES_AT_PEAK = 5  # of a table, or of a block's Gram matrix

_Board = tuple[list[item_ridge.Block], np.ndarray]  # the blocks of items, and the rows' weights

# The two networks, and the matrix whose rows each one reads.
_SIDES: dict[str, Callable[[sparse.csr_array], sparse.csr_array]] = {
    "network": lambda matrix: matrix,
    "mirror": lambda matrix: matrix.T.tocsr(),
}


def _rows_per_item(data: Interactions) -> float:
    return data.positives.nnz / data.shape[1]


def _choosiness(_: "Sieve", data: Interactions) -> float:
    """A short history looks clean or noisy mostly by luck, which is nothing to choose by."""
    return rounded(np.clip(data.positives.nnz / data.shape[0] / 5, 1, 8))


def _penalty(_: "Sieve", data: Interactions) -> float:
    return rounded(48 * _rows_per_item(data) ** 0.5)


def _roundness(_: "Sieve", data: Interactions) -> float:
    return rounded(np.clip(1 - 0.2 * math.log(_rows_per_item(data) / 25), 0.4, 1))


def _linear_share(_: "Sieve", data: Interactions) -> float:
    """On sparse data the item-item scores are peaked, and a small share already moves the top."""
    return rounded(np.clip(0.1 * (_rows_per_item(data) / 25) ** 0.35, 0.1, 0.25))


def _batch_size(_: "Sieve", data: Interactions) -> int:
    """About 24 steps an epoch, and on many users up to 128, since a large batch has more rivals."""
    users = data.shape[0]
    return int(np.clip(max(min(users / 24, 256), users / 128), 32, _MAX_BATCH))


def _epochs(sieve: "Sieve", data: Interactions) -> int:
    return int(np.clip(900 * sieve.batch_size / data.shape[0], 20, 50))


@register("sieve")
class Sieve(GradientMethod, SiftingMethod):
    """A critic gives each row a trust, by which it counts as an input and as a target.

    The score joins an autoencoder of users' histories, its mirror image on items' audiences, and an
    item-item regression.

    Attributes:
        rounds: Of the game between the generator and the critic. With 0, every row is trusted.
        choosiness: How strongly the generator prefers the users who look clean.
        tolerance: If the critic doubts at most this share of all rows, they are taken to be meant,
            and are trained on in full. From twice the share, its verdicts hold as they are.
        penalty: The item-item regression's ridge.
        block: The most items that it solves together.
        linear_share: Its share of the standardised score.
        mirror_share: The mirror's share of the networks' logits.
        latent: The length of the networks' vectors.
        hidden: The width of their residual layer.
        roundness: From 0, where a logit is a dot product, to 1, where it is a scaled cosine.
        dropout: The share of a history that is hidden, and predicted from the rest.
        code_noise: The standard deviation of the Gaussian code, over its root mean square.
        learning_rate: Adam's first rate. It falls to zero along a cosine.
        weight_decay: Decoupled decay of the matrices.
        batch_size: Users per step. The mirror takes as many steps, over the items.
        epochs: Of each network. All are run.
    """

    parts: ClassVar[dict[str, dict[str, Any]]] = {
        "critic": {"rounds": 0},
        "game": {"rounds": 1},
        "choosiness": {"choosiness": 0},
        "tolerance": {"tolerance": 0},
        "linear": {"linear_share": 0},
        "mirror": {"mirror_share": 0},
        "residual": {"hidden": 0},
        "roundness": {"roundness": 0},
        "code_noise": {"code_noise": 0},
    }

    rounds: int = setting(5, at_least=0)
    choosiness: float = setting(_choosiness, at_least=0, below=100)
    tolerance: float = setting(0.1, at_least=0)
    penalty: float = setting(_penalty, above=0, search=(20, 5000))
    block: int = setting(4096, at_least=2)
    linear_share: float = setting(_linear_share, at_least=0, below=1, search=(0.03, 0.5))
    mirror_share: float = setting(0.4, at_least=0, below=1, search=(0.1, 0.7))
    latent: int = setting(256, at_least=1, search=[64, 128, 256, 384])
    hidden: int = setting(512, at_least=0)
    roundness: float = setting(_roundness, at_least=0, below=2, search=(0, 1.1))
    dropout: float = setting(0.45, above=0, below=1, search=(0.2, 0.7))
    code_noise: float = setting(0.4, at_least=0, search=(0, 1))
    learning_rate: float = setting(0.0035, above=0, search=(0.001, 0.02))
    weight_decay: float = setting(0.2, at_least=0, search=(0.02, 1))
    batch_size: int = setting(_batch_size, at_least=1)
    epochs: int = setting(_epochs, at_least=1)

    def exposed(self) -> tuple[Exposed, ...]:
        return (Exposed(("network/table",), per_row=False),)

    def network(self, width: int) -> Tastes:
        return Tastes(width, self.latent, self.hidden, self.roundness)

    def init(self, data: Interactions, key: jax.Array) -> Params:
        game_key, *keys = jax.random.split(key, 1 + len(_SIDES))
        params = game.start(data.positives, game_key)
        for side, own_key in zip(self._sides, keys, strict=False):
            counts = _SIDES[side](data.positives).sum(axis=0) + 1
            params[side] = _init(self.network(len(counts)), own_key, counts)
        return params

    def phases(self, data: Interactions) -> list[Phase]:
        cells = max(min(self.block, data.shape[1]) ** 2, sum(data.shape) * self.latent)
        who = f"{self.name} with block={self.block} and latent={self.latent}"
        devices.require_memory(_COPIES_AT_PEAK * 4 * cells, who, "Lower them.")

        def cover(data: Interactions) -> _Board:
            return item_ridge.cover(data.positives, self.block), data.weighted.data

        sift = Phase(
            name="sift",
            epochs=max(self.rounds, 1),
            prepare=cover,
            run_epoch=self._round,
            keep="last",
            validate_every=max(self.rounds, 1),
            present=lambda params, _: _without(params, "network"),
        )
        phases = [sift, *(self._descent(side, data) for side in self._sides)]
        if self.mirror_share:
            phases[-1] = dataclasses.replace(phases[-1], present=self._with_audiences)
        return phases

    def scorer(self, params: Params) -> BlockScorer:
        params = jax.device_put(params)
        tables = _tables(self, params)
        return BlockScorer(functools.partial(_scores, self, params, tables), len(tables["shares"]))

    def sifted(self, params: Params) -> Sifted:
        real = with_values(from_arrays(params["trust"]), np.asarray(params["verdicts"]))
        return Sifted(real.sign(), 1 - real.data, 1 - mean_trust(real))

    def described(
        self, params: Params, history: sparse.csr_array, user: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each entry of one user's history, the item's vector and the trust in it."""
        [(_, rows)] = pack(history, user, 1)
        trust = np.asarray(_trusted(self, params, _tables(self, params), rows).value)
        return np.asarray(params["network"]["table"])[history.indices], trust[: history.nnz]

    @property
    def idle_settings(self) -> dict[str, str]:
        names = () if self.rounds else ("choosiness", "tolerance")
        return super().idle_settings | dict.fromkeys(names, "with rounds=0")

    @property
    def _sides(self) -> list[str]:
        return list(_SIDES) if self.mirror_share else ["network"]

    def _round(self, state: State, board: _Board, key: jax.Array) -> tuple[State, Any]:
        blocks, weights = board
        params, losses, epoch = state.params, np.zeros(0), state.epoch + 1
        if self.rounds:
            params, losses = game.play(params, blocks, self.penalty, self.choosiness, key)
        if epoch >= self.rounds:
            params = game.settled(params, blocks, weights, self.penalty, self.tolerance)
        return State(params, (), epoch), losses

    def _descent(self, side: str, data: Interactions) -> Phase:
        """Trains one network on the trusted rows. The steps see no other parameters."""
        turned, is_mirror = _SIDES[side], side == "mirror"
        counts, height = data.positives.sum(axis=int(is_mirror)), data.shape[is_mirror]
        steps = math.ceil(data.shape[0] / self.batch_size)
        batch_size = min(math.ceil(height / steps), max(self.batch_size, _MAX_BATCH))
        chance = 1 - (1 - batch_size / height) ** np.maximum(counts, 1, dtype=float)
        network, optimiser = (
            self.network(len(counts)),
            CosineAdam(self.learning_rate, self.weight_decay),
        )
        objective = HiddenItems(network, self.dropout, self.code_noise, chance.astype(np.float32))

        inner = descent(
            side,
            Update(self.robust(objective), optimiser, self.weighting(), precision=self.precision),
            batches=lambda data: UserBatches.of(turned(data.weighted), batch_size),
            epochs=self.epochs,
            keep="last",
            validate_every=self.epochs,
        )

        def init(params: Params, batches: UserBatches) -> Any:
            trust = padded(turned(from_arrays(params["trust"])).data, batches.capacity)
            return inner.init({"network": params[side]}, batches), trust

        def run_epoch(state: State, batches: UserBatches, key: jax.Array) -> tuple[State, Any]:
            (own, trust), part = state.own, {"network": state.params[side]}
            (part, own, epoch), losses = inner.run_epoch(
                State(part, own, state.epoch), batches.replace(values=trust * batches.values), key
            )
            return State(state.params | {side: part["network"]}, (own, trust), epoch), losses

        return dataclasses.replace(inner, init=init, run_epoch=run_epoch)

    def _with_audiences(self, params: Params, data: Interactions) -> Params:
        network, trust = self.network(data.shape[0]), from_arrays(params["trust"])
        trust = with_values(trust, trust.data * data.weighted.data)
        summary = audiences.summary(network, params["mirror"], trust)
        return _without(params, "mirror") | {"audiences": summary}


def _without(params: Params, name: str) -> Params:
    return {key: value for key, value in params.items() if key != name}


@functools.partial(outer_jit, static_argnames="network")
def _init(network: Tastes, key: jax.Array, counts: jax.Array) -> Params:
    params = network.init(key, Rows.empty(network.items))["params"]
    return params | {"bias": jnp.log(counts / counts.mean()) / 2}


@functools.partial(outer_jit, static_argnames="sieve")
def _tables(sieve: Sieve, params: Params) -> Params:
    """What every block of histories needs."""
    items = len(params["linear"]["weights"])
    tables = {"shares": trusting.item_shares(params["trust"], items)}
    if "network" in params:
        tables["outputs"] = apply(sieve.network(items), params["network"], method="outputs")
    return tables


@functools.partial(outer_jit, static_argnames="sieve")
def _trusted(sieve: Sieve, params: Params, tables: Params, rows: Rows) -> Rows:
    return trusting.trusted(params, tables["shares"], rows) if sieve.rounds else rows


@functools.partial(outer_jit, static_argnames="sieve")
def _scores(sieve: Sieve, params: Params, tables: Params, rows: Rows) -> jax.Array:
    """During training, from the paths that there are so far."""
    trusted = _trusted(sieve, params, tables, rows)
    linear = item_ridge.scores(params["linear"], trusted)
    if "network" not in params:
        return linear
    table, bias = tables["outputs"]
    logits = apply(sieve.network(rows.width), params["network"], trusted) @ table.T + bias
    if "audiences" in params:
        logits += sieve.mirror_share * (audiences.logits(params["audiences"], trusted) - logits)
    shares = jnp.array([sieve.linear_share, 1 - sieve.linear_share])
    return blending.added([linear, logits], shares, standardise=True)
