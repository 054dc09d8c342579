import numpy as np
from scipy.special import erfcx, log_ndtr

from bnp_dask.numerics.jit import kernel
from bnp_dask.numerics.probit import log_probit


@kernel
def log_probits(points):
    out = np.empty((2, len(points)))
    for i in range(len(points)):
        out[0, i], out[1, i] = log_probit(points[i])
    return out


def test_it_is_scipys_far_into_both_tails():
    far = np.geomspace(1e-12, 1e8, 400)
    points = np.concatenate([-far, np.linspace(-10, 10, 2001), far])
    values, slopes = log_probits(points)
    np.testing.assert_allclose(values, log_ndtr(points), rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(slopes, np.sqrt(2 / np.pi) / erfcx(-points / np.sqrt(2)), rtol=1e-10, atol=1e-10)
