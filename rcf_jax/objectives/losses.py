"""What every objective returns."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

Params = dict[str, Any]


class Losses(NamedTuple):
    """A batch's loss, in parts.

    Attributes:
        loss: [n] One loss per interaction.
        label: [n] Its target.
        weight: [n] Its share of the total; 0 for padding.
        row: [n] Its position in the training data, the same in every epoch.
        unobserved: The loss on pairs that are not listed, such as a dense row's zeros.
        regulariser: Penalties and priors.
        user: [n] For a batch of whole histories, which of them each interaction belongs to.
    """

    loss: jax.Array
    label: jax.Array
    weight: jax.Array
    row: jax.Array
    unobserved: jax.Array | float = 0.0
    regulariser: jax.Array | float = 0.0
    user: jax.Array | None = None

    @classmethod
    def of_total(cls, total: jax.Array) -> "Losses":
        """A loss that does not divide among interactions, such as a critic's."""
        nothing = jnp.zeros(0)
        return cls(nothing, nothing, nothing, nothing.astype(int), total)

    @property
    def is_positive(self) -> jax.Array:
        return (self.label > 0) & (self.weight > 0)

    def misfit(self) -> jax.Array:
        return (self.weight * self.loss).sum() + self.unobserved

    def total(self) -> jax.Array:
        return self.misfit() + self.regulariser


def cross_entropy(logit: jax.Array, label: jax.Array | float) -> jax.Array:
    return jax.nn.softplus(logit) - label * logit


class Objective(Protocol):
    """A callable pytree. Its numbers are leaves, so a new value does not recompile the step."""

    def __call__(
        self, params: Params, batch: Any, key: jax.Array, progress: jax.Array, /
    ) -> Losses:
        """`progress` runs from 0 to 1 over the phase's planned steps."""
