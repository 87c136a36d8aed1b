"""What all methods that descend a gradient share: the settings that make them robust."""

import abc
from typing import Literal

from rcf_jax.errors import InputError
from rcf_jax.methods.method import Method
from rcf_jax.objectives.adversarial import Adversarial, Exposed
from rcf_jax.objectives.denoising import Reweighted, Truncated, Weighting
from rcf_jax.objectives.losses import Objective
from rcf_jax.settings import setting
from rcf_jax.training.updates import Precision

_NEEDS = {"drop_rate": "truncated", "drop_ramp": "truncated", "reweight_beta": "reweighted"}


class GradientMethod(Method):
    """A method whose loss can be made adversarial, denoising, or both.

    Attributes:
        adversarial: The length ε of the perturbation.
        relative_adversarial: ε as a share of the parameters' own norm, if `adversarial` is unset.
        adversarial_weight: The weight of the perturbed loss beside the clean one.
        denoise: "truncated" is T-CE and "reweighted" is R-CE.
        drop_rate: T-CE's final share of the positives that are dropped.
        drop_ramp: The share of the planned steps over which it rises from zero.
        reweight_beta: R-CE's exponent.
        precision: That of a step's matrix products on an accelerator; by default the device's own.
    """

    adversarial: float | None = setting(None, at_least=0)
    relative_adversarial: float = setting(0.0, at_least=0)
    adversarial_weight: float = setting(1.0, at_least=0)
    denoise: Literal["none", "truncated", "reweighted"] = "none"
    drop_rate: float = setting(0.1, at_least=0, below=1, search=(0.01, 0.4))
    drop_ramp: float = setting(0.3, at_least=0, search=(0, 1))
    reweight_beta: float = setting(0.2, at_least=0, search=(0.02, 1))
    precision: Precision = "default"

    @abc.abstractmethod
    def exposed(self) -> tuple[Exposed, ...]:
        """The parameters that an adversary perturbs."""

    def robust(self, objective: Objective) -> Objective:
        relative = self.adversarial is None
        epsilon = self.relative_adversarial if self.adversarial is None else self.adversarial
        if not epsilon:
            return objective
        weight, is_reweighted = self.adversarial_weight, self.weighting() is not None
        return Adversarial(objective, epsilon, weight, self.exposed(), relative, is_reweighted)

    def weighting(self) -> Weighting | None:
        if self.denoise == "truncated":
            return Truncated(self.drop_rate, self.drop_ramp)
        return Reweighted(self.reweight_beta) if self.denoise == "reweighted" else None

    def refuse_denoising(self) -> None:
        if self.denoise != "none":
            raise InputError(
                f"{self.name} cannot take denoise, since its loss is not a sum over interactions. "
                "Use it with a method such as bpr or cdae."
            )

    @property
    def idle_settings(self) -> dict[str, str]:
        idle = {
            name: f"without denoise={kind}" for name, kind in _NEEDS.items() if kind != self.denoise
        }
        if self.adversarial is not None:
            idle["relative_adversarial"] = "once adversarial is given"
        elif not self.relative_adversarial:
            idle["adversarial_weight"] = "without adversarial"
        return idle
