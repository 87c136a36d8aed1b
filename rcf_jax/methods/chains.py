"""What the factorisations that are learned by Gibbs sampling share."""

from typing import Any

import jax
import numpy as np
import optax

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.kernels import gibbs
from rcf_jax.methods import factors
from rcf_jax.methods.rating import Baseline, RatingMethod
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import rounded, setting
from rcf_jax.training import devices
from rcf_jax.training.phases import State

PARTNERS = ("users", "items"), ("items", "users")
_FIRST_NOISE = 0.6


def _dim(_: RatingMethod, data: Interactions) -> int:
    return int(np.clip(data.positives.nnz / sum(data.shape), 8, 22))


def _deviation(_: RatingMethod, data: Interactions) -> float:
    """A small start is slow to leave, and on sparse data so is a large one."""
    return rounded(np.clip(0.035 * (data.positives.nnz / sum(data.shape)) ** 0.5, 0.12, 0.2))


class ChainMethod(factors.FactorMethod):
    """Keeps each row's posterior mean and one number for the doubt about it, not the samples.

    So it is as small and as quick to serve as `mf`.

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

    def refuse_what_cannot_run(self, data: Interactions) -> None:
        needed = 4 * max(data.shape) * (self.dim + 2) ** 2
        devices.require_memory(needed, f"{self.name} with dim={self.dim}", "Lower it, or use mf.")
        if self.burn_in >= self.epochs:
            raise InputError(f"burn_in={self.burn_in} leaves no sweep to keep. Raise epochs.")

    def means_with(
        self, state: State, users: gibbs.Drawn, items: gibbs.Drawn, others: Params
    ) -> Params:
        """The running means, with one more sweep's tables and `others` among them."""
        count = max(state.epoch + 1 - self.burn_in, 1)
        return _means_with(state.params, {"users": users, "items": items}, others, count)


@jax.jit
def _means_with(means: Params, drawn: Params, others: Params, count: int) -> Params:
    # The mean that a row was drawn around estimates its posterior mean with less noise.
    centres = {name: each.mean for name, each in drawn.items()}
    doubt = {
        name: effect(drawn[name].table - centres[name], drawn[other].table)
        for name, other in PARTNERS
    }
    return optax.incremental_update(centres | others | {"doubt": doubt}, means, 1 / count)


def effect(changes: Any, partners: Any) -> Any:
    """The mean square of what each row's change does to its product with a partner."""
    return (changes @ (partners.T @ partners / len(partners)) * changes).sum(axis=1)
