"""The posterior draws, into `model.zarr` and back."""

from dataclasses import asdict

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bnp_dask.formula.covariates import Covariates
from bnp_dask.numerics.streams import stream
from bnp_dask.patterns.evaluation.alignment import aligned
from bnp_dask.patterns.fit_state import FitState
from bnp_dask.patterns.intake import Intake
from bnp_dask.patterns.model.encoding import CountEncoding
from bnp_dask.patterns.model.parameters import Parameters
from bnp_dask.patterns.predictive.factors import Factors
from bnp_dask.patterns.predictive.forecasts import Forecaster
from bnp_dask.patterns.predictive.outlook import outlook_of
from bnp_dask.patterns.predictive.posterior import Posterior, stack_padded
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.runs.schema import Stored

DRAWS = (48, 256)
DRAW_CELLS, SITE_CELLS = 4e7, 2e6
"""Stored draws times the cohort's cells, since a larger cohort's draws differ less; and times its sites' scales."""
_PADDED = (schema.LOADINGS, schema.PREVALENCE, schema.USERS, schema.LABELS)
_UNPADDED = (
    schema.DISPERSION,
    schema.STRUGGLE,
    schema.SITE_PACES,
    schema.PACE_SLOPES,
    schema.SITE_SCALES,
    schema.TASK_RATES,
)


def stored_chains(state: FitState, intake: Intake, seed: int) -> list[list[Parameters]]:
    """Thinned, and with prior draws in place of whatever so few children stand behind that it would describe them."""
    seen = np.array([intake.by_site[site].observed for site in intake.encoding.sites])
    width = max(1, state.draws[0][-1].n_patterns / 4)
    wanted = np.clip(min(DRAW_CELLS / seen.sum() / width, SITE_CELLS / seen.size), *DRAWS) / len(state.draws)
    step, rng = max(1, round(len(state.draws[0]) / wanted)), stream(seed, "stored")

    def anonymised(draw: Parameters) -> Parameters:
        loadings, few = draw.loadings.copy(), 1 + np.flatnonzero(draw.users[1:] < MIN_GROUP_SIZE)
        loadings[:, few] = draw.draw_loadings(len(few), rng)
        if np.ptp(draw.site_paces) == 0:
            return draw.replace(loadings=loadings)
        shape, centre = draw.hyper["site_task_shape"], np.log(draw.site_paces).mean()
        scales = np.where(seen < MIN_GROUP_SIZE, rng.gamma(shape, 1 / shape, seen.shape), draw.site_scales)
        anyone = rng.lognormal(centre, draw.hyper["site_shape"] ** -0.5, len(seen))
        paces = np.where(intake.site_sizes < MIN_GROUP_SIZE, anyone, draw.site_paces)
        return draw.replace(loadings=loadings, site_scales=scales, site_paces=paces)

    return [[anonymised(draw) for draw in chain[::-step][::-1]] for chain in state.draws]


def store_posterior(posterior: Posterior) -> Stored:
    """All that `read_posterior` needs."""
    draws = [draw for chain in posterior.chains for draw in chain]
    width, names = max(len(draw.labels) for draw in draws), list(draws[0].hyper)
    return {
        **{field: stack_padded([getattr(draw, field.name) for draw in draws], width) for field in _PADDED},
        **{field: [getattr(draw, field.name) for draw in draws] for field in _UNPADDED},
        schema.HYPER: [[draw.hyper[name] for name in names] for draw in draws],
        schema.SITE_NAMES: posterior.encoding.sites,
        schema.SITE_SIZES: posterior.site_sizes.tolist(),
        schema.PACED: posterior.paced,
        schema.COVARIATES: asdict(posterior.encoding.covariates),
        **{field: getattr(posterior.factors, field.name) for field in schema.OF_THE_FACTORS if posterior.factors},
        schema.COLUMNS: posterior.columns,
        schema.TASKS: posterior.encoding.tasks,
        schema.FLOOR: posterior.encoding.floor,
        schema.POISSON: posterior.poisson,
        schema.N_CHAINS: len(posterior.chains),
        schema.HYPER_NAMES: names,
    }


def read_encoding(tree: xr.DataTree) -> CountEncoding:
    covariates = Covariates(**schema.COVARIATES.read(tree))
    return CountEncoding(schema.TASKS.read(tree), schema.SITE_NAMES.read(tree), schema.FLOOR.read(tree), covariates)


def read_posterior(tree: xr.DataTree) -> Posterior:
    names, fields = schema.HYPER_NAMES.read(tree), {field.name: field.read(tree) for field in (*_PADDED, *_UNPADDED)}
    draws = []
    for sample, values in enumerate(schema.HYPER.read(tree).tolist()):
        arrays = {name: array[sample] for name, array in fields.items()}
        draw = Parameters(**arrays, hyper=dict(zip(names, values, strict=True)))
        draws.append(draw.select(np.flatnonzero(draw.users)))
    length = len(draws) // schema.N_CHAINS.read(tree)
    chains = [draws[start : start + length] for start in range(0, len(draws), length)]
    encoding = read_encoding(tree)
    model = schema.POISSON.read(tree), schema.PACED.read(tree), np.array(schema.SITE_SIZES.read(tree))
    factors = {field.name: field.read(tree) for field in schema.OF_THE_FACTORS if field.is_in(tree)}
    return Posterior(encoding, *model, chains, schema.COLUMNS.read(tree), Factors(**factors) if factors else None)


def read_forecaster(tree: xr.DataTree, syllabus: Syllabus | None) -> Forecaster:
    posterior = read_posterior(tree)
    return Forecaster(
        posterior, outlook_of(posterior, schema.FINISHED.read(tree), syllabus.areas if syllabus else None)
    )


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
        schema.DRAWN_STRUGGLE: by_chain([draw.struggle for draw in draws]),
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
