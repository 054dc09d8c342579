"""From bands to classes, against mixtures whose modes are known in closed form."""

import numpy as np
import pytest
from scipy import optimize, stats

from bnp_dask.trajectories.inference.density import Density
from bnp_dask.trajectories.inference.grouping import Grouping, group

MANY = 1e6


def normals(means, sds=1.0, counts=MANY):
    """Of one coefficient."""
    means, sds, counts = (np.array(values, float) for values in np.broadcast_arrays(means, sds, counts))
    return Density((), counts, [means[:, None]], [sds[:, None, None] ** -2])


def classes(*arguments, anchors=(), **named):
    return group(normals(*arguments, **named), anchors).classes.tolist()


def depth(density):
    return density.log_at(density.peaks).min() - max(density.saddles(0, 1)).log_height


def test_the_density_is_scipys_but_for_a_constant():
    rng = np.random.default_rng(0)
    means, points = ([rng.normal(size=(count, terms)) for terms in (2, 3)] for count in (4, 9))
    precisions = [stats.wishart.rvs(6, np.eye(terms) / 6, 4, rng) for terms in (2, 3)]
    counts = np.array([5.0, 50, 20, 1])
    parts = [
        [stats.multivariate_normal.pdf(at, m, np.linalg.inv(p)) for m, p in zip(own, precision, strict=True)]
        for at, own, precision in zip(points, means, precisions, strict=True)
    ]
    found = Density((), counts, means, precisions).log_at(points) - 5 / 2 * np.log(2 * np.pi)
    np.testing.assert_allclose(found, np.log(counts @ np.prod(parts, axis=0)))


@pytest.mark.parametrize("gap", [0.5, 1.5, 1.9])
def test_two_equal_normals_within_two_sds_have_one_peak(gap):
    density = normals([0, gap])
    np.testing.assert_allclose(density.peaks[0], gap / 2, atol=0.01)
    assert group(density).n_classes == 1


@pytest.mark.parametrize("gap", [2.1, 3, 6])
def test_past_two_sds_they_have_two(gap):
    half, density = gap / 2, normals([-gap / 2, gap / 2])
    peak = optimize.brentq(lambda x: x - half * np.tanh(half * x), 1e-3, gap)
    np.testing.assert_allclose(density.peaks[0][:, 0], [-peak, peak], atol=0.01)
    assert depth(density) == pytest.approx(np.log(np.cosh(half * peak)) - peak**2 / 2, abs=1e-4)
    assert density.distance(0, 1) == pytest.approx(gap)


def test_the_saddle_of_unequal_normals_is_the_lowest_point_between_their_peaks():
    """The way is searched at some dozens of points, so the dip may come out a little shallow."""
    density, x = normals([0, 5], [1, 0.5], [900, 100]), np.linspace(0, 5, 5001)
    heights = np.log(900 * stats.norm.pdf(x) + 100 * stats.norm.pdf(x, 5, 0.5))
    assert 0.95 < depth(density) / (heights[x > 4].max() - heights.min()) < 1.001


def test_units_and_rotation_change_nothing():
    back = np.linalg.inv(turn := np.array([[300, 0.02], [-100, 0.05]]))
    turned = Density((), np.full(2, MANY), [np.array([[0, 0], [3, 0]]) @ turn.T], [np.array([back.T @ back] * 2)])
    assert depth(turned) == pytest.approx(depth(normals([0, 3])))
    assert turned.distance(0, 1) == pytest.approx(3)


def test_a_shallow_dip_parts_nothing_and_a_deep_one_needs_enough_subjects():
    assert classes([0, 2.3]) == [0, 0]
    assert classes([0, 3]) == [0, 1]
    assert classes([0, 3], counts=50) == [0, 0]
    assert classes([0, 12], counts=[5000, 5]) == [0, 1]


def test_bands_that_differ_only_in_spread_are_one_class():
    assert classes([0, 0, 0.1], [0.1, 1, 10]) == [0, 0, 0]


def test_a_chain_of_bands_is_one_class_however_far_apart_its_ends():
    assert classes([0, 20, 1.8, 3.6, 21, 5.4, 7.2]) == [0, 1, 0, 0, 1, 0, 0]


def test_a_band_in_the_valley_does_not_join_two_classes():
    found = classes([0, 8, 4], [1, 1, 3], [1000, 1000, 200])
    assert found[:2] == [0, 1]
    assert found[2] < 2


def test_the_classes_of_a_prior_are_neither_joined_nor_parted():
    assert classes([0, 0.5, 9, 9.5, 30], anchors=(0, 1, 1)) == [0, 1, 1, 1, 2]


def test_a_bands_weight_is_its_part_of_its_class():
    grouping, shares = Grouping(np.array([1, 0, 1])), np.array([0.1, 0.6, 0.3])
    np.testing.assert_allclose(grouping.total(shares), [0.6, 0.4])
    np.testing.assert_allclose(grouping.weights(shares), [[0, 1, 0], [0.25, 0, 0.75]])
