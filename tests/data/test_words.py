import gzip

import numpy as np
import pyarrow as pa
import pytest

import rcf_jax as rcf
from rcf_jax.data import words
from rcf_jax.data.word_vectors import read_word_vectors


def test_words_of_any_alphabet():
    texts = pa.array(["skipped", "Don’t 'BUY' it!!\t9V", None, "...", "Été, Привет 很好 हिन्दी"])
    assert words.tokens(texts[1:]).to_pylist() == [
        ["don't", "buy", "it", "9v"],
        [],
        [],
        ["été", "привет", "很", "好", "हिन्दी"],
    ]


def test_the_commonest_words_are_numbered_and_texts_cut_or_padded():
    found = words.tokens(pa.array(["c b a c rare", "", "b c a"]))
    assert words.commonest(found, 9, at_least=2) == ["c", "a", "b"]
    c, a, other, padding = words.FIRST_WORD, words.FIRST_WORD + 1, words.OTHER_WORD, words.PADDING
    assert words.numbered(found, words.commonest(found, 2), 4).tolist() == [
        [c, other, a, c],
        [padding] * 4,
        [other, c, a, padding],
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("glove.txt", "the 0 0\nthe end 7 7\ngood 1 2\nbad -1 2e-1\n"),
        ("fast.vec", "\ufeff4 2\r\nGood 1 2 \r\n\r\ngood 9 9 \r\nbad\t-1\t.2\r\n"),
        ("phrases.txt.gz", "bad -1 0.2\ngood bye 5 5\ngood 1 2"),
    ],
)
def test_word_vectors_in_the_usual_forms(name, text, tmp_path):
    path = tmp_path / name
    path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    found = read_word_vectors(path, ["good", "missing", "bad"])
    np.testing.assert_allclose(found, [[1, 2], [np.nan, np.nan], [-1, 0.2]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b"", "none of the reviews' words"),
        (b"gut 1 2", "none of the reviews' words"),
        (b"good,1,2", "line 1 is not a word vector"),
        (b"the 1 2\ngood 1 nan", "line 2 is not a word vector"),
        (b"the 1 2\ngood 1", "line 2 has 1 numbers, not 2"),
        (b"1 2\ngood " + np.float32([0.3, -1]).tobytes(), "binary"),
    ],
)
def test_other_files_are_refused(content, message, tmp_path):
    if content is not None:
        (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(rcf.InputError, match=message):
        read_word_vectors(tmp_path / "vectors", ["good"])
