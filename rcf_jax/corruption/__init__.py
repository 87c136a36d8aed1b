"""Natural noise and fake profiles: data and a seed in, data and the truth out.

Importing this package registers every threat.
"""

from rcf_jax.corruption import attacks, noise, probe, surrogate  # noqa: F401
from rcf_jax.corruption.profiles import Attack, choose_targets
from rcf_jax.corruption.threat import THREATS, Corrupted, Threat, threat_of

__all__ = ["THREATS", "Attack", "Corrupted", "Threat", "choose_targets", "threat_of"]
