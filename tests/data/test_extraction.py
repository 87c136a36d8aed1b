import numpy as np
import pyarrow as pa
import pytest

from rcf_jax.data import lexicon
from rcf_jax.data.extraction import extract

NOUNS = "The sound. The price. A battery. The case."  # so that these four follow a determiner


def found(*reviews, ratings=None):
    ratings = np.array([3, *(ratings or [3] * len(reviews))], np.float32)
    tuples = extract(pa.array([NOUNS, *reviews]), ratings).to_pylist()
    return [(x["row"] - 1, x["aspect"], x["opinion"], x["polarity"]) for x in tuples]


@pytest.mark.parametrize(
    ("review", "expected"),
    [
        ("GREAT sound!", [("sound", "great", 1)]),
        ("Sound is poor but price is fair", [("sound", "poor", -1), ("price", "fair", 1)]),
        ("The sound isn’t very good", [("sound", "good", -1)]),
        ("Not a bad price", [("price", "bad", 1)]),
        ("No, good sound", [("sound", "good", 1)]),
        ("Weak batteries", [("battery", "weak", -1)]),
        ("The case is too big", [("case", "big", -1)]),
        ("I saw the price. Terrible", []),
        ("The sound is as far as I know good", []),
        ("A really good one", []),
        ("Der Klang ist sehr gut", []),
        (None, []),
    ],
)
def test_an_opinion_goes_with_the_nearest_noun_of_its_clause(review, expected):
    assert [each[1:] for each in found(review)] == expected


def test_nothing_is_paired_across_reviews():
    assert found("I like the sound", "Awful", "price") == []


def test_ratings_give_an_ambiguous_opinion_its_sign_for_each_aspect():
    reviews = "Low price", "Low sound", "Not a low price"
    assert [each[3] for each in found(*reviews, ratings=[5, 1, 1])] == [1, -1, -1]
    assert [each[3] for each in found(*reviews, ratings=[1, 5, 5])] == [-1, 1, 1]


def test_among_many_reviews_a_rare_pair_is_dropped():
    reviews = ["The sound is good"] * 1000 + ["The sound is poor"] * 5 + ["The sound is bad"] * 4
    assert {each[2] for each in found(*reviews)} == {"good", "poor"}


def test_no_opinion_is_in_two_lists():
    lists = lexicon.PRAISING, lexicon.FAULTING, lexicon.AMBIGUOUS, lexicon.STOP_WORDS
    assert len(frozenset().union(*lists)) == sum(map(len, lists))
