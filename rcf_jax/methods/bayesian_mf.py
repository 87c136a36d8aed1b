"""Bayesian matrix factorisation by Gibbs sampling (Salakhutdinov and Mnih, ICML 2008)."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.kernels import gibbs
from rcf_jax.kernels.rows import own, with_values
from rcf_jax.methods import factors
from rcf_jax.methods.method import register
from rcf_jax.methods.rating import Baseline, RatingMethod, RatingScorer, moments, weights_of
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import rounded, setting
from rcf_jax.training import devices
from rcf_jax.training.phases import Phase, State, copy_of

_PARTNERS = ("users", "items"), ("items", "users")
_FIRST_NOISE = 0.6


def _dim(_: RatingMethod, data: Interactions) -> int:
    return int(np.clip(data.positives.nnz / sum(data.shape), 8, 22))


def _deviation(_: RatingMethod, data: Interactions) -> float:
    """A small start is slow to leave, and on sparse data so is a large one."""
    return rounded(np.clip(0.035 * (data.positives.nnz / sum(data.shape)) ** 0.5, 0.12, 0.2))


@register("bayesian_mf")
class BayesianMF(factors.FactorMethod):
    """r ~ N(μ + b_u + b_i + p·q, noise / weight), where the noise and the priors are sampled too.

    It keeps each row's posterior mean and one number for the doubt about it, not the samples. So
    it is as small and as quick to serve as `mf`.

    Attributes:
        dim: The length of p and q.
        deviation: That of the first p and q.
        epochs: Sweeps over the users and the items.
        burn_in: The first sweeps, which are left out of the means.
    """

    dim: int = setting(_dim, at_least=1, search=[4, 8, 14, 22, 30])
    deviation: float = setting(_deviation, above=0, search=(0.03, 0.3))
    epochs: int = setting(80, at_least=1)
    burn_in: int = setting(lambda method, _: method.epochs // 5, at_least=0)

    def init(self, data: Interactions, key: jax.Array) -> Params:
        tables = factors.random_tables(data.shape, self.dim, self.deviation, key)
        # From biases of zero, the prior would learn to hold them there.
        start = Baseline.fit(data, shrinkage=1.0)
        tables["users"][:, 0] = start.user_bias / start.unit
        tables["items"][:, -1] = start.item_bias / start.unit
        doubt = {name: np.zeros(len(table), np.float32) for name, table in tables.items()}
        return jax.device_put(tables | {"doubt": doubt, "noise": np.float32(_FIRST_NOISE)})

    def phase(self, data: Interactions) -> Phase:
        needed = 4 * max(data.shape) * (self.dim + 2) ** 2
        if needed > devices.memory_limit():
            raise InputError(
                f"{self.name} needs {needed / 1e9:,.0f} GB for dim={self.dim}. Lower it, or use mf."
            )
        if self.burn_in >= self.epochs:
            raise InputError(f"burn_in={self.burn_in} leaves no sweep to keep. Raise epochs.")

        def run_epoch(
            state: State, sides: tuple[gibbs.Side, gibbs.Side], key: jax.Array
        ) -> tuple[State, jax.Array]:
            chain, keys = state.own, jax.random.split(key, 3)
            users = gibbs.draw(sides[0], chain["users"], chain["items"], chain["noise"], keys[0])
            # Read backwards, an item's row is laid out as a user's is.
            table, partners = _flipped((chain["items"], users.table))
            items = gibbs.draw(sides[1], table, partners, chain["noise"], keys[1])
            count = max(state.epoch + 1 - self.burn_in, 1)
            params, chain = _absorb(state.params, users, items, data.positives.nnz, count, keys[2])
            return State(params, chain, state.epoch + 1), chain["noise"][None]

        return Phase(
            name="gibbs",
            epochs=self.epochs,
            prepare=_sides,
            init=lambda params, _: copy_of(
                {name: params[name] for name in ("users", "items", "noise")}
            ),
            run_epoch=run_epoch,
            validate_every=max(self.epochs // 8, 1),
        )

    def scorer(self, params: Params) -> RatingScorer:
        scorer = super().scorer(params)
        return dataclasses.replace(scorer, deviations=_deviations(params, scorer.baseline.unit))


def _sides(data: Interactions) -> tuple[gibbs.Side, gibbs.Side]:
    (mean, unit), weights = moments(data), weights_of(data)
    ratings = (data.ratings.data - mean) / unit
    order = with_values(weights, np.arange(weights.nnz, dtype=np.int32)).T.tocsr()
    by_item = with_values(order, weights.data[order.data])
    return gibbs.Side.of(weights, ratings), gibbs.Side.of(by_item, ratings[order.data])


@jax.jit
def _flipped(tables: Any) -> Any:
    return jax.tree.map(jnp.fliplr, tables)


@jax.jit
def _absorb(
    means: Params, users: gibbs.Drawn, items: gibbs.Drawn, rows: int, count: int, key: jax.Array
) -> tuple[Params, Params]:
    """The running means with a `count`-th sweep among them, and the chain's next state."""
    noise = (1 + jnp.maximum(items.squared_error, 0)) / gibbs.chi_square(rows + 1.0, key)
    drawn = {"users": users.table, "items": jnp.fliplr(items.table)}
    # The mean that a row was drawn around estimates its posterior mean with less noise.
    centres = {"users": users.mean, "items": jnp.fliplr(items.mean)}
    doubt = {name: _effect(drawn[name] - centres[name], drawn[other]) for name, other in _PARTNERS}
    sweep = centres | {"noise": noise, "doubt": doubt}
    means = jax.tree.map(lambda old, new: old + (new - old) / count, means, sweep)
    return means, drawn | {"noise": noise}


def _effect(changes: Any, partners: Any) -> Any:
    """The mean square of what each row's change does to its product with a partner."""
    return (changes @ (partners.T @ partners / len(partners)) * changes).sum(axis=1)


def _deviations(params: Params, unit: float) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Adds the noise and the doubt about both rows. An unknown id is like any one of the known."""
    params, anyone = jax.device_get(params), {}
    for name, other in _PARTNERS:
        spread = _effect(params[name] - params[name].mean(axis=0), params[other])
        anyone[name] = np.mean(params["doubt"][name] + spread)

    def deviations(user: np.ndarray, item: np.ndarray) -> np.ndarray:
        sides = ("users", user), ("items", item)
        doubt = sum(own(params["doubt"][name], at, anyone[name]) for name, at in sides)
        return unit * np.sqrt(params["noise"] + doubt)

    return deviations
