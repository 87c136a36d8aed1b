"""Shuffling on the device with no sort.

Things are laid out in lanes, one for each place in a batch. An epoch turns each lane by a random
amount, which mixes the batches anew. Lanes may be longer than the epoch, whose length is then a
value and not a shape, so that one compiled program serves data of many sizes.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def laid_out(things: np.ndarray, lanes: int, room: int, padding: Any) -> tuple[np.ndarray, int]:
    """`things` as [lanes, places, ...] with places for `room` of them, and the places in use."""
    steps = -(-len(things) // lanes)
    filled = np.full((lanes * steps, *things.shape[1:]), padding, things.dtype)
    filled[: len(things)] = things
    filled = filled.reshape(lanes, steps, *things.shape[1:])
    if (spare := -(-room // lanes) - steps) > 0:
        filled = np.hstack(
            [filled, np.full((lanes, spare, *things.shape[1:]), padding, things.dtype)]
        )
    return filled, steps


def turned(key: jax.Array, lanes: jax.Array, steps: Any) -> jax.Array:
    """For each step, the place that each lane is read at, [places, lanes]."""
    count, places = lanes.shape[:2]
    return (jnp.arange(places)[:, None] + jax.random.randint(key, (count,), 0, steps)) % steps
