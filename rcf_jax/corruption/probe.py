"""The probe attack: rate a few items, then repeat what a model predicts."""

import numpy as np
from scipy import sparse

from rcf_jax.corruption import drawing
from rcf_jax.corruption.knowledge import Knowledge
from rcf_jax.corruption.profiles import Attack, Entries
from rcf_jax.corruption.threat import register
from rcf_jax.kernels.rows import with_values
from rcf_jax.settings import setting

_DIM = 8
_SWEEPS = 6
_RIDGE = 3.0
_PROBE_POOL = 10  # popular items for each probe


@register("probe")
class Probe(Attack):
    """Each profile rates `probes` popular items, and asks a small factor model about the rest.

    On ratings, uniform fillers get the model's predictions. On clicks, the fillers are its
    recommendations. The model stands in for the system under attack.
    """

    probes: int = setting(8, at_least=1)

    def cover(self, known: Knowledge, room: np.ndarray, rng: np.random.Generator) -> Entries:
        asked, items = np.minimum(room, self.probes), known.data.shape[1]
        is_popular = np.bincount(known.others[: _PROBE_POOL * self.probes], minlength=items)
        profile, item = drawing.new_items(asked, is_popular, None, rng)
        probes = Entries(profile, item, known.typical_ratings(item, rng))
        held = sparse.csr_array((np.ones(len(item)), (profile, item)), (len(room), items))
        if known.has_ratings:
            return Entries.joined(probes, _predicted(known, probes, held, room - asked, rng))
        return Entries.joined(probes, _recommended(known, held, room - asked, rng))


def _predicted(
    known: Knowledge,
    probes: Entries,
    held: sparse.csr_array,
    counts: np.ndarray,
    rng: np.random.Generator,
) -> Entries:
    """Uniform fillers, rated by alternating least squares on what the item means leave."""
    seen, star = known.data.seen, known.scale.star
    residuals = with_values(seen, known.residuals / star)
    items = rng.normal(0, 0.3, (seen.shape[1], _DIM))
    for _ in range(_SWEEPS):
        items = _ridge(seen.T, residuals.T, _ridge(seen, residuals, items))
    answers = with_values(held, (probes.rating - known.item_means[probes.item]) / star)
    tastes = _ridge(held, answers, items)
    is_other = np.bincount(known.others, minlength=len(items))
    profile, item = drawing.new_items(counts, is_other, held, rng)
    liking = (tastes[profile] * items[item]).sum(axis=1)
    return Entries(profile, item, known.item_means[item] + star * liking)


def _recommended(
    known: Knowledge, held: sparse.csr_array, counts: np.ndarray, rng: np.random.Generator
) -> Entries:
    """Each profile's best items by a truncated SVD, found by subspace iteration."""
    clicks = known.data.seen
    basis = rng.normal(size=(clicks.shape[1], 2 * _DIM))
    for _ in range(_SWEEPS):
        basis = np.linalg.qr(clicks.T @ (clicks @ basis))[0]
    lists = []
    for profile, taste in enumerate(held @ basis):
        scores = basis @ taste
        scores[known.targets] = scores[held[[profile]].indices] = -np.inf
        lists.append(np.argsort(-scores, kind="stable")[: counts[profile]].copy())
    return Entries(drawing.owners(counts), np.concatenate(lists), np.ones(counts.sum()))


def _ridge(mask: sparse.sparray, values: sparse.sparray, table: np.ndarray) -> np.ndarray:
    """For each row, the vector whose products with `table` best give its values under `mask`."""
    squares = np.einsum("ia,ib->iab", table, table).reshape(len(table), -1)
    grams = (mask @ squares).reshape(-1, _DIM, _DIM) + _RIDGE * np.eye(_DIM)
    return np.linalg.solve(grams, (values @ table)[..., None])[..., 0]
