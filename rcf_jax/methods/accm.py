"""ACCM with cold sampling, a reconstruction after Shi, Zhang, Liu and Ma (CIKM 2018)."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.data import packing
from rcf_jax.data.cold import SIDES
from rcf_jax.data.fields import Fields
from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.kernels.chunks import ChunkBatches
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.rows import own, padded, power_of_two
from rcf_jax.methods import content, factors
from rcf_jax.methods.method import register
from rcf_jax.methods.rating import Baseline, RatingScorer, baseline_of, moments
from rcf_jax.networks.content import Attentive
from rcf_jax.networks.layers import apply
from rcf_jax.objectives.cold_sampling import ColdSampled, DescribedBatches
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import rounded, setting
from rcf_jax.training.phases import Phase
from rcf_jax.training.updates import CosineAdam, Update

_DEVIATION = 0.01  # of the first id vectors
_IDS_AT_ONCE = 1024


def _batch_size(_: "ACCM", data: Interactions) -> int:
    return int(np.clip(power_of_two(data.positives.nnz / 100), 128, 4096))


def _epochs(_: "ACCM", data: Interactions) -> int:
    return int(np.clip(20 * (200_000 / data.positives.nnz) ** 0.25, 12, 40))


@register("accm")
class ACCM(factors.FactorMethod, content.ContentMethod):
    """Predicts μ + b_u + b_i + x_u·x_i, where x mixes an id's vector and that of its features.

    Attention chooses the mixture, and learns to distrust an untrained vector because some ids of
    each batch pass for new. Ratings count in their standard deviations.

    Attributes:
        user_features, item_features: Whether it reads them. By default, if the data has them.
        dim: The length of the vectors, and the width of the features' hidden layer.
        cold_share, field_dropout, penalty, shrinkage, content_penalty: See `ColdSampled`.
        learning_rate, weight_decay: Adam's, which moves the content network and the attention.
        row_rate: That of row-wise Adagrad, which moves the ids' rows. Both fall along a cosine.
        batch_size: Ratings per step.
        epochs: The planned passes over the ratings.
    """

    user_features: bool = setting(lambda _, data: data.side.user_features is not None)
    item_features: bool = setting(lambda _, data: data.side.item_features is not None)
    dim: int = setting(64, at_least=1, search=[32, 64, 128])
    cold_share: float = setting(0.15, at_least=0, below=1, search=(0.05, 0.3))
    field_dropout: float = setting(0.01, at_least=0, below=1, search=(0, 0.2))
    penalty: float = setting(0.04, at_least=0, step=1.5, search=(0.005, 0.15))
    shrinkage: float = setting(lambda accm, _: rounded(250 * accm.penalty), at_least=0)
    content_penalty: float = setting(0.003, at_least=0, search=(0.0005, 0.03))
    learning_rate: float = setting(0.002, above=0, search=(0.0005, 0.006))
    weight_decay: float = setting(0.1, at_least=0, search=(0.01, 2))
    row_rate: float = setting(0.35, above=0, search=(0.15, 0.6))
    batch_size: int = setting(_batch_size, at_least=1)
    epochs: int = setting(_epochs, at_least=1, search=(10, 60))

    @property
    def feature_sides(self) -> tuple[str, ...]:
        return tuple(side for side in SIDES if getattr(self, f"{side}_features"))

    def suited_to(self, data: Interactions) -> Self:
        suited = super().suited_to(data)
        if not suited.feature_sides:
            raise InputError(
                f"{self.name} needs features of users or of items, and has none for {data.name}. "
                "Load the data with user_features or item_features, or use mf."
            )
        return suited

    def init(self, data: Interactions, key: jax.Array) -> Params:
        fields, keys = [self.fields(data, side) for side in SIDES], jax.random.split(key)
        tables = factors.random_tables(data.shape, self.dim, _DEVIATION, keys[0])
        params = {"network": _init(self._network(fields), keys[1])}
        for side, own_fields in zip(SIDES, fields, strict=True):
            params[f"{side}_ids"] = np.pad(tables[f"{side}s"][:, 1:-1], ((0, 0), (1, 0)))
            params[f"{side}_fields"] = packing.packed(own_fields.to_json())
        return jax.device_put(params)

    def phase(self, data: Interactions) -> Phase:
        fields = [self.fields(data, side) for side in SIDES]

        def batches(data: Interactions) -> DescribedBatches:
            (mean, unit), matrix = moments(data), data.ratings
            columns = (matrix.data - mean) / unit, data.weighted.data, None
            chunks = ChunkBatches.of(matrix, self.batch_size, *columns, data.room)
            codes = map(content.codes_of, fields, (data, data), SIDES)
            return jax.device_put(DescribedBatches(chunks, *codes))

        penalties = self.penalty, self.shrinkage, self.content_penalty
        update = Update(
            ColdSampled(self._network(fields), self.cold_share, self.field_dropout, *penalties),
            CosineAdam(self.learning_rate, self.weight_decay),
            row_rate=self.row_rate,
            row_tables=(("user_ids", "user"), ("item_ids", "item")),
            trains=("network",),
        )
        return factors.chunk_descent(update, batches, self.epochs)

    def phases(self, data: Interactions) -> list[Phase]:
        [phase] = super().phases(data)

        def present(params: Params, rows: Interactions) -> Params:
            return self.covering(phase.present(params, rows), rows)

        return [dataclasses.replace(phase, present=present)]

    def covering(self, params: Params, data: Interactions) -> Params:
        """Adds the tables `users` and `items` of mixed vectors, and each id's content weight."""
        made: Params = {}
        baseline = _grown(baseline_of(params), data.shape)
        fields = [content.kept_fields(params, side) for side in SIDES]
        network, counts = self._network(fields), _counts(baseline)
        for side, own_fields in zip(SIDES, fields, strict=True):
            count = counts[side]
            codes = padded(content.codes_of(own_fields, data, side), len(count))
            rows = padded(np.asarray(params[f"{side}_ids"]), len(count)) * (count > 0)[:, None]
            table, weights = _in_blocks(network, params["network"], side, rows, codes)
            made |= {f"{side}s": table, f"{side}_attention": weights}
            made[f"described_{side}s"] = codes.any(axis=1)
        for side, other in (SIDES, SIDES[::-1]):
            # Beside an id of which nothing is known, features give the bias that ratings would.
            usual = (counts[other] / counts[other].sum()).astype(np.float32) @ made[f"{other}s"]
            effect = made[f"described_{side}s"] * baseline.unit * (made[f"{side}s"] @ usual)
            bias = np.where(counts[side] > 0, getattr(baseline, f"{side}_bias"), effect)
            baseline = baseline._replace(**{f"{side}_bias": bias})
        return params | made | {"baseline": baseline._asdict()}

    def scorer(self, params: Params) -> content.ContentScorer:
        def widened(data: Interactions) -> RatingScorer:
            return self.scorer(self.covering(params, data))

        return content.ContentScorer(**vars(super().scorer(params)), widened=widened)

    def trained_part(self, params: Params) -> Params:
        return {name: params[name] for name in ("users", "items", "baseline")}

    def content_weights(self, params: Params, side: str, numbers: np.ndarray) -> np.ndarray:
        """The content's share of each id's vector; NaN for one with no rating and no feature."""
        is_known = np.asarray(params[f"described_{side}s"]) | (
            _counts(baseline_of(params))[side] > 0
        )
        return own(np.where(is_known, params[f"{side}_attention"], np.nan), numbers, np.nan)

    def _network(self, fields: list[Fields]) -> Attentive:
        users, items = map(content.levels_of, fields)
        return Attentive(users, items, self.dim)


