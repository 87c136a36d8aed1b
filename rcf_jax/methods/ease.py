"""EASE (Steck, WWW 2019): a linear item-item model in closed form."""

import functools

import jax
import jax.numpy as jnp

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels import decomposition, products, solvers
from rcf_jax.kernels.attribution import Attributor
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.scoring import BlockScorer
from rcf_jax.methods.method import Method, register
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import rounded, setting
from rcf_jax.training import devices
from rcf_jax.training.phases import Phase, closed_form

_MATRICES_AT_PEAK = 5
_product = outer_jit(products.product)


def _penalty(_: Method, data: Interactions) -> float:
    return rounded(40 * (data.positives.nnz / data.shape[1]) ** 0.5)


@register("ease")
class EASE(Method):
    """Minimises ‖X − XW‖² + λ‖W‖² subject to diag W = 0, and scores by XW.

    Attributes:
        penalty: λ.
    """

    penalty: float = setting(_penalty, above=0, step=2, search=(5, 20_000))

    def phases(self, data: Interactions) -> list[Phase]:
        items = data.shape[1]
        remedy = "Use ials, itemknn or multvae, which would fit."
        devices.require_memory(_MATRICES_AT_PEAK * 4 * items**2, f"ease on {items:,} items", remedy)

        def solve(data: Interactions) -> Params:
            return {"weights": _weights(solvers.gram(data.weighted), self.penalty)}

        return [closed_form("solve", solve)]

    def attributor(self, params: Params, history: Interactions) -> Attributor:
        return decomposition.linear(params["weights"])

    def scorer(self, params: Params) -> BlockScorer:
        weights = jnp.asarray(params["weights"])
        return BlockScorer(functools.partial(_product, table=weights), len(weights))


@functools.partial(outer_jit, donate_argnames="gram")
def _weights(gram: jax.Array, penalty: float) -> jax.Array:
    return solvers.item_weights(solvers.inverse(gram + penalty * jnp.eye(len(gram))))
