"""What every objective returns."""

from typing import Any, NamedTuple, Protocol

import jax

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
    """

    loss: jax.Array
    label: jax.Array
    weight: jax.Array
    row: jax.Array
    unobserved: jax.Array | float = 0.0
    regulariser: jax.Array | float = 0.0

    def total(self) -> jax.Array:
        return (self.weight * self.loss).sum() + self.unobserved + self.regulariser


class Objective(Protocol):
    """A callable pytree. Its numbers are leaves, so a new value does not recompile the step."""

    def __call__(
        self, params: Params, batch: Any, key: jax.Array, progress: jax.Array, /
    ) -> Losses:
        """`progress` runs from 0 to 1 over the phase's planned steps."""
