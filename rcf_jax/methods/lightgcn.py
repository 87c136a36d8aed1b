"""LightGCN (He et al., SIGIR 2020): BPR on vectors smoothed over the interaction graph."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from scipy import sparse

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels import products
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.pairs import PairBatches, Pairs
from rcf_jax.kernels.rows import Rows, power_of_two, whole
from rcf_jax.methods.bpr import BPR
from rcf_jax.methods.embedding import penalty_for
from rcf_jax.methods.method import register
from rcf_jax.objectives.losses import Losses, Objective, Params
from rcf_jax.settings import setting
from rcf_jax.training.updates import CosineAdam, Update


@register("lightgcn")
class LightGCN(BPR):
    """A vector is the mean of E, ÂE, …, ÂᴸE, where Â = D^(−1/2) A D^(−1/2).

    Every step passes over the whole graph, so batches are large and Adam is dense.

    Attributes:
        layers: L.
    """

    dim: int = setting(128, at_least=1, search=[32, 64, 128])
    layers: int = setting(3, at_least=0, search=[1, 2, 3, 4])
    penalty: float = setting(
        functools.partial(penalty_for, 0.0025), at_least=0, search=(1e-5, 0.02)
    )
    learning_rate: float = setting(0.02, above=0, search=(0.003, 0.1))
    batch_size: int = setting(lambda _, data: power_of_two(len(data) / 16), at_least=1)

    def objective(self) -> Objective:
        return _OnGraph(super().objective(), self.layers)

    def update(self, objective: Objective) -> Update:
        return Update(
            objective, CosineAdam(self.learning_rate), self.weighting(), precision=self.precision
        )

    def batches(self, data: Interactions) -> PairBatches:
        return super().batches(data).replace(context=_graph(data))

    def present(self, params: Params, data: Interactions) -> Params:
        return super().present(_smoothed_once(self.layers, _graph(data), params), data)


class _OnGraph(struct.PyTreeNode):
    """The loss of the smoothed vectors, with the penalty of the raw ones."""

    objective: Any
    layers: int = struct.field(pytree_node=False)

    def __call__(self, params: Params, pairs: Pairs, key: jax.Array, progress: jax.Array) -> Losses:
        losses = self.objective(_smoothed(self.layers, pairs.context, params), pairs, key, progress)
        return losses._replace(regulariser=self.objective(params, pairs, key, progress).regulariser)

    def logits(self, params: Params, pairs: Pairs) -> jax.Array:
        return self.objective.logits(_smoothed(self.layers, pairs.context, params), pairs)


def _graph(data: Interactions) -> Rows:
    adjacency = sparse.block_array([[None, data.weighted], [data.weighted.T, None]], format="csr")
    scale = sparse.diags_array(np.maximum(adjacency.sum(axis=1), 1) ** -0.5)
    return jax.device_put(whole((scale @ adjacency @ scale).tocsr(), 2 * data.room))


def _smoothed(layers: int, graph: Rows, params: Params) -> Params:
    nodes = _mean_of_powers(layers, graph, jnp.vstack([params["users"], params["items"]]))
    users, items = jnp.split(nodes, [len(params["users"])])
    return params | {"users": users, "items": items}


_smoothed_once = outer_jit(_smoothed, static_argnames="layers")


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _mean_of_powers(layers: int, graph: Rows, nodes: jax.Array) -> jax.Array:
    total = jax.lax.fori_loop(0, layers, lambda _, x: nodes + products.product(graph, x), nodes)
    return total / (layers + 1)


# Â is symmetric, so the gradient takes the same fast route as the value.
_mean_of_powers.defvjp(
    lambda layers, graph, nodes: (_mean_of_powers(layers, graph, nodes), graph),
    lambda layers, graph, cotangent: (None, _mean_of_powers(layers, graph, cotangent)),
)
