"""The final counts of tasks in progress, drawn afresh in each sweep. Compiled."""

import numpy as np
from numpy.random import Generator

from bnp_dask.numerics.jit import helper, kernel
from bnp_dask.patterns.model.cells import Cells, Child, new_child
from bnp_dask.patterns.model.noise import draw_at_least
from bnp_dask.patterns.model.parameters import Model
from bnp_dask.patterns.model.rate import set_rates


@helper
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
            dispersion = model.dispersion[cells.tasks[cell]]
            drawn = draw_at_least(cells.counts[cell], child.rates[j], dispersion, model.poisson, rng)
            counts[cell] = min(drawn, 2**31 - 1)
            j += 1


@kernel
def complete_counts(cells: Cells, model: Model, strengths: np.ndarray, counts: np.ndarray, rng: Generator) -> None:
    child = new_child(cells.offsets, strengths.shape[1])
    for n in range(len(strengths)):
        complete_child(child, cells, n, model, strengths[n], counts, rng)
