"""Means that are corrected for misclassification, on groups whose chances are known exactly."""

import numpy as np
import pytest
from scipy.special import expit
from support import corrected

from bnp_dask.relations.tables import all_alike, holm


def unclear(rng, classes, clarity=1.5):
    chance = expit(np.log(0.35 / 0.65) + clarity * rng.normal(clarity * classes) - clarity**2 / 2)
    return np.column_stack([1 - chance, chance])


def test_the_correction_removes_the_bias_of_plain_assignment():
    rng, plain, means, covered, rejected = np.random.default_rng(0), [], [], [], []
    for _ in range(400):
        classes = rng.random(800) < 0.35
        chances, outcome = unclear(rng, classes), rng.normal(2.0 * classes)
        found = corrected(chances, outcome[:, None])
        plain.append(outcome[chances[:, 1] > 0.5].mean())
        means.append(found.means[:, 0])
        covered.append(abs(found.means[1, 0] - 2) < 1.96 * np.sqrt(found.covariance[1, 1]))
        rejected.append(all_alike(corrected(chances, np.eye(3)[rng.integers(3, size=800)])) < 0.05)
    assert np.mean(plain) < 1.6
    np.testing.assert_allclose(np.mean(means, axis=0), [0, 2], atol=0.025)
    assert np.mean(covered) > 0.92
    assert 0.02 < np.mean(rejected) < 0.08


def test_adjusting_removes_a_confounders_part_and_the_intervals_hold():
    rng, gaps, covered = np.random.default_rng(1), [], []
    for _ in range(400):
        classes = rng.random(800) < 0.35
        age = rng.normal(1.0 * classes)[:, None]
        found = corrected(unclear(rng, classes), rng.normal(3 * age + 0.5 * classes[:, None]), age)
        gaps.append(np.diff(found.means[:, 0]))
        covered.append(abs(gaps[-1] - 0.5) < 1.96 * np.sqrt([-1, 1] @ found.covariance @ [-1, 1]))
    assert np.mean(gaps) == pytest.approx(0.5, abs=0.025)
    assert np.mean(covered) > 0.92


def test_a_variable_that_only_says_how_much_data_there_is_shows_no_difference():
    rng = np.random.default_rng(2)
    classes, visits = rng.random(50_000) < 0.35, rng.uniform(0.1, 3, 50_000)
    np.testing.assert_allclose(corrected(unclear(rng, classes, visits), visits[:, None]).means, 1.55, atol=0.03)


def test_with_certain_groups_it_is_least_squares():
    rng = np.random.default_rng(3)
    groups, z, y = np.eye(3)[rng.integers(3, size=90)], rng.normal(size=(90, 2)), rng.normal(size=(90, 1))
    expected = np.linalg.lstsq(np.hstack([groups, z - z.mean(axis=0)]), y)[0][:3]
    np.testing.assert_allclose(corrected(groups, y, z).means, expected)


def test_a_group_of_a_few_has_no_mean():
    assert corrected(np.eye(3)[[0] * 9 + [1] * 4 + [2] * 9], np.arange(22.0)[:, None]).shown.tolist() == [0, 2]


def test_holm_steps_down():
    np.testing.assert_allclose(holm(np.array([0.04, 0.01, 0.03])), [0.06, 0.03, 0.06])
