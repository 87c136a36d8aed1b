"""Aspects and what is said of them, from English reviews.

A substitute for the extractor of Zhang et al. (SIGIR 2014) that needs no parser: each opinion word
is paired with the nearest likely noun of its clause. Python sees each distinct word once, and
everything else is done on whole arrays.
"""

from collections.abc import Set
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.data import lexicon
from rcf_jax.data.words import tokens

_PUNCTUATION = r"[.,;:!?()\n]+| -+ |—"
_NEAREST_FIRST = (1, -1, -2, 2, -3, 3, -4, 4)  # "great sound", then "sound is great"
_NEGATOR_REACH = 3
_NOUN_SHARE = 0.2  # of a word's occurrences, those that must follow a determiner
_MIN_COUNT, _REVIEWS_PER_COUNT = 5, 200
_OPINIONS = lexicon.PRAISING | lexicon.FAULTING | lexicon.AMBIGUOUS
_NOT_NOUNS = _OPINIONS | lexicon.NEGATORS | lexicon.DETERMINERS | lexicon.STOP_WORDS


class _Text(NamedTuple):
    """All reviews end to end. For each place: its word's number, its review and its clause."""

    words: list[str]
    word: np.ndarray
    review: np.ndarray
    clause: np.ndarray

    @classmethod
    def of(cls, reviews: pa.Array | pa.ChunkedArray) -> Self:
        # Punctuation ends a clause just as a contrast does.
        lists = tokens(pc.replace_substring_regex(reviews, _PUNCTUATION, " but "))
        coded, review = lists.values.dictionary_encode(), pc.list_parent_indices(lists).to_numpy()
        text = cls(coded.dictionary.to_pylist(), coded.indices.to_numpy(), review, review)
        return text._replace(clause=text.among(lexicon.CONTRASTS)[text.word].cumsum() + review)

    def among(self, words: Set[str]) -> np.ndarray:
        """For each word's number, and last for the −1 of `beside`, whether it is in `words`."""
        return np.array([*(word in words for word in self.words), False])

    def beside(self, places: np.ndarray, offset: int) -> np.ndarray:
        """The word that is `offset` from each place, or −1 where that is outside the clause."""
        near = np.clip(places + offset, 0, len(self.word) - 1)
        is_within = (near == places + offset) & (self.clause[near] == self.clause[places])
        return np.where(is_within, self.word[near], -1)


def extract(reviews: pa.Array | pa.ChunkedArray, ratings: np.ndarray) -> pa.Table:
    """The `row` in `reviews`, `aspect`, `opinion` and `polarity` of each opinion that is found.

    `ratings` has one for each review. They give the sign of the ambiguous opinions.
    """
    text = _Text.of(reviews)
    least = int(np.clip(len(ratings) // _REVIEWS_PER_COUNT, 1, _MIN_COUNT))
    nouns, places = _nouns(text, least), np.flatnonzero(text.among(_OPINIONS)[text.word])
    aspect = np.full(len(places), -1)
    for offset in _NEAREST_FIRST:
        aspect = np.where(aspect < 0, nouns[text.beside(places, offset)], aspect)
    places, aspect = places[aspect >= 0], aspect[aspect >= 0]

    opinion, row = text.word[places], text.review[places]
    _, pair, counts = np.unique(aspect << 32 | opinion, return_inverse=True, return_counts=True)
    negators = text.among(lexicon.NEGATORS)
    before = [text.beside(places, -distance - 1) for distance in range(_NEGATOR_REACH)]
    is_negated, is_excessive = negators[before].any(axis=0), text.among({"too"})[before[0]]
    surplus = np.bincount(pair, (ratings[row] - ratings.mean()) * ~(is_negated | is_excessive))
    signs = text.among(lexicon.PRAISING).astype(int) - text.among(lexicon.FAULTING)
    sign = np.where(signs[opinion], signs[opinion], np.sign(surplus)[pair])
    sign = np.where(is_excessive & (signs[opinion] < 1), -1, sign)  # "too loud"
    polarity = np.where(is_negated, -sign, sign).astype(np.int8)

    words = pa.array(text.words, pa.large_string())
    found = {"aspect": words.take(aspect), "opinion": words.take(opinion), "polarity": polarity}
    return pa.table({"row": row} | found).filter(counts[pair] >= least)


def _nouns(text: _Text, least: int) -> np.ndarray:
    """For each word's number, and last for −1, that of its singular if it is a noun, or else −1.

    A noun often follows a determiner, at once or after an opinion.
    """
    numbers = {word: number for number, word in enumerate(text.words)}
    singular = np.array([numbers[_singular(word, numbers.keys())] for word in text.words], int)
    starts = np.flatnonzero(text.among(lexicon.DETERMINERS)[text.word])
    first, second = text.beside(starts, 1), text.beside(starts, 2)
    heads = np.where(text.among(_OPINIONS)[first], second, first)
    led, total = (
        np.bincount(singular[each], minlength=len(singular))
        for each in (heads[heads >= 0], text.word)
    )
    is_open = np.array(list(map(_may_be_noun, text.words)), bool)
    is_noun = is_open & (led >= np.maximum(least, _NOUN_SHARE * total))
    return np.append(np.where(is_noun[singular], singular, -1), -1)


def _may_be_noun(word: str) -> bool:
    is_adverb = word.endswith("ly") and word not in lexicon.NOUNS_IN_LY
    return len(word) > 1 and word.isalpha() and not is_adverb and word not in _NOT_NOUNS


def _singular(word: str, known: Set[str]) -> str:
    """`word` without its plural ending, if what is left is a word of these reviews too."""
    if len(word) <= 3 or word.endswith("ss") or word in _NOT_NOUNS:
        return word
    for ending, stem_ending in (("ies", "y"), ("s", ""), ("es", "")):
        if word.endswith(ending) and (stem := word.removesuffix(ending) + stem_ending) in known:
            return stem
    return word
