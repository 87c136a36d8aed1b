"""A classifier that learns to tell the data's own users from attacks simulated on that data."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rcf_jax.corruption import THREATS, Attack
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.vocabulary import Vocabulary
from rcf_jax.detectors import averages
from rcf_jax.detectors.detector import Detector, register
from rcf_jax.detectors.features import profile_features
from rcf_jax.errors import InputError, unknown_name
from rcf_jax.settings import setting

MIN_USERS = 20
FLAGGED_LOG_ODDS = 3.0
_ROUNDS = 3
_MIN_LENGTH_SPREAD = 0.7
_MAX_LEVEL = 50
_SKEWED = ("length", "obscurity", "nearest", "agreement", "rdma")


@register("supervised")
class Supervised(Detector):
    """One logistic regression on `profile_features` for each attack.

    The score is the log-odds of being simulated if half of all users were, which is no probability
    for the data at hand. Planted users among the real ones teach that their kind is real: trees
    learn that lesson, a linear model mostly cannot, and each round leaves out those whom the last
    one doubted.

    Attributes:
        attacks: The attacks to learn from.
        profiles: How many to simulate of each.
    """

    attacks: tuple[str, ...] = (
        "random",
        "average",
        "bandwagon",
        "segment",
        "love_hate",
        "average_over_popular",
    )
    profiles: int = setting(400, at_least=MIN_USERS)

    def __post_init__(self) -> None:
        super().__post_init__()
        known = [name for name, kind in THREATS.items() if issubclass(kind, Attack)]
        for name in set(self.attacks) - set(known):
            raise unknown_name("attack", name, known)
        if not self.attacks:
            raise InputError("There is no attack to learn from. Name one, as in attacks=average.")

    def measure(self, data: Interactions, seed: int) -> np.ndarray:
        if data.shape[0] < MIN_USERS:
            raise InputError(
                f"supervised learns from at least {MIN_USERS} users, and {data.name} has "
                f"{data.shape[0]}. Use more data, or another detector."
            )
        return self.log_odds(data, profile_features(data), seed)

    def cut(self, scores: np.ndarray) -> float:
        return FLAGGED_LOG_ODDS

    def log_odds(self, data: Interactions, features: pd.DataFrame, seed: int) -> np.ndarray:
        """`measure`, given the real users' features."""
        from sklearn import linear_model, preprocessing

        scaler = preprocessing.StandardScaler()
        real = scaler.fit_transform(_unskewed(features))
        seeds = np.random.default_rng(seed).integers(2**32, size=len(self.attacks))
        simulated = [
            scaler.transform(_unskewed(profile_features(data, self._profiles(name, data, own))))
            for name, own in zip(self.attacks, seeds, strict=True)
        ]

        def learnt(trusted: np.ndarray, fakes: np.ndarray) -> np.ndarray:
            is_fake = np.arange(len(trusted) + len(fakes)) >= len(trusted)
            model = linear_model.LogisticRegression(C=0.1, class_weight="balanced", max_iter=500)
            return model.fit(np.concatenate([trusted, fakes]), is_fake).decision_function(real)

        log_odds = np.zeros(len(real))
        for _ in range(_ROUNDS):
            trusted = real[log_odds <= max(np.median(log_odds), 0)]
            by_attack = [learnt(trusted, fakes) for fakes in simulated]
            log_odds = special.logsumexp(by_attack, axis=0) - np.log(len(by_attack))
        return log_odds

    def _profiles(self, attack: str, data: Interactions, seed: int) -> Interactions:
        """Simulated profiles, with lengths at least as varied as the real ones."""
        is_rated = averages.has_opinions(data)
        unused = data.columns.keys() - {"user", "item"} - ({"rating"} if is_rated else set())
        settings: dict[str, Any] = {
            "level": min(self.profiles / data.shape[0], _MAX_LEVEL),
            "length_spread": max(np.log(averages.lengths(data)).std(), _MIN_LENGTH_SPREAD),
        } | ({} if is_rated else {"intent": "push"})
        bare = data.replace(**dict.fromkeys(unused), min_rating=None)
        planted = THREATS[attack](**settings).apply(bare, seed)
        # The target is left out, or the model would learn that one item.
        rows = planted.data.take(planted.changed & ~np.isin(planted.data.item, planted.targets))
        ids = Vocabulary.counting(int(planted.is_fake.sum()))
        return rows.replace(user=rows.user - data.shape[0], user_ids=ids)


def _unskewed(features: pd.DataFrame) -> np.ndarray:
    logarithms = {name: np.log(features[name] + 1e-3) for name in _SKEWED if name in features}
    return features.assign(**logarithms).to_numpy(np.float64)
