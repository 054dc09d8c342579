"""The posterior draws, into `model.zarr` and back."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.evaluation.alignment import aligned
from bnp_dask.patterns.model.encoding import CountEncoding, TaskTotals
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.predictive.posterior import Posterior, stack_padded
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.schedule import FitState
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.runs.schema import Stored

DRAW_CELLS = 4e7
"""Stored draws times the cohort's cells: a larger cohort's draws differ less, so fewer serve."""


def stored_chains(state: FitState, tasks: TaskTotals, seed: int) -> list[list[Parameters]]:
    """Thinned, and with prior draws in place of the patterns of a few children, which would describe them."""
    wanted = max(DRAW_CELLS / tasks.observed.sum(), 48) / len(state.draws)
    step, rng = max(1, int(len(state.draws[0]) / wanted)), stream(seed, "stored")

    def anonymised(draw: Parameters) -> Parameters:
        loadings, few = draw.loadings.copy(), 1 + np.flatnonzero(draw.users[1:] < MIN_GROUP_SIZE)
        loadings[:, few] = draw.draw_loadings(len(few), rng)
        return draw.replace(loadings=loadings)

    return [[anonymised(draw) for draw in chain[::-step][::-1]] for chain in state.draws]


def store_posterior(posterior: Posterior) -> Stored:
    """All that `read_posterior` needs."""
    draws = posterior.draws
    width, names = max(len(draw.labels) for draw in draws), list(draws[0].hyper)
    return {
        schema.LOADINGS: stack_padded([draw.loadings for draw in draws], width),
        schema.PREVALENCE: stack_padded([draw.prevalence for draw in draws], width),
        schema.USERS: stack_padded([draw.users for draw in draws], width),
        schema.LABELS: stack_padded([draw.labels for draw in draws], width),
        schema.DISPERSION: [draw.dispersion for draw in draws],
        schema.TASK_RATES: [draw.task_rates for draw in draws],
        schema.HYPER: [[draw.hyper[name] for name in names] for draw in draws],
        schema.CAPS: posterior.encoding.caps,
        schema.COLUMNS: posterior.columns,
        schema.TASKS: posterior.encoding.tasks,
        schema.FLOOR: posterior.encoding.floor,
        schema.POISSON: posterior.poisson,
        schema.N_CHAINS: len(posterior.chains),
        schema.HYPER_NAMES: names,
    }


def read_posterior(tree: xr.DataTree) -> Posterior:
    names = schema.HYPER_NAMES.read(tree)
    fields = (schema.LOADINGS, schema.PREVALENCE, schema.USERS, schema.LABELS, schema.DISPERSION, schema.TASK_RATES)
    draws = []
    for loadings, prevalence, users, labels, dispersion, task_rates, values in zip(
        *(field.read(tree) for field in (*fields, schema.HYPER)), strict=True
    ):
        hyper = dict(zip(names, values.tolist(), strict=True))
        draw = Parameters(loadings, prevalence, users, labels, dispersion, task_rates, hyper)
        draws.append(draw.select(np.flatnonzero(users)))
    length = len(draws) // schema.N_CHAINS.read(tree)
    chains = [draws[start : start + length] for start in range(0, len(draws), length)]
    encoding = CountEncoding(schema.TASKS.read(tree), schema.FLOOR.read(tree), schema.CAPS.read(tree))
    return Posterior(encoding, schema.POISSON.read(tree), chains, schema.COLUMNS.read(tree))


def store_for_arviz(posterior: Posterior, ids: np.ndarray) -> Stored:
    draws, n_chains, length = posterior.draws, len(posterior.chains), len(posterior.chains[0])

    def by_chain(values: ArrayLike) -> np.ndarray:
        flat = np.nan_to_num(np.asarray(values, np.float32))
        return flat.reshape(n_chains, length, *flat.shape[1:])

    drawn = {
        schema.DRAWN_PREVALENCE: by_chain(aligned([draw.prevalence for draw in draws], posterior.columns)),
        schema.DRAWN_LOADINGS: by_chain(aligned([draw.loadings for draw in draws], posterior.columns)),
        schema.DRAWN_BACKGROUND: by_chain([draw.loadings[:, 0] for draw in draws]),
        schema.DRAWN_DISPERSION: by_chain([draw.dispersion for draw in draws]),
        **{field: by_chain([d.hyper[name] for d in draws]) for name, field in schema.DRAWN_HYPERPARAMETERS.items()},
    }
    unused = schema.OF_THE_NOISE if posterior.poisson else ()
    return {
        **{field: values for field, values in drawn.items() if field not in unused},
        schema.DRAWN_IDS: ids,
        schema.DRAWN_TASKS: posterior.encoding.tasks,
        schema.CHAIN: np.arange(n_chains),
        schema.DRAW: np.arange(length),
    }
