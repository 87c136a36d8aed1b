"""The words of texts."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PADDING, OTHER_WORD, FIRST_WORD = range(3)

# Scripts that are written without spaces. Each of their characters is taken for a word.
_UNSPACED = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\pM*)"


def tokens(texts: pa.Array | pa.ChunkedArray) -> pa.ListArray:
    """The lower-case words of each text, in any alphabet. A null has none.

    A word is a run of letters and digits. An apostrophe inside one stays, so "Don’t" is "don't".
    """
    texts = pa.chunked_array([texts] if isinstance(texts, pa.Array) else texts.chunks, texts.type)
    texts = pc.utf8_lower(texts.cast(pa.large_string()).combine_chunks().fill_null(""))
    texts = pc.replace_substring(texts, "’", "'")
    texts = pc.replace_substring_regex(texts, _UNSPACED, r" \1 ")
    texts = pc.replace_substring_regex(texts, r"[^\pL\pM\pN' ]+", " ")
    pieces = pc.ascii_split_whitespace(texts)
    words = pc.ascii_trim(pieces.values, "'")
    is_word = pc.binary_length(words).to_numpy() > 0
    before = np.concatenate([[0], is_word.cumsum()]).astype(np.int32)
    return pa.ListArray.from_arrays(before[pieces.offsets.to_numpy()], words.filter(is_word))


def commonest(words: pa.ListArray, count: int, at_least: int = 1) -> list[str]:
    return most_frequent(words.flatten(), count, at_least)


def most_frequent(values: pa.Array | pa.ChunkedArray, count: int, at_least: int) -> list[str]:
    """Up to `count` values that occur `at_least` times, by frequency and then by spelling."""
    found = pa.Table.from_struct_array(pc.value_counts(values))
    found = found.filter(pc.field("counts") >= at_least)
    found = found.sort_by([("counts", "descending"), ("values", "ascending")])
    return found["values"][:count].to_pylist()


def numbered(words: pa.ListArray, vocabulary: Sequence[str], length: int) -> np.ndarray:
    """[texts, length] The first words of each, as `FIRST_WORD` + their place in `vocabulary`."""
    starts, numbers = words.offsets.to_numpy(), np.full((len(words), length), PADDING, np.int32)
    text, place = np.nonzero(np.arange(length) < np.diff(starts)[:, None])
    first = words.values.take(starts[text] + place)
    found = pc.index_in(first, pa.array(vocabulary, first.type))
    numbers[text, place] = found.fill_null(OTHER_WORD - FIRST_WORD).to_numpy() + FIRST_WORD
    return numbers
