"""Statistics that score users, items and rows. Importing this package registers every detector."""

from rcf_jax.detectors import combined, pca, propagation, statistics, supervised  # noqa: F401
from rcf_jax.detectors.detector import DETECTORS, Detector, detector_of

__all__ = ["DETECTORS", "Detector", "detector_of"]
