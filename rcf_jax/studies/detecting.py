"""How well the detectors and the audit find what is known to be there."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rcf_jax.corruption import threat_of
from rcf_jax.data.interactions import Interactions
from rcf_jax.detectors import DETECTORS, averages, detector_of
from rcf_jax.detectors.combined import Combined
from rcf_jax.detectors.features import profile_features
from rcf_jax.fitting import fit
from rcf_jax.methods.method import Method, method_of
from rcf_jax.metrics import detection
from rcf_jax.serving.model import Model
from rcf_jax.studies import memorising
from rcf_jax.studies.auditing import Audit, audit

_FIRST_SEED = 1000  # lower seeds were used to design the default detector
_HARD = "average_over_popular", "sampling"
_ATTACKS: dict[str, tuple[str, dict[str, Any]]] = {
    "random": ("random", {}),
    "average": ("average", {}),
    "bandwagon": ("bandwagon", {}),
    "bandwagon of 20": ("bandwagon", {"length": 20}),
    "segment": ("segment", {}),
    **{name: (name, {}) for name in _HARD},
}
_NOISES: dict[str, tuple[str, dict[str, Any]]] = {
    "ratings redrawn": ("redrawn", {}),
    "uniform clicks": ("false_positives", {"draw": "uniform"}),
    "popular clicks": ("false_positives", {"draw": "popularity"}),
}
_DENOISED = "gmf", "cdae"
_KNOWN, _QUEUE = 10, 100


def on_attacks(data: Interactions, seeds: int) -> pd.DataFrame:
    """Each detector's mean AUC under 3 % attacks, having learnt from none of the hard ones.

    The last three columns are those of the default detector as shipped, which learns from one.
    """
    easy = {"attacks": [name for name in Combined.attacks if name not in _HARD]}
    detectors = {
        name: detector_of(name, easy if "attacks" in kind().settings else {})
        for name, kind in DETECTORS.items()
    }
    records = []
    for title, threat in _ATTACKS.items():
        for seed in _seeds(seeds):
            planted = threat_of(*threat).apply(data, seed)
            scores = Combined().scores(planted.data, seed)
            is_flagged = Combined().past_cut(planted.data, scores)
            record = {
                name: detection.auc(planted.is_fake, detector.scores(planted.data, seed))
                for name, detector in detectors.items()
            }
            record["as shipped"] = detection.auc(planted.is_fake, scores)
            record["fakes flagged"] = is_flagged[planted.is_fake].mean()
            record["real flagged"] = is_flagged[~planted.is_fake].mean()
            records.append({"attack": title} | record)
    return _means(records, "attack")


def on_clean_data(data: Interactions) -> pd.DataFrame:
    """The share of users that each detector flags when nothing is planted, and that of rows."""
    shares = {name: detector_of(name).flagged(data, _FIRST_SEED).mean() for name in DETECTORS}
    for title, rows in (("ratings", data), ("clicks", data.replace(rating=None))):
        shares[title] = audit(rows, seed=_FIRST_SEED).rows["flagged"].mean()
    return pd.DataFrame(shares, pd.Index([data.name], name="share flagged"))


def on_noise(data: Interactions, seeds: int) -> pd.DataFrame:
    """The audit's rows against the truth of the standard noise."""
    records = []
    for title, (name, settings) in _NOISES.items():
        threat = threat_of(name, settings)
        for seed in _seeds(seeds):
            noisy = threat.apply(data if threat.needs_ratings else data.replace(rating=None), seed)
            truth = noisy.data.to_frame()[["user", "item"]].assign(changed=noisy.changed)
            rows = audit(noisy.data, seed=seed).rows.merge(truth)
            records.append(
                {
                    "noise": title,
                    "AUC": detection.auc(rows["changed"], rows["suspicion"]),
                    "base rate": rows["changed"].mean(),
                    "flagged": rows["flagged"].mean(),
                    "precision": rows["changed"][rows["flagged"]].mean(),
                }
            )
    return _means(records, "noise")