def _counts(baseline: Baseline) -> dict[str, np.ndarray]:
    items = np.bincount(baseline.indices, minlength=len(baseline.item_bias))
    return {"user": np.diff(baseline.indptr), "item": items}


def _grown(baseline: Baseline, shape: tuple[int, int]) -> Baseline:
    """With further users and items, who have no rating, to make up at least `shape`."""
    users, items = np.maximum(shape, baseline.matrix.shape)
    return baseline._replace(
        user_bias=padded(baseline.user_bias, users),
        item_bias=padded(baseline.item_bias, items),
        user_weight=padded(baseline.user_weight, users, baseline.user_weight.min()),
        indptr=padded(baseline.indptr, users + 1, baseline.indptr[-1]),
    )


def _in_blocks(
    network: Attentive, params: Params, side: str, rows: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, ...]:
    """`_mixed` for any number of ids, with one compiled program."""
    found = []
    for start in range(0, len(rows), _IDS_AT_ONCE):
        block = (padded(each[start : start + _IDS_AT_ONCE], _IDS_AT_ONCE) for each in (rows, codes))
        found.append(jax.device_get(_mixed(network, params, side, *block)))
    return tuple(np.concatenate(each)[: len(rows)] for each in zip(*found, strict=True))


@functools.partial(outer_jit, static_argnames=("network", "side"))
def _mixed(network: Attentive, params: Params, side: str, rows: Any, codes: Any) -> Any:
    """Rows as `factors` has them, [bias, x, 1] or [1, x, bias], and the content's weights."""
    vectors = apply(network, params, side, rows, codes)
    columns = [vectors.bias, vectors.mixed, jnp.ones_like(vectors.bias)]
    table = jnp.column_stack(columns if side == "user" else columns[::-1])
    return table, jax.nn.sigmoid(vectors.leaning)


@functools.partial(outer_jit, static_argnames="network")
def _init(network: Attentive, key: jax.Array) -> Params:
    return network.init(key, method="both")["params"]
