"""Implicit alternating least squares, as tuned by Rendle, Krichene, Zhang and Koren (2022)."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels import decomposition
from rcf_jax.kernels.attribution import Attributor
from rcf_jax.kernels.blocks import blocks_of, by_blocks
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.rows import Rows
from rcf_jax.kernels.scoring import FactorScorer
from rcf_jax.kernels.solvers import ImplicitRidge
from rcf_jax.methods.method import Method, register
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import rounded, setting
from rcf_jax.training.phases import Phase, sweeps

_FOLD_IN_STEPS = 100


def _unobserved_weight(_: Method, data: Interactions) -> float:
    density = data.positives.nnz / math.prod(data.shape)
    return rounded(np.clip(7 * density, 0.03, 1))


def _penalty(ials: "IALS", data: Interactions) -> float:
    """The ridge, about λα√(users × items), is a share of a random matrix's top singular value."""
    noise = sum((data.positives.nnz / size) ** 0.5 for size in data.shape)
    return rounded(0.35 * noise / (ials.unobserved_weight * math.prod(data.shape) ** 0.5))


@register("ials")
class IALS(Method):
    """Minimises Σ_observed (p·q − 1)² + α Σ_all (p·q)² + λ Σ_rows (n + αN)‖row‖².

    A row has n entries out of N. Any history is scored by solving for its p.

    Attributes:
        dim: The length of p and q.
        unobserved_weight: α.
        penalty: λ.
        epochs: Sweeps over the users and then the items.
        solver_steps: Conjugate-gradient steps for each row in a sweep.
    """

    dim: int = setting(192, at_least=1, search=[64, 128, 192, 256])
    unobserved_weight: float = setting(_unobserved_weight, above=0, step=2, search=(0.002, 2))
    penalty: float = setting(_penalty, above=0, step=1.4, search=(0.0005, 0.2))
    epochs: int = setting(12, at_least=1)
    solver_steps: int = setting(1, at_least=1)

    def init(self, data: Interactions, key: jax.Array) -> Params:
        items = 0.1 / self.dim**0.5 * jax.random.normal(key, (data.shape[1], self.dim))
        return {"users": jnp.zeros((data.shape[0], self.dim)), "items": items}

    def phases(self, data: Interactions) -> list[Phase]:
        def prepare(data: Interactions) -> tuple[list[Rows], ...]:
            return jax.device_put((blocks_of(data.weighted), blocks_of(data.weighted.T.tocsr())))

        def solved(table: jax.Array, blocks: list[Rows], partners: jax.Array) -> jax.Array:
            problem = self._against(partners)
            return by_blocks(_improved, blocks, table.shape, problem, table, self.solver_steps)

        def sweep(params: Params, blocks: tuple[list[Rows], ...], _: jax.Array) -> Params:
            users = solved(params["users"], blocks[0], params["items"])
            return {"users": users, "items": solved(params["items"], blocks[1], users)}

        return [
            sweeps(
                "als",
                sweep,
                prepare=prepare,
                epochs=self.epochs,
                keep="last",
                validate_every=self.epochs,
            )
        ]

    def scorer(self, params: Params) -> FactorScorer:
        problem = self._against(params["items"])
        return FactorScorer(functools.partial(_fold_in, problem), params["items"])

    def attributor(self, params: Params, history: Interactions) -> Attributor:
        return decomposition.implicit_ridge(self._against(params["items"]))

    def _against(self, table: jax.Array) -> ImplicitRidge:
        return _against(table, self.unobserved_weight, self.penalty)


_against = outer_jit(ImplicitRidge.against)


def _improved(rows: Rows, problem: ImplicitRidge, table: jax.Array, steps: int) -> jax.Array:
    return problem.solve(rows, table[rows.user], steps)


@outer_jit
def _fold_in(problem: ImplicitRidge, rows: Rows) -> jax.Array:
    problem = jax.lax.stop_gradient(problem)  # the solver's loop has no gradient
    return problem.solve(rows, jnp.zeros((len(rows.user), len(problem.basis))), _FOLD_IN_STEPS)
