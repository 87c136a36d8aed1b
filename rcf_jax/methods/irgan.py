"""IRGAN (Wang et al., SIGIR 2017): a recommender trained to fool a critic."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels import products
from rcf_jax.kernels.batching import UserBatches
from rcf_jax.kernels.rows import Rows
from rcf_jax.methods.autoencoding import users_per_batch
from rcf_jax.methods.bpr import BPR
from rcf_jax.methods.method import register
from rcf_jax.objectives.losses import Losses, Params, cross_entropy
from rcf_jax.objectives.reconstruction import shares
from rcf_jax.settings import setting
from rcf_jax.training.descent import descent
from rcf_jax.training.phases import Phase, copy_of, sweeps
from rcf_jax.training.updates import CosineAdam, Update


@register("irgan")
class IRGAN(BPR):
    """A generator, pre-trained by BPR for `epochs`, picks items by softmax(p·q).

    A critic of the same form tells its picks from real ones, and rewards it. The expectations over
    picks are taken exactly, not by sampling. The generator makes the recommendations.

    Attributes:
        game_epochs: The planned epochs of the game.
        generator_rate, critic_rate: The two players' first Adam rates.
        temperature: Of the picks that the critic trains against.
    """

    game_epochs: int = setting(lambda irgan, _: max(irgan.epochs // 5, 1), at_least=1)
    generator_rate: float = setting(5e-4, above=0, search=(1e-5, 3e-3))
    critic_rate: float = setting(0.003, above=0, search=(3e-4, 0.03))
    temperature: float = setting(1.0, above=0, search=(0.2, 2))

    def phases(self, data: Interactions) -> list[Phase]:
        self.refuse_denoising()
        generator = Update(_Generator(), CosineAdam(self.generator_rate), trains=("users", "items"))
        critic = Update(_Critic(self.temperature), CosineAdam(self.critic_rate), trains=("critic",))

        def batches(data: Interactions) -> UserBatches:
            return UserBatches.of(data.weighted, users_per_batch(self, data), data.room)

        return [
            *super().phases(data),
            sweeps("copy", _with_critic, epochs=1, keep="last", present=self.present),
            descent(
                "game",
                critic,
                generator,
                batches=batches,
                epochs=self.game_epochs,
                refines=True,
                present=self.present,
            ),
        ]


def _with_critic(params: Params, *_: Any) -> Params:
    """The critic starts as a copy of the generator, with item biases."""
    critic = copy_of({side: params[side] for side in ("users", "items")})
    return params | {"critic": critic | {"bias": jnp.zeros(len(params["items"]))}}


def _logits(player: Params, rows: Rows) -> jax.Array:
    return player["users"][rows.user] @ player["items"].T + player.get("bias", 0)


class _Critic(struct.PyTreeNode):
    """Cross-entropy between a user's items and as many of the generator's picks."""

    temperature: float

    def __call__(self, params: Params, rows: Rows, key: jax.Array, progress: jax.Array) -> Losses:
        logits, real = _logits(params["critic"], rows), products.dense(rows)
        picks = real.sum(axis=1, keepdims=True) * jax.nn.softmax(
            _logits(params, rows) / self.temperature
        )
        loss = real * cross_entropy(logits, 1) + picks * cross_entropy(logits, 0)
        return Losses.of_total(shares(rows) @ loss.sum(axis=1))


class _Generator(struct.PyTreeNode):
    """Minus the expected reward, 2σ(critic) − 1, of a pick."""

    def __call__(self, params: Params, rows: Rows, key: jax.Array, progress: jax.Array) -> Losses:
        reward = 2 * jax.nn.sigmoid(_logits(params["critic"], rows)) - 1
        return Losses.of_total(
            -shares(rows) @ (jax.nn.softmax(_logits(params, rows)) * reward).sum(axis=1)
        )
