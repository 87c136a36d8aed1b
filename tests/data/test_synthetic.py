import numpy as np
import pytest

import rcf_jax as rcf


@pytest.mark.parametrize("size", [(500, 400, 9000), (10, 4, 20), (60, 60, 1800), (50, 100_000, 50)])
def test_size_is_exact_and_pairs_are_distinct(size):
    data = rcf.generate(*size)
    assert (*data.shape, len(data)) == size
    assert (np.diff(data.pair_keys) > 0).all()
    assert len(np.unique(data.user)) == size[0]
    assert "synthetic" in data.name


def test_the_seed_decides():
    prints = [rcf.generate(50, 40, 300, seed).fingerprint() for seed in (1, 1, 2)]
    assert prints[0] == prints[1] != prints[2]


def test_items_have_a_long_tail_and_users_several_tastes():
    data = rcf.generate()
    counts = np.sort(np.bincount(data.item))[::-1]
    assert counts[:100].sum() > 0.25 * len(data)
    frame = data.to_frame().assign(taste=data.item // 50)
    shares = frame.groupby("user")["taste"].value_counts(normalize=True).groupby("user")
    assert shares.nth(0).mean() < 0.6
    assert shares.nth([0, 1, 2]).sum() / 2000 > 0.7
    assert set(data.rating) == {1, 2, 3, 4, 5}


def test_an_impossible_size_is_refused():
    with pytest.raises(rcf.InputError, match="at most half"):
        rcf.generate(10, 10, 90)
