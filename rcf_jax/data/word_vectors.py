"""Word vectors in the text format of word2vec, GloVe and fastText."""

import io
import pathlib
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from rcf_jax.data.text import named_errors
from rcf_jax.errors import InputError, some_of

_HEADER = re.compile(r"\d+\s+\d+")  # the numbers of words and of dimensions
_FORMAT = "Give UTF-8 text, not binary, with a word and its numbers on each line between spaces."


def read_word_vectors(path: pathlib.Path, words: Sequence[str]) -> np.ndarray:
    """[words, dimensions] The vectors of lower-case `words`, and NaN for those that the file lacks.

    Of several spellings such as "Good" and "good", the first counts, which is the commonest. Only
    the wanted lines are parsed and kept, so the file may be larger than memory.
    """
    wanted, found = set(words), dict[str, np.ndarray]()
    width = 0
    for number, line in enumerate(_lines(path), 1):
        if not line or (not width and _HEADER.fullmatch(line)):
            continue
        word, _, rest = line.partition(" ")  # a word may be a space of another kind
        is_wanted = (word := word.lower()) in wanted and word not in found
        if is_wanted or not width:
            vector = _vector(rest, width, f"{path}, line {number}")
            width = width or len(vector)
            if is_wanted and len(vector):
                found[word] = vector
    if not found:
        raise InputError(
            f"{path} has none of the reviews' words, such as {some_of(words[:3])}. "
            "Use vectors of the reviews' language, or leave word_vectors out."
        )
    missing = np.full(width, np.nan, np.float32)
    return np.stack([found.get(word, missing) for word in words])


def _lines(path: pathlib.Path) -> Iterator[str]:
    """Published files have words that were cut off inside a character. They match none of ours."""
    with (
        named_errors(path),
        io.TextIOWrapper(pa.input_stream(path), "utf-8-sig", "replace") as text,
    ):
        yield from (line.replace("\t", " ").strip(" \n") for line in text)


def _vector(text: str, width: int, place: str) -> np.ndarray:
    """The numbers after a word. There are none after the first word of a phrase, as GloVe has."""
    cells = text.split()
    try:
        vector = np.array(cells, np.float32)
    except ValueError:
        if 0 < width < len(cells):
            return np.zeros(0)
        raise InputError(f"{place} is not a word vector. {_FORMAT}") from None
    if not cells or not np.isfinite(vector).all():
        raise InputError(f"{place} is not a word vector. {_FORMAT}")
    if width not in (0, len(vector)):
        raise InputError(
            f"{place} has {len(vector)} numbers, not {width} as before. Correct or remove it."
        )
    return vector
