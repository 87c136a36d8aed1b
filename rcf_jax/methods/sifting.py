"""Methods that learn, as they train, which of their rows are noise."""

import abc
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rcf_jax.methods.method import Method
from rcf_jax.objectives.losses import Params


class Sifted(NamedTuple):
    """What a model holds about the noise in its training rows.

    Attributes:
        inputs: The rows as it was told them: `method.inputs(data)`.
        rows: For each stored entry of `inputs`, in order, the probability that it is noise.
        users: Each user's level: the expected share of noise among their rows.
    """

    inputs: sparse.csr_array
    rows: np.ndarray
    users: np.ndarray


class SiftingMethod(Method):
    """A method that `audit` can ask directly, with no cross-fitting of its own."""

    @abc.abstractmethod
    def sifted(self, params: Params) -> Sifted: ...
