"""How gradient descent is spread over devices.

Only the places of arrays are given. The compiler adds the communication, so a step computes what
it would on one device: a sum or a ranking over the batch still spans all of it.
"""

from typing import Any, Self, TypeVar

import jax
import numpy as np
from flax import struct
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from rcf_jax.settings import checked

_Tree = TypeVar("_Tree")

_AXIS = "devices"
_LARGE_BYTES = 2**22  # about the rows of a batch, which travel instead of a copy's gradient

_limit: int | None = None


def use_devices(count: int | None) -> None:
    """Trains on `count` devices of each process from now on, or with None on all of them."""
    global _limit
    _limit = checked("devices", count, int | None, at_least=1, below=jax.local_device_count() + 1)


def training_devices() -> list[jax.Device]:
    processes = range(jax.process_count())
    return [device for number in processes for device in jax.local_devices(number)[:_limit]]


class Layout(struct.PyTreeNode):
    """A batch is divided among the devices, as is any large array. Each has a copy of the rest.

    With no mesh there is one device, and every method returns what it is given.
    """

    mesh: Mesh | None = struct.field(pytree_node=False, default=None)

    @classmethod
    def over(cls, devices: list[jax.Device]) -> Self:
        if len(devices) == 1:
            return cls()
        return cls(Mesh(np.array(devices), (_AXIS,), axis_types=(AxisType.Auto,)))

    def spread(self, tree: _Tree) -> _Tree:
        """Moves arrays to their places. A process feeds only the shares of its own devices."""

        def place(leaf: Any) -> Any:
            if not isinstance(leaf, jax.Array) or is_spread(leaf):
                return leaf
            return jax.make_array_from_callback(leaf.shape, self._place(leaf), leaf.__getitem__)

        return tree if self.mesh is None else jax.tree.map(place, tree)

    def pinned(self, tree: _Tree) -> _Tree:
        """Inside a program, holds arrays to the places that `spread` gives them."""
        if self.mesh is None:
            return tree
        return jax.lax.with_sharding_constraint(tree, jax.tree.map(self._place, tree))

    def divided(self, batch: _Tree, data: Any) -> _Tree:
        """Inside a program, divides the examples of a batch, evenly or not.

        What the batch merely passes on from `data`, such as a graph, stays where it is.
        """
        passed_on = {id(leaf) for leaf in jax.tree.leaves(data)}

        def divide(leaf: Any) -> Any:
            if id(leaf) in passed_on or not np.ndim(leaf):
                return leaf
            return jax.lax.with_sharding_constraint(leaf, self._along(0))

        return batch if self.mesh is None else jax.tree.map(divide, batch)

    def _place(self, array: jax.Array) -> NamedSharding:
        """Between programs shares must be equal, so it is the longest axis that divides evenly."""
        assert self.mesh is not None
        even = (axis for axis, size in enumerate(array.shape) if size % self.mesh.size == 0)
        is_large = array.size * array.dtype.itemsize >= _LARGE_BYTES
        return self._along(
            max(even, key=array.shape.__getitem__, default=None) if is_large else None
        )

    def _along(self, axis: int | None) -> NamedSharding:
        assert self.mesh is not None
        names = () if axis is None else (*[None] * axis, _AXIS)
        return NamedSharding(self.mesh, PartitionSpec(*names))


def is_spread(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and leaf.sharding.num_devices > 1


def gathered(tree: _Tree) -> _Tree:
    """Whole arrays on this process's default device, as if there were no other."""

    def gather(leaf: Any) -> Any:
        if not is_spread(leaf):
            return leaf
        return jax.device_put(multihost_utils.process_allgather(leaf, tiled=True))

    return jax.tree.map(gather, tree)
