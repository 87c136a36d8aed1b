"""What every registered threat promises."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.corruption import THREATS, Attack, threat_of
from rcf_jax.errors import InputError

QUICK = {"surrogate": {"dim": 8, "steps": 2, "sweeps": 2}}


def made(name, **settings):
    return threat_of(name, QUICK.get(name, {}) | settings)


def as_dict(data):
    ratings = np.ones(len(data)) if data.rating is None else data.rating
    return dict(zip(data.pair_keys.tolist(), ratings.tolist(), strict=True))


@pytest.fixture(scope="module")
def full(data):
    """Every column, and half stars from −10 to 10."""
    rng = np.random.default_rng(0)
    return data.replace(
        rating=np.float32(rng.integers(-20, 21, len(data)) / 2),
        time=np.float64(rng.integers(1000, 9000, len(data))),
        count=np.float32(rng.integers(1, 9, len(data))),
        weight=np.ones(len(data), np.float32),
        label=np.ones(len(data), bool),
    )


@pytest.mark.parametrize("kind", ["ratings", "clicks"])
@pytest.mark.parametrize("name", THREATS)
def test_the_truth_is_the_difference_between_the_two_sets_of_rows(name, kind, full):
    clean, threat = full, made(name)
    if kind == "clicks":
        clean = full.replace(rating=None, time=None, count=None, weight=None, label=None)
        if threat.needs_ratings:
            with pytest.raises(InputError, match=f"{name}.* needs ratings"):
                threat.apply(clean)
            if not isinstance(threat, Attack):
                return
            threat = threat.replace(intent="push")
    fingerprint = clean.fingerprint()
    result = threat.apply(clean, 1)
    data, before, after = result.data, as_dict(clean), as_dict(result.data)

    assert clean.fingerprint() == fingerprint != data.fingerprint()
    assert (np.diff(data.pair_keys) > 0).all()
    assert result.changed.tolist() == [before.get(key) != value for key, value in after.items()]
    assert as_dict(result.removed).keys() == before.keys() - after.keys()
    assert data.item_ids == clean.item_ids
    assert data.user_ids[np.flatnonzero(~result.is_fake)].equals(clean.user_ids.ids)
    assert {role: (column.dtype, len(column)) for role, column in data.columns.items()} == {
        role: (column.dtype, len(data)) for role, column in clean.columns.items()
    }
    if kind == "ratings":
        assert np.isin(data.rating, np.arange(-20, 21) / 2).all()
        assert np.isin(data.count, clean.count).all() and np.isin(data.time, clean.time).all()
        assert data.label.tolist() == [key in before for key in after]


@pytest.mark.parametrize("name", THREATS)
def test_level_zero_changes_nothing(name, full):
    result = made(name, level=0).apply(full, 1)
    assert result.data.fingerprint() == full.fingerprint()
    assert not result.changed.any() and not result.is_fake.any() and not len(result.removed)
    np.testing.assert_array_equal(result.targets, made(name).apply(full, 1).targets)


@pytest.mark.parametrize("name", THREATS)
def test_the_seed_decides(name, full):
    first, again, other = (made(name).apply(full, seed).data.fingerprint() for seed in (1, 1, 2))
    assert first == again != other


def test_another_process_draws_the_same(data):
    code = (
        "import rcf_jax as rcf; from rcf_jax.corruption import threat_of;"
        "data = rcf.generate(users=300, items=160, rows=5000);"
        "print(threat_of('mixed').apply(data, 3).data.fingerprint())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.strip() == threat_of("mixed").apply(data, 3).data.fingerprint()


@pytest.mark.parametrize("name", THREATS)
def test_one_user_with_every_item_and_one_with_a_single_item(name):
    rows = {"user": list("aaab"), "item": list("xyzx"), "rating": [1, 5, 3, 4]}
    settings = {"length": 50} if issubclass(THREATS[name], Attack) else {}
    data = made(name, level=1, **settings).apply(rcf.load(pd.DataFrame(rows))).data
    assert (np.diff(data.pair_keys) > 0).all() and data.item.max() < 3
    assert len(np.unique(data.user)) == data.shape[0]
    assert np.isin(data.rating, [1, 2, 3, 4, 5]).all()


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("bandwagen", {}, "Unknown threat 'bandwagen'. Did you mean 'bandwagon'"),
        ("random", {"lenght": 3}, "Did you mean 'length'"),
        ("random", {"level": -1}, "level=-1 is not valid"),
        ("redrawn", {"level": 1.5}, "at most 1"),
        ("random", {"targets": "nowhere"}, "no item 'nowhere'. Take it out of targets"),
        ("segment", {"segment": "nowhere"}, "no item 'nowhere'. Take it out of segment"),
        ("random", {"targets": "1,2", "length": 1}, "cannot hold 2 targets"),
        ("mixed", {"kinds": "random,redrawn"}, "Unknown attack 'redrawn'"),
        ("mixed", {"kinds": ()}, "no kinds"),
        ("surrogate", {"cutoffs": ()}, "no cutoffs"),
    ],
)
def test_bad_settings_are_refused(name, settings, message, data):
    with pytest.raises(InputError, match=message):
        threat_of(name, settings).apply(data)


def test_data_without_positives_is_refused(data):
    with pytest.raises(InputError, match="no positive rows"):
        threat_of("average").apply(data.replace(min_rating=99))
