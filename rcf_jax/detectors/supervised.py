"""A classifier that learns to tell the data's own users from attacks simulated on that data."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rcf_jax.corruption import THREATS, Attack, Threat, threat_of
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
_TRUSTED_SHARE = 0.85
_MIN_LENGTH_SPREAD, _NARROW_LENGTH_SPREAD = 0.7, 0.3
_MAX_LEVEL = 50
_SKEWED = ("length", "obscurity", "nearest", "agreement", "rdma")


@register("supervised")
class Supervised(Detector):
    """One logistic regression on `profile_features` for each attack.

    The score is the log-odds of being simulated if half of all users were, which is no probability
    for the data at hand. Planted users among the real ones teach that their kind is real: trees
    learn that lesson, a linear model mostly cannot, and each round leaves out those whom the last
    one doubted most.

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
        from sklearn import preprocessing

        scaler, rng = preprocessing.StandardScaler(), np.random.default_rng(seed)
        real, log_odds = scaler.fit_transform(_unskewed(features)), np.zeros(len(features))
        simulated = [
            scaler.transform(_unskewed(profile_features(data, _simulated(attack, data, rng))))
            for attack in self._attacks_on(data)
        ]
        for _ in range(_ROUNDS):
            trusted = real[log_odds <= np.quantile(log_odds, _TRUSTED_SHARE)]
            by_attack = [_classifier(trusted, fakes).decision_function(real) for fakes in simulated]
            log_odds = special.logsumexp(by_attack, axis=0) - np.log(len(by_attack))
        return log_odds

    def _attacks_on(self, data: Interactions) -> list[Threat]:
        """With lengths at least as varied as the real ones."""
        settings: dict[str, Any] = {
            "level": min(self.profiles / data.shape[0], _MAX_LEVEL),
            "length_spread": max(np.log(averages.lengths(data)).std(), _MIN_LENGTH_SPREAD),
        } | ({} if averages.has_opinions(data) else {"intent": "push"})
        # One very long profile would widen this attack's pool of popular items for all the others.
        narrower = {"average_over_popular": {"length_spread": _NARROW_LENGTH_SPREAD}}
        attacks = [threat_of(name, settings | narrower.get(name, {})) for name in self.attacks]
        if "bandwagon" in self.attacks:
            # A large attack makes its own targets popular, and then looks like a small bandwagon.
            attacks += [threat_of("bandwagon", settings | {"selected_count": n}) for n in (1, 3)]
        return attacks


def _simulated(attack: Threat, data: Interactions, rng: np.random.Generator) -> Interactions:
    """The fake profiles alone. Their target is left out, or the model would learn that one item."""
    kept = {"user", "item", "rating"} if averages.has_opinions(data) else {"user", "item"}
    bare = data.replace(**dict.fromkeys(data.columns.keys() - kept), min_rating=None)
    planted = attack.apply(bare, int(rng.integers(2**32)))
    rows = planted.data.take(planted.changed & ~np.isin(planted.data.item, planted.targets))
    ids = Vocabulary.counting(int(planted.is_fake.sum()))
    return rows.replace(user=rows.user - data.shape[0], user_ids=ids)


def _classifier(real: np.ndarray, fakes: np.ndarray) -> Any:
    from sklearn import linear_model

    is_fake = np.arange(len(real) + len(fakes)) >= len(real)
    # Light rows make the penalty strong. Its own parameter is being renamed between releases.
    weights = 0.1 * len(is_fake) / (2 * np.bincount(is_fake)[is_fake.astype(int)])
    model = linear_model.LogisticRegression(max_iter=500)
    return model.fit(np.concatenate([real, fakes]), is_fake, sample_weight=weights)


def _unskewed(features: pd.DataFrame) -> np.ndarray:
    logarithms = {name: np.log(features[name] + 1e-3) for name in _SKEWED if name in features}
    return features.assign(**logarithms).to_numpy(np.float64)
