"""CDAE (Wu et al., WSDM 2016) and ACAE (Yuan, Yao and Benatallah, IJCNN 2019)."""

import jax
import jax.numpy as jnp

from rcf_jax.data.interactions import Interactions
from rcf_jax.methods.autoencoding import AutoencodingMethod, LikelihoodName, decay_for, epochs_for
from rcf_jax.methods.method import register
from rcf_jax.networks.autoencoder import Collaborative
from rcf_jax.objectives.adversarial import Exposed
from rcf_jax.objectives.losses import Objective, Params
from rcf_jax.objectives.reconstruction import Reconstruction
from rcf_jax.settings import setting
from rcf_jax.training.phases import Phase
from rcf_jax.training.updates import Update


@register("cdae")
class CDAE(AutoencodingMethod):
    """A denoising autoencoder with a vector for each user, which is zero for a stranger.

    Attributes:
        negatives: A row's zeros weigh as much as this many sampled for each of its ones. With
            None, each zero has weight 1.
        user_rate: The first Adagrad rate of the users' vectors.
    """

    likelihood: LikelihoodName = "logistic"
    confidence: float = setting(1.0, above=0)
    weight_decay: float = decay_for(15)
    negatives: float | None = setting(5.0, above=0)
    user_rate: float = setting(0.002, at_least=0)

    def network(self, items: int) -> Collaborative:
        return Collaborative(items, self.hidden, self.latent)

    def init(self, data: Interactions, key: jax.Array) -> Params:
        return super().init(data, key) | {"users": jnp.zeros((data.shape[0], self.latent))}

    def objective(self, data: Interactions) -> Reconstruction:
        return super().objective(data).replace(negatives=self.negatives)

    def update(self, objective: Objective, trains: tuple[str, ...] | None = None) -> Update:
        update = super().update(objective, trains)
        return update.replace(row_rate=self.user_rate, row_tables=(("users", "user"),))


@register("acae")
class ACAE(CDAE):
    """CDAE with no input noise, and then the same against perturbed weights.

    The encoder's and the decoder's matrix are perturbed in separate passes, each as a whole.

    Attributes:
        pretrain_epochs: Plain epochs, before the `epochs` adversarial ones.
    """

    dropout: float = setting(0.0, at_least=0, below=1)
    relative_adversarial: float = setting(0.05, at_least=0, search=(0.005, 0.2))
    epochs: int = epochs_for(1200)
    pretrain_epochs: int = setting(lambda acae, _: acae.epochs, at_least=1)

    def exposed(self) -> tuple[Exposed, ...]:
        return Exposed(("encoder/input/kernel",), per_row=False), *super().exposed()

    def phases(self, data: Interactions) -> list[Phase]:
        plain = self.objective(data)
        return [
            self.phase("cae", self.update(plain), epochs=self.pretrain_epochs),
            self.phase("adversarial", self.update(self.robust(plain)), refines=True, patience=None),
        ]
