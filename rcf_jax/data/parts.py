"""The training rows and the held-out parts that came with them: filters and one numbering."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from rcf_jax.data.interactions import GivenSplit, Interactions
from rcf_jax.data.titles import aligned
from rcf_jax.data.vocabulary import Vocabulary
from rcf_jax.errors import InputError, some_of

# "training", and any of "validation", "test" and "negatives". Each is numbered in its own way.
Parts = dict[str, Interactions]


def parts_of(data: Interactions) -> dict[str, Interactions]:
    """The inverse of `joined`."""
    held_out = vars(data.given or GivenSplit())
    parts = {"training": data.replace(given=None), **held_out}
    return {name: part for name, part in parts.items() if part is not None}


def joined(parts: Parts) -> Interactions:
    """The training rows with the other parts as their `given`, and notes on what they share."""
    if len(parts) == 1:
        return parts["training"]
    for name in ("validation", "test"):
        if name in parts:
            _require_shared_ids(parts["training"], parts[name], name)
    users, items = _known_ids(parts)
    numbered = {name: _renumbered(part, users, items) for name, part in parts.items()}
    notes = _overlaps(numbered)
    train = numbered.pop("training")
    if "negatives" in numbered:
        negatives = numbered["negatives"]
        is_known = (negatives.user < len(users)) & (negatives.item < len(items))
        numbered["negatives"] = negatives.take(is_known).replace(user_ids=users, item_ids=items)
    new_notes = [note for note in notes if note not in train.notes]
    return train.replace(given=GivenSplit(**numbered), notes=(*train.notes, *new_notes))


def without_low_ratings(parts: Parts, threshold: float) -> Parts:
    """Drops the rows rated below `threshold` from every part that has ratings."""
    if parts["training"].rating is None:
        raise InputError(
            f"drop_below needs ratings, and {parts['training'].name} has none. Leave it out, or "
            "name the ratings with columns=rating=COLUMN."
        )
    keep = {
        name: part.rating >= np.float32(threshold)
        for name, part in parts.items()
        if part.rating is not None
    }
    return _kept(parts, keep, f"rated below {threshold:g}", "Lower drop_below.")


def k_core(parts: Parts, min_user_rows: int, min_item_rows: int) -> Parts:
    """Drops users and items until all have enough training and validation rows.

    Test rows are not counted, but they go when their user or item does.
    """
    users, items = _known_ids(parts)
    parts = {name: _renumbered(part, users, items) for name, part in parts.items()}
    counted = parts["training"]
    if "validation" in parts:
        counted = counted.union(parts["validation"])
    user, item = counted.user, counted.item
    while True:
        user_stays = np.bincount(user, minlength=len(users)) >= min_user_rows
        item_stays = np.bincount(item, minlength=len(items)) >= min_item_rows
        stays = user_stays[user] & item_stays[item]
        if stays.all():
            break
        user, item = user[stays], item[stays]
    # Ids that only the test has are numbered past the end, and stay.
    user_stays, item_stays = np.r_[user_stays, True], np.r_[item_stays, True]
    keep = {
        name: user_stays.take(part.user, mode="clip") & item_stays.take(part.item, mode="clip")
        for name, part in parts.items()
    }
    reason = f"so that each user has {min_user_rows} or more and each item {min_item_rows} or more"
    return _kept(parts, keep, reason, "Lower min_user_rows or min_item_rows.")


def _kept(parts: Parts, keep: Mapping[str, np.ndarray], reason: str, remedy: str) -> Parts:
    """The rows to `keep` of each part, with only the ids that those rows use."""
    result, counts = dict(parts), []
    for name, mask in keep.items():
        rows = "rows" if len(parts) == 1 else f"{name} rows"
        if not mask.any():
            raise InputError(f"No {rows} are left after dropping rows {reason}. {remedy}")
        result[name] = _compacted(parts[name].take(mask))
        if name != "negatives":
            counts.append(f"{len(mask) - mask.sum():,} of {len(mask):,} {rows}")
    train, note = result["training"], f"Dropped {' and '.join(counts)} {reason}."
    return result | {"training": train.replace(notes=(*train.notes, note))}


def _compacted(rows: Interactions) -> Interactions:
    has_user = np.bincount(rows.user, minlength=rows.shape[0]) > 0
    has_item = np.bincount(rows.item, minlength=rows.shape[1]) > 0
    return rows.replace(
        user_ids=Vocabulary(rows.user_ids.ids.filter(has_user)),
        item_ids=Vocabulary(rows.item_ids.ids.filter(has_item)),
        user=(np.cumsum(has_user, dtype=np.int32) - 1)[rows.user],
        item=(np.cumsum(has_item, dtype=np.int32) - 1)[rows.item],
        titles=None if rows.titles is None else rows.titles.filter(has_item),
    )


def _known_ids(parts: Parts) -> tuple[Vocabulary, Vocabulary]:
    """The users and the catalogue, to which the test adds nothing."""
    train = parts["training"]
    if "validation" not in parts:
        return train.user_ids, train.item_ids
    validation = parts["validation"]
    users = sorted_union(train.user_ids, validation.user_ids)
    return users, sorted_union(train.item_ids, validation.item_ids)


def sorted_union(first: Vocabulary, second: Vocabulary) -> Vocabulary:
    """The ids of both, in the order that one file holding them all would give."""
    return Vocabulary.encode(pa.concat_arrays([first.ids, second.ids]))[0]


def _renumbered(part: Interactions, users: Vocabulary, items: Vocabulary) -> Interactions:
    moved = part.renumbered(users, items)
    if part.titles is None:
        return moved
    return moved.replace(titles=aligned(part.titles, part.item_ids.ids, moved.item_ids))


def _require_shared_ids(train: Interactions, part: Interactions, name: str) -> None:
    pairs = {"user": (train.user_ids, part.user_ids), "item": (train.item_ids, part.item_ids)}
    for kind, (known, own) in pairs.items():
        if len(known.including(own)) == len(known) + len(own):
            raise InputError(
                f"The {name} rows share no {kind} id with the training rows: they have "
                f"{some_of(own.ids, 3)}, against {some_of(known.ids, 3)}. Check that the files "
                "belong together and have their columns in the same order."
            )


def _overlaps(parts: Parts) -> list[str]:
    notes = []
    for part, other in (("validation", "training"), ("test", "training"), ("test", "validation")):
        if part in parts and other in parts:
            shared, rows = parts[other].has_pairs(parts[part]).sum(), len(parts[part])
            notes.append(f"{shared:,} of the {rows:,} {part} pairs are also {other} pairs.")
    if "test" in parts:
        test, (users, items) = parts["test"], parts["training"].shape
        if unknown := np.count_nonzero((test.user >= users) | (test.item >= items)):
            notes.append(
                f"{test.shape[0] - users:,} users and {test.shape[1] - items:,} items occur only "
                f"in the test, in {unknown:,} rows. They do not join the users or the catalogue."
            )
    return notes
