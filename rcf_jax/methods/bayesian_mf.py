"""Bayesian matrix factorisation by Gibbs sampling (Salakhutdinov and Mnih, ICML 2008)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels import gibbs
from rcf_jax.kernels.rows import own
from rcf_jax.methods import chains
from rcf_jax.methods.method import register
from rcf_jax.methods.rating import RatingScorer, moments
from rcf_jax.objectives.losses import Params
from rcf_jax.training.phases import Phase, State, copy_of


@register("bayesian_mf")
class BayesianMF(chains.ChainMethod):
    """r ~ N(μ + b_u + b_i + p·q, noise / weight), with the noise and the priors sampled too."""

    def phase(self, data: Interactions) -> Phase:
        self.refuse_what_cannot_run(data)

        def run_epoch(state: State, prepared: Any, key: jax.Array) -> tuple[State, jax.Array]:
            chain, (sides, ratings, weights), keys = state.own, prepared, jax.random.split(key, 3)
            observed = gibbs.Observed(ratings, weights, chain["noise"])
            users, items = gibbs.sweep(sides, (chain["users"], chain["items"]), observed, keys)
            noise = _draw_noise(items.squared_error, len(ratings), keys[2])
            params = self.means_with(state, users, items, {"noise": noise})
            chain = {"users": users.table, "items": items.table, "noise": noise}
            return State(params, chain, state.epoch + 1), noise[None]

        return Phase(
            name="gibbs",
            epochs=self.epochs,
            prepare=_prepare,
            init=lambda params, _: copy_of(
                {name: params[name] for name in ("users", "items", "noise")}
            ),
            run_epoch=run_epoch,
            validate_every=max(self.epochs // 8, 1),
        )

    def scorer(self, params: Params) -> RatingScorer:
        scorer = super().scorer(params)
        return dataclasses.replace(scorer, deviations=_deviations(params, scorer.baseline.unit))


def _prepare(data: Interactions) -> tuple[Any, ...]:
    mean, unit = moments(data)
    columns = jax.device_put(((data.ratings.data - mean) / unit, data.weighted.data))
    return gibbs.sides_of(data.positives), *columns


@jax.jit
def _draw_noise(squared_error: jax.Array, rows: int, key: jax.Array) -> jax.Array:
    return (1 + jnp.maximum(squared_error, 0)) / gibbs.chi_square(rows + 1.0, key)


def _deviations(params: Params, unit: float) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Adds the noise and the doubt about both rows. An unknown id is like any one of the known."""

    @functools.cache  # validation asks for no interval
    def fetched() -> tuple[Params, Params]:
        found, anyone = jax.device_get(params), {}
        for name, other in chains.PARTNERS:
            spread = chains.effect(found[name] - found[name].mean(axis=0), found[other])
            anyone[name] = np.mean(found["doubt"][name] + spread)
        return found, anyone

    def deviations(user: np.ndarray, item: np.ndarray) -> np.ndarray:
        (found, anyone), sides = fetched(), (("users", user), ("items", item))
        doubt = sum(own(found["doubt"][name], at, anyone[name]) for name, at in sides)
        return unit * np.sqrt(found["noise"] + doubt)

    return deviations
