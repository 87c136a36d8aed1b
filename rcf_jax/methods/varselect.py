"""VarSelect SVD (Mehta and Nejdl, SIGIR 2008), reconstructed from descriptions."""

from typing import Literal

import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.detectors import detector_of
from rcf_jax.methods.method import register
from rcf_jax.methods.mf import MF


@register("varselect_svd")
class VarSelectSVD(MF):
    """MF in which the flagged users' extreme ratings move no item. They still move the user.

    Attributes:
        detector: What flags the users.
        gated: "all" also stops an attacker who rates one step short of the extreme.
    """

    detector: str = "pca"
    gated: Literal["extreme", "all"] = "extreme"

    def __post_init__(self) -> None:
        super().__post_init__()
        detector_of(self.detector)

    def gates(self, data: Interactions) -> np.ndarray:
        rows = data.take(data.is_positive)
        is_extreme = np.isin(rows.require_ratings(self.name), rows.scale[:2])
        flagged = detector_of(self.detector).flagged(rows)[rows.user]
        return ~(flagged & (is_extreme | (self.gated == "all")))
