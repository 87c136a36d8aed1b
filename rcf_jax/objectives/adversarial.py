"""Training against the worst small change of the parameters (He et al. 2018; Yuan et al. 2019)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct, traverse_util

from rcf_jax.objectives.losses import Losses, Objective, Params


class Exposed(NamedTuple):
    """Parameters that are perturbed together.

    Attributes:
        paths: Leaves of the parameters, such as "decoder/output/kernel".
        per_row: Whether each row gets a perturbation of length ε, or each whole matrix does.
    """

    paths: tuple[str, ...]
    per_row: bool


class Adversarial(struct.PyTreeNode):
    """The weighted mean of L(θ) and of L(θ + Δ), with a Δ for each exposed part.

    Unlike the papers' sum, a mean leaves the penalty as strong as it was.
    Δ is the gradient of the unregularised loss, scaled to the length ε. It is rebuilt for every
    batch and carries no gradient itself.

    Attributes:
        relative: ε is a share of the norm of the matrix, or of the mean norm of the batch's rows.
        is_reweighted: Whether the caller may change the weights of the losses that it is given.
    """

    objective: Objective
    epsilon: float
    weight: float
    parts: tuple[Exposed, ...] = struct.field(pytree_node=False)
    relative: bool = struct.field(pytree_node=False, default=False)
    is_reweighted: bool = struct.field(pytree_node=False, default=True)

    def __call__(self, params: Params, batch: Any, key: jax.Array, progress: jax.Array) -> Losses:
        def losses_at(change: dict[str, jax.Array]) -> Losses:
            leaves = traverse_util.flatten_dict(params, keep_empty_nodes=True, sep="/")
            moved = leaves | {path: leaves[path] + change[path] for path in change}
            return self.objective(
                traverse_util.unflatten_dict(moved, sep="/"), batch, key, progress
            )

        clean, gradient = losses_at({}), self._gradient(params, batch, key, progress)
        if not self.is_reweighted:
            # The clean loss's gradient is at hand, which saves a third of the work.
            loss, unobserved = jax.lax.stop_gradient((clean.loss, clean.unobserved))
            clean = clean._replace(loss=loss, unobserved=unobserved + _sloping(params, gradient))
        harmed = [losses_at(change) for change in self._along(gradient, params)]

        def mean(part: str) -> jax.Array:
            total = getattr(clean, part) + self.weight * sum(getattr(each, part) for each in harmed)
            return total / (1 + self.weight * len(harmed))

        return clean._replace(loss=mean("loss"), unobserved=mean("unobserved"))

    def perturbations(self, params: Params, *arguments: Any) -> list[dict[str, jax.Array]]:
        """Δ by path, for each part. `arguments` are the objective's."""
        return self._along(self._gradient(params, *arguments), params)

    def _gradient(self, params: Params, *arguments: Any) -> Params:
        slope = jax.grad(lambda params: self.objective(params, *arguments).misfit())
        return slope(jax.lax.stop_gradient(params))

    def _along(self, gradient: Params, params: Params) -> list[dict[str, jax.Array]]:
        params = jax.lax.stop_gradient(params)
        values, slopes = (traverse_util.flatten_dict(tree, sep="/") for tree in (params, gradient))
        return [
            {path: self._scaled(slopes[path], values[path], part.per_row) for path in part.paths}
            for part in self.parts
        ]

    def _scaled(self, slope: jax.Array, value: jax.Array, per_row: bool) -> jax.Array:
        axis = -1 if per_row else None
        squares = jnp.sum(slope**2, axis, keepdims=True)
        length: Any = self.epsilon
        if self.relative:
            norms, used = jnp.sqrt(jnp.sum(value**2, axis, keepdims=True)), squares > 0
            length *= (norms * used).sum() / jnp.maximum(used.sum(), 1)
        return slope * (length * jax.lax.rsqrt(jnp.maximum(squares, 1e-30)))


@jax.custom_vjp
def _sloping(params: Params, gradient: Params) -> jax.Array:
    """Zero, with `gradient` as its gradient by `params`."""
    return jnp.zeros(())


_sloping.defvjp(
    lambda params, gradient: (jnp.zeros(()), gradient),
    lambda gradient, factor: (jax.tree.map(lambda leaf: factor * leaf, gradient), None),
)
