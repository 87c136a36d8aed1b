"""The words of texts."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
