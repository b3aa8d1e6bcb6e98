"""The intervals cover the truth as often as they say."""

import numpy as np
import pytest
from scipy import stats

from bridge_server.evaluation import intervals
from bridge_server.evaluation.seeds import FIRST_SEED, episode_seeds

TRIALS = 1000
# Each draws a number of returns, and has this mean.
SHAPES = {
    "normal": (lambda random, n: random.normal(3, 2, n), 3),
    "exponential": (lambda random, n: random.exponential(2, n), 2),
    "rare crash": (lambda random, n: random.normal(size=n) - 100 * (random.random(n) < 0.05), -5),
    "mostly success": (lambda random, n: 1.0 * (random.random(n) < 0.97), 0.97),
}


def coverage(estimate, truth):
    random = np.random.default_rng(0)
    found = (estimate(random).interval for _ in range(TRIALS))
    return np.mean([low <= truth <= high for low, high in found])


@pytest.mark.parametrize(
    ("shape", "episodes"),
    [("normal", 5), ("exponential", 30), *((shape, 100) for shape in SHAPES)],
)
def test_the_interval_of_a_mean(shape, episodes):
    draw, truth = SHAPES[shape]

    def estimate(random):
        return intervals.estimate_mean(draw(random, episodes), is_rate=shape == "mostly success")

    assert 0.93 <= coverage(estimate, truth) <= 0.985


@pytest.mark.parametrize("shape", ["normal", "mostly success"])
@pytest.mark.parametrize("difference", [intervals.paired_difference, intervals.unpaired_difference])
def test_the_interval_of_a_difference(shape, difference):
    draw, truth = SHAPES[shape]

    def estimate(random):
        return difference(
            draw(random, 60), 1.0 * (random.random(60) < 0.7), shape == "mostly success"
        )

    assert 0.93 <= coverage(estimate, truth - 0.7) <= 0.98


def test_symmetric_returns_get_students_interval_and_rates_wilsons():
    values = np.array([1.0, 2, 4, 6, 7])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert intervals.estimate_mean(values).interval == pytest.approx(expected)
    for wins in (0, 13, 20):
        expected = stats.binomtest(wins, 20).proportion_ci(method="wilson")
        found = intervals.estimate_mean(1.0 * (np.arange(20) < wins), is_rate=True).interval
        assert found == pytest.approx(expected)


def test_too_little_is_not_beyond_chance():
    assert not intervals.paired_difference(np.ones(2), np.zeros(2), is_rate=True).excludes_zero
    assert intervals.paired_difference(np.array([9.0]), np.array([2.0])) == (7, None)
    returns = np.linspace(100, 200, 50)
    assert not intervals.paired_difference(returns + 1e-5, returns).excludes_zero


def test_one_huge_return_does_not_make_the_other_differences_rounding():
    returns, gains = np.append(np.linspace(100, 200, 49), -1e9), np.linspace(1, 3, 50)
    difference = intervals.paired_difference(returns + gains, returns)
    assert (difference.mean, difference.excludes_zero) == (pytest.approx(2), True)


def test_a_huge_statistic_has_a_finite_interval():
    assert np.isfinite(intervals.estimate_mean(np.array([1e200, 2e200, 9e200])).interval).all()


def test_each_seed_picks_episodes_of_its_own_beyond_those_of_training():
    firsts = np.sort([episode_seeds(seed, 1)[0] for seed in range(1000)])
    assert np.diff(firsts).min() > 100_000
    assert firsts[0] >= FIRST_SEED > 2**30 + 4e8
    assert firsts[-1] + 10**6 < 2**31
    assert episode_seeds(FIRST_SEED + 7, 2) == range(FIRST_SEED + 7, FIRST_SEED + 9)


@pytest.mark.parametrize(("episodes", "beyond_chance"), [(2, False), (5, False), (6, True)])
def test_a_few_wins_in_a_row_may_be_chance(episodes, beyond_chance):
    difference = intervals.paired_difference(np.full(episodes, 1.0), np.full(episodes, -1.0))
    assert (difference.mean, difference.excludes_zero) == (2, beyond_chance)
