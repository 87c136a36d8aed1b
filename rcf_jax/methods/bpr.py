"""BPR (Rendle et al., UAI 2009) and APR (He, He, Du and Chua, SIGIR 2018)."""

import functools

from rcf_jax.data.interactions import Interactions
from rcf_jax.methods.embedding import EmbeddingMethod, penalty_for
from rcf_jax.methods.method import register
from rcf_jax.networks.matching import Dot
from rcf_jax.objectives.sampled import Pairwise
from rcf_jax.settings import setting
from rcf_jax.training.phases import Phase


@register("bpr")
class BPR(EmbeddingMethod):
    """Minimises softplus(p_u·q_j − p_u·q_i) over observed items i and sampled items j."""

    loss = Pairwise

    dim: int = setting(128, at_least=1, search=[32, 64, 128, 256])
    negatives: int = setting(1, at_least=1)
    penalty: float = setting(functools.partial(penalty_for, 0.12), at_least=0, search=(0.001, 0.2))
    learning_rate: float = setting(0.3, above=0, search=(0.03, 0.6))
    epochs: int = setting(90, at_least=1)

    @property
    def idle_settings(self) -> dict[str, str]:
        names = ("network_rate", "network_decay") if type(self.network()) is Dot else ()
        return super().idle_settings | dict.fromkeys(names, "with no network to train")

    def network(self) -> Dot:
        return Dot()


@register("apr")
class APR(BPR):
    """BPR, and then BPR against the worst perturbation of each row of the batch.

    Attributes:
        pretrain_epochs: Epochs of plain BPR, before the `epochs` adversarial ones.
    """

    relative_adversarial: float = setting(0.08, at_least=0, search=(0.02, 0.3))
    penalty: float = setting(functools.partial(penalty_for, 0.08), at_least=0, search=(0.001, 0.2))
    epochs: int = setting(60, at_least=1)
    pretrain_epochs: int = setting(lambda apr, _: max(apr.epochs // 2, 1), at_least=1)

    def phases(self, data: Interactions) -> list[Phase]:
        return [
            self.phase("bpr", self.objective(), self.pretrain_epochs),
            self.phase(
                "adversarial",
                self.robust(self.objective()),
                self.epochs,
                refines=True,
                patience=None,
            ),
        ]
