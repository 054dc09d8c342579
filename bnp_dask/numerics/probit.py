"""The log of the normal distribution function, in a form that vectorises."""

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from bnp_dask.numerics.elementary import exp, log
from bnp_dask.numerics.jit import helper

BEND = 4.0
ROOT_2_PI = 2.5066282746310002


def _scaled_tail(place: np.ndarray) -> np.ndarray:
    """Φ(-w) exp(w² / 2) (w + BEND), which is smooth in (w - BEND) / (w + BEND) for all positive w."""
    w = BEND * (1 + place) / (1 - place)
    return erfcx(w / np.sqrt(2)) / 2 * (w + BEND)


_SERIES = Chebyshev.interpolate(_scaled_tail, 15).convert(kind=Polynomial).coef
EVEN, ODD = (tuple(_SERIES[first::2][::-1].tolist()) for first in (0, 1))


@helper
def log_probit(w: float) -> tuple[float, float]:
    """log Φ(w) and its slope φ(w) / Φ(w), to 1e-10."""
    inverse = 1 / (abs(w) + BEND)
    place, even, odd = (abs(w) - BEND) * inverse, 0.0, 0.0
    for i in range(len(EVEN)):
        even, odd = even * (place * place) + EVEN[i], odd * (place * place) + ODD[i]
    scaled, bell = (even + place * odd) * inverse, exp(-w * w / 2)
    chance = scaled if w < 0 else 1 - scaled * bell
    return log(chance) - (w * w / 2 if w < 0 else 0.0), (1.0 if w < 0 else bell) / (ROOT_2_PI * chance)
