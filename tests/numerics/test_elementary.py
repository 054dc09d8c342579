"""The compiled `exp` and `log` against NumPy's, inside a loop that vectorises as the kernels' do."""

import numpy as np
import pytest

from bnp_dask.numerics.elementary import MAX_EXPONENT, MIN_EXPONENT, exp, log
from bnp_dask.numerics.jit import kernel

FLOAT = np.finfo(float)


@kernel
def exps(values):
    results = np.empty_like(values)
    for i in range(len(values)):
        results[i] = exp(values[i])
    return results


@kernel
def logs(values):
    results = np.empty_like(values)
    for i in range(len(values)):
        results[i] = log(values[i])
    return results


def around(values):
    return np.concatenate([np.nextafter(values, -np.inf), values, np.nextafter(values, np.inf)])


def test_exp_is_accurate_over_its_whole_range():
    joins = around((np.arange(-288, 1009) + 0.5) * np.log(2))  # where the series is stretched furthest
    values = np.concatenate([np.linspace(MIN_EXPONENT, MAX_EXPONENT, 100_001), np.linspace(-1, 1, 10_001), joins])
    # A large argument's own rounding is magnified by as much.
    assert (np.abs(exps(values) / np.exp(values) - 1) <= 1e-14 + FLOAT.eps * np.abs(values)).all()


def test_log_is_accurate_for_every_normal_number():
    joins = around(np.sqrt(2) * 2.0 ** np.arange(-1021, 1023))
    values = np.concatenate([np.logspace(-307, 308, 100_001), joins, [FLOAT.tiny, FLOAT.max]])
    np.testing.assert_allclose(logs(values), np.log(values), rtol=1e-14, atol=2e-14)


def test_log_keeps_its_relative_accuracy_near_one():
    values = 1 + np.outer([-1, 1], np.logspace(-15, -1, 200)).ravel()
    np.testing.assert_allclose(logs(values), np.log(values), rtol=1e-14)


def test_zero_and_one_are_exact():
    assert exps(np.array([0.0, -0.0])).tolist() == [1, 1]
    assert logs(np.ones(1)).tolist() == [0]


@pytest.mark.parametrize("limit", [MIN_EXPONENT, MAX_EXPONENT])
def test_exp_stays_at_its_limits_beyond_them(limit):
    results = exps(np.repeat([limit, 1.1 * limit, 1e10 * limit, np.sign(limit) * FLOAT.max, np.inf * limit], 9))
    np.testing.assert_allclose(results, np.exp(limit), rtol=1e-12)


def test_log_is_finite_at_its_limits_so_that_a_zero_weight_cancels_it():
    small = logs(np.repeat([0, FLOAT.smallest_subnormal, FLOAT.tiny / 2], 9))
    assert ((small > -710) & (small < np.log(FLOAT.tiny))).all()
    np.testing.assert_allclose(logs(np.full(9, np.inf)), np.log(FLOAT.max))