def on_labels(data: Interactions, models: Sequence[str], seeds: int) -> pd.DataFrame:
    """Rankings of the training rows against their real labels, which no model is shown.

    They are the audit's, by default and with each of `models`, and the final losses of the
    denoisers. Rows are taken as clicks, since such labels are often made from the ratings.
    """
    is_false, methods = ~memorising.labels_of(data), {x: method_of(x, {}) for x in models}
    rows, records = data.replace(label=None, rating=None, given=None), []
    validation = data.given and data.given.validation
    validation = validation and validation.replace(label=None, rating=None)

    def fitted(method: Method, seed: int) -> Model:
        return fit(method, rows, validation=validation or None, seed=seed)

    def suspicions(seed: int) -> Iterator[tuple[str, np.ndarray]]:
        yield "audit", _in_order(audit(rows, seed=seed), rows)
        for name, method in methods.items():
            yield (
                f"audit with {name}",
                _in_order(audit(rows, fitted(method, seed), seed=seed), rows),
            )
        for name, denoise in itertools.product(_DENOISED, memorising.DENOISERS):
            scorer = fitted(method_of(name, {"denoise": denoise}), seed).scorer
            yield f"{name}, {memorising.DENOISERS[denoise]}", memorising.row_losses(scorer, rows)

    for seed in _seeds(seeds):
        for title, scores in suspicions(seed):
            precision = detection.precision_at(is_false, scores, int(is_false.sum()))
            figures = {"AUC": detection.auc(is_false, scores), "precision": precision}
            records.append({"ranking": title} | figures | {"base rate": is_false.mean()})
    return _means(records, "ranking")


def _in_order(found: Audit, rows: Interactions) -> np.ndarray:
    """The suspicion of each of `rows`."""
    return rows.to_frame()[["user", "item"]].merge(found.rows, "left")["suspicion"].to_numpy()


def on_spammers(data: Interactions, is_spammer: np.ndarray, seeds: int) -> pd.DataFrame:
    """Rankings of labelled users: of all, and of the half whose labels the design never saw."""
    is_fresh = np.random.default_rng(0).permutation(data.shape[0]) >= data.shape[0] // 2
    records = []
    for title, scores, is_known in _rankings(data, is_spammer, seeds):
        record: dict[str, Any] = {"ranking": title}
        for group, users in (("all", ~is_known), ("fresh half", is_fresh & ~is_known)):
            judged = is_spammer[users], scores[users]
            record[f"AUC, {group}"] = detection.auc(*judged)
            record[f"P@{_QUEUE}, {group}"] = detection.precision_at(*judged, _QUEUE)
        records.append(record)
    return _means(records, "ranking")


def _rankings(
    data: Interactions, is_spammer: np.ndarray, seeds: int
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """A title, the scores, and the users whose labels were given away."""
    nobody = np.zeros_like(is_spammer)
    yield "base rate", np.zeros(len(nobody)), nobody
    yield "activity", averages.lengths(data), nobody
    for seed in _seeds(seeds):
        for name in DETECTORS:
            yield name, detector_of(name).scores(data, seed), nobody
        known = nobody.copy()
        known[np.random.default_rng(seed).choice(np.flatnonzero(is_spammer), _KNOWN, False)] = True
        ids = data.user_ids[np.flatnonzero(known)].to_pylist()
        yield f"fap, {_KNOWN} known", detector_of("fap", {"known_bad": ids}).scores(data), known
        users = audit(data, known_bad=ids, seed=seed).users.set_index("user")
        suspicion = users["suspicion"][data.user_ids.tolist()].to_numpy()
        yield f"audit, {_KNOWN} known", suspicion, known
        yield "trees on labels, 5-fold", _cross_validated(data, is_spammer, seed), nobody


def _cross_validated(data: Interactions, labels: np.ndarray, seed: int) -> np.ndarray:
    from sklearn import ensemble, model_selection

    trees = ensemble.HistGradientBoostingClassifier(random_state=seed)
    folds = model_selection.StratifiedKFold(5, shuffle=True, random_state=seed)
    return model_selection.cross_val_predict(
        trees, profile_features(data), labels, cv=folds, method="decision_function"
    )


def _seeds(count: int) -> range:
    return range(_FIRST_SEED, _FIRST_SEED + count)


def _means(records: list[dict[str, Any]], by: str) -> pd.DataFrame:
    return pd.DataFrame(records).groupby(by, sort=False).mean()
