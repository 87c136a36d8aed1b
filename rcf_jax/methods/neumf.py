"""GMF, MLP and NeuMF (He et al., WWW 2017): cross-entropy on positives and sampled negatives."""

import functools

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.methods.embedding import EmbeddingMethod, penalty_for
from rcf_jax.methods.method import register
from rcf_jax.networks.matching import Fused, Tower, WeightedDot
from rcf_jax.settings import setting
from rcf_jax.training.phases import Phase


@register("gmf")
class GMF(EmbeddingMethod):
    """The logit is h·(p ⊙ q) + b."""

    def network(self) -> WeightedDot:
        return WeightedDot()


class _Towered(EmbeddingMethod):
    """A method with a tower.

    Attributes:
        hidden: The widths of the tower's ReLU layers.
    """

    penalty: float = setting(functools.partial(penalty_for, 0.14), at_least=0, search=(0.001, 0.2))
    hidden: tuple[int, ...] = setting((64, 32), at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden:
            raise InputError(f"{self.name} needs a hidden layer. Give one, as in hidden=64,32.")


@register("mlp")
class MLP(_Towered):
    """The logit is a tower of ReLU layers on [p; q]."""

    network_decay: float = setting(1.0, at_least=0)

    def network(self) -> Tower:
        return Tower(self.hidden)


@register("neumf")
class NeuMF(_Towered):
    """The mean of a GMF and an MLP, which have separate vectors.

    Attributes:
        mlp_dim: The length of the MLP's vectors; `dim` is that of the GMF's.
        pretrain_epochs: Epochs in which each branch has a loss of its own, before the `epochs` in
            which they share one.
    """

    mlp_dim: int = setting(32, at_least=1)
    epochs: int = setting(30, at_least=1)
    pretrain_epochs: int = setting(0, at_least=0)

    @property
    def width(self) -> int:
        return self.dim + self.mlp_dim

    def network(self) -> Fused:
        return Fused(self.dim, self.hidden)

    def phases(self, data: Interactions) -> list[Phase]:
        if not self.pretrain_epochs:
            return super().phases(data)
        apart = self.loss(self.network().clone(apart=True), self.penalty / 2)
        return [
            self.phase("branches", apart, self.pretrain_epochs),
            self.phase(
                "joint", self.robust(self.objective()), self.epochs, refines=True, patience=None
            ),
        ]
