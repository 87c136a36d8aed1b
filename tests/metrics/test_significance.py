import numpy as np
import pytest
from scipy import stats

from rcf_jax.metrics.significance import estimate, holm


@pytest.mark.parametrize("repeats", [1, 4])
def test_one_seed_or_identical_seeds_give_the_paired_t_test(repeats):
    first, second = np.random.default_rng(0).random((2, 50))
    expected, found = stats.ttest_rel(first, second), estimate(np.c_[(first - second,) * repeats])
    assert found.p_value == pytest.approx(expected.pvalue)
    interval = found.mean - found.margin, found.mean + found.margin
    assert interval == pytest.approx(expected.confidence_interval())


def test_seeds_that_move_all_users_alike_give_the_t_test_over_seeds():
    shifts = np.array([0.1, 0.4, -0.1, 0.3])
    expected = stats.ttest_1samp(shifts, 0).pvalue
    assert estimate(np.tile(shifts, (100, 1))).p_value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("of_users", "of_seeds", "tested"), [(1, 0, 1), (0, 0, 1), (1, 0.3, 1), (1, 0.1, 0.3)]
)
def test_about_one_true_null_in_twenty_is_rejected(of_users, of_seeds, tested):
    rng, rejected = np.random.default_rng(0), []
    for _ in range(1000):
        values = rng.normal(rng.normal(0, of_users, (200, 1)) + rng.normal(0, of_seeds, 5))
        values[rng.random(values.shape) > tested] = np.nan
        rejected.append(estimate(values).p_value < 0.05)
    assert 0.015 < np.mean(rejected) < 0.075


def test_no_difference_is_not_significant_and_one_value_has_no_interval():
    assert estimate(np.zeros((9, 2))).p_value == 1
    assert np.isnan([estimate(np.ones((1, 1))).margin, estimate(np.ones((1, 1))).p_value]).all()


def test_holm_steps_down():
    adjusted = holm(np.array([0.04, 0.01, 0.03, 0.005, 0.9, 0.6]))
    assert adjusted == pytest.approx([0.12, 0.05, 0.12, 0.03, 1, 1])
