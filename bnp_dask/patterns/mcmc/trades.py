"""A child's trade of struggles for a pattern on the same tasks, and back. Compiled.

Given its rungs, a high count is already explained, and the pattern would overshoot it. So flips alone would keep a
child with struggles for ever, however much better the pattern fits.
"""

import math

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.jit import helper, routine
from bnp_dask.patterns.mcmc.child_moves import draw_strength, log_likelihood, pace_of
from bnp_dask.patterns.mcmc.ownership import log_odds, may_flip
from bnp_dask.patterns.model.cells import Child
from bnp_dask.patterns.model.ladder import CLIMB, STEP
from bnp_dask.patterns.model.parameters import Model
from bnp_dask.patterns.model.rate import set_slopes, shift_rates, slope

MARKED = 0.04
"""Every struggle is marked with its rung. So that a trade can be undone, so is this share of the other cells, with
rung 1, 2 and so on, each half as often."""
CELL, RUNG, TRADED = range(3)


@helper
def _mark(rungs: np.ndarray, marks: np.ndarray, rng: Generator) -> int:
    """Into `marks` ([cell, rung, traded], mark). Returns their number."""
    count, wait = 0, rng.standard_exponential()
    for j in range(len(rungs)):
        wait += math.log1p(-MARKED)
        if rungs[j] or wait < 0:
            marks[CELL, count] = j
            marks[RUNG, count] = rungs[j] if rungs[j] else 1 + int(rng.standard_exponential() / math.log(2))
            count += 1
        if wait < 0:
            wait = rng.standard_exponential()
    return count


@helper
def _toggle(child: Child, rungs: np.ndarray, marks: np.ndarray, count: int) -> None:
    """Each traded cell goes from rung 0 to its mark's, or back."""
    for m in range(count):
        if marks[TRADED, m]:
            j, rung = marks[CELL, m], marks[RUNG, m]
            child.factors[j] *= STEP ** (-rung if rungs[j] else rung)
            rungs[j] = rung - rungs[j]


@routine
def trade_struggles(
    child: Child,
    rungs: np.ndarray,
    marks: np.ndarray,
    strengths: np.ndarray,
    model: Model,
    order: np.ndarray,
    rules: np.ndarray,
    users: np.ndarray,
    n_subjects: int,
    current: float,
    rng: Generator,
) -> float:
    """Propose to flip each z[k], together with the marked cells whose rate it would double, at a random strength.

    Returns the log likelihood L.
    """
    size, count, pace = len(rungs), _mark(rungs, marks, rng), pace_of(strengths, model)
    strong, struggles = pace * (1 + 3 * rng.random() ** 2), False
    for m in range(count):
        struggles |= rungs[marks[CELL, m]] > 0
    for k in order[: len(order) * (count > 0)]:
        old, traded, ratio, others = strengths[k], 0, 0.0, users[k] - (strengths[k] > 0)
        if k == 0 or not (old or struggles) or not may_flip(rules[k], others):
            continue
        for m in range(count):
            j, rung = marks[CELL, m], marks[RUNG, m]
            loading = slope(model.loadings, child.tasks[j], k)
            marks[TRADED, m] = strong * loading > child.rates[j] - old * loading
            if marks[TRADED, m]:
                # A trade is only ever of struggles for the pattern, or of the pattern for struggles.
                traded += 1 if (rungs[j] > 0) == (old == 0) else -size
                ratio += math.log(MARKED * CLIMB / (1 - CLIMB)) - rung * math.log(2 * CLIMB) - child.log_struggle[j]
        if traded <= 0:
            continue
        new = 0.0 if old else draw_strength(model.strength_shapes[k], model.strength_shapes[k] / pace, rng)
        ratio = (ratio + log_odds(model, rules, k, others, n_subjects)) * (-1 if old else 1)
        set_slopes(child, size, k, model.loadings)
        _toggle(child, rungs, marks, count)
        proposed = log_likelihood(child, size, k, new - old, False)
        if ratio + proposed - current > -rng.standard_exponential():
            shift_rates(child, size, k, new - old)
            users[k] += -1 if old else 1
            strengths[k], current, struggles = new, proposed, True
        else:
            _toggle(child, rungs, marks, count)
    return current
