from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr

from bnp_dask.numerics.quadrature import cubature, normal_mean


@pytest.mark.parametrize("rough", [True, False])
@pytest.mark.parametrize("size", range(9))
def test_a_rule_has_the_normals_moments(size, rough):
    """But for the nodes of negligible weight, which it leaves out."""
    nodes, weights = cubature(size, rough)
    degree, moments = 5 if size <= (2 if rough else 3) else 3, np.array([1, 0, 1, 0, 3, 0])
    assert nodes.shape == (len(weights), size)
    assert len(weights) <= 180
    for axes in combinations_with_replacement(range(size + 1), degree):
        powers = np.bincount(axes, minlength=size + 1)[:size]
        assert weights @ (nodes**powers).prod(axis=1) == pytest.approx(moments[powers].prod(), abs=1e-3)


MEANS, SDS = (values.ravel() for values in np.meshgrid(np.linspace(-3, 3, 61), [0, 1e-6, 0.1, 1, 3, 10, 30]))


def test_a_mean_is_exact_however_sharp_the_function_is():
    shifts = np.arange(len(MEANS)) / len(MEANS)
    found = normal_mean(lambda x, shift: ndtr(x - shift), MEANS, SDS, 1.0, shifts)
    np.testing.assert_allclose(found, ndtr((MEANS - shifts) / np.hypot(1, SDS)), atol=1e-4)


def test_a_mean_in_logs_does_not_underflow():
    found = normal_mean(lambda x: stats.norm.logpdf(x) - 2000, MEANS, SDS, 1.0, in_logs=True)
    np.testing.assert_allclose(found + 2000, stats.norm.logpdf(MEANS, scale=np.hypot(1, SDS)), atol=1e-3)


def test_no_rows_have_no_means():
    assert normal_mean(ndtr, np.zeros(0), np.zeros(0), 1.0).shape == (0,)
