"""The final counts of tasks in progress, drawn afresh in each sweep. Compiled."""

import math

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.jit import kernel, routine
from bnp_dask.patterns.model.cells import Cells, Child, new_child
from bnp_dask.patterns.model.ladder import draw_at_least, mean_rung
from bnp_dask.patterns.model.parameters import Model
from bnp_dask.patterns.model.rate import set_rates


@routine
def complete_child(
    child: Child, cells: Cells, n: int, model: Model, strengths: np.ndarray, counts: np.ndarray, rng: Generator
) -> None:
    """x ~ p(x | λ, x ≥ the count so far) for child n's tasks in progress, into `counts` (cell). Overwrites `child`."""
    size = 0
    for cell in range(cells.offsets[n], cells.offsets[n + 1]):
        child.tasks[size] = cells.tasks[cell]
        size += cells.censored[cell]
    set_rates(child, size, model.loadings, strengths)
    j = 0
    for cell in range(cells.offsets[n], cells.offsets[n + 1]):
        if cells.censored[cell]:
            task = cells.tasks[cell]
            odds = math.exp(model.noise[task, 1])
            mean = child.rates[j] * model.factors[cells.sites[n], task] * mean_rung(odds)
            drawn = draw_at_least(cells.counts[cell], mean, model.noise[task, 0], odds, model.poisson, rng)
            counts[cell] = min(drawn, 2**31 - 1)
            j += 1


@kernel
def complete_counts(cells: Cells, model: Model, strengths: np.ndarray, counts: np.ndarray, rng: Generator) -> None:
    child = new_child(cells.offsets, strengths.shape[1])
    for n in range(len(strengths)):
        complete_child(child, cells, n, model, strengths[n], counts, rng)
