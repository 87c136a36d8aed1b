"""A denoising loss of one's own: the damped running loss of DCF (He et al., KDD 2024).

A positive is dropped for its record over the last epochs, not for one bad step. One that has seldom
been kept gets the benefit of the doubt. The paper's relabelling is left out.

python -m experiments.run --plugin=examples/own_loss.py --model=gmf_dcf --set=drop_rate=0.2
"""

from typing import Literal

import jax
import jax.numpy as jnp

import rcf_jax as rcf
from rcf_jax.methods.neumf import GMF
from rcf_jax.objectives.denoising import Truncated
from rcf_jax.objectives.losses import Losses

WINDOW = 3


class DCF(Truncated):
    remembers = WINDOW + 1  # for each row: its last damped losses, and how often it was kept
    doubt: float

    def __call__(
        self, losses: Losses, memory: jax.Array, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        damped = jnp.log1p(losses.loss + losses.loss**2 / 2)
        record, times_kept = jnp.column_stack([damped, memory[:, : WINDOW - 1]]), memory[:, -1]
        suspicion = record.mean(axis=1) - self.doubt / jnp.sqrt(1 + times_kept)
        kept = self.keep(losses, suspicion, progress)
        return kept, jnp.column_stack([record, times_kept + kept])


@rcf.register("gmf_dcf")
class GMFWithDCF(GMF):
    denoise: Literal["truncated"] = "truncated"  # so that drop_rate and drop_ramp apply
    doubt: float = rcf.setting(0.1, at_least=0, search=(0.01, 1))

    def weighting(self) -> DCF:
        return DCF(self.drop_rate, self.drop_ramp, self.doubt)
