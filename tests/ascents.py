"""A trajectories model's inference on a table, without the rest of a fit."""

from dataclasses import replace

from support import engine_on

from bnp_dask.settings import TrajectorySettings
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.design.scan import Scan
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.search import SHARD_SIZES
from bnp_dask.trajectories.job import TrajectoryJob
from bnp_dask.trajectories.priors.building import build_prior
from bnp_dask.trajectories.priors.file import PriorFile


def scan_of(table, folder, **flags):
    engine, settings = engine_on("visits", table, folder), TrajectorySettings(**flags)
    return engine, Scan(engine, engine.cohort.shards(SHARD_SIZES), settings, False)


def ascent_on(table, folder, prior=None, random="none", families=None, **flags):
    """Each target has the family in `families`, or else the simplest that its column allows."""
    engine, scan = scan_of(table, folder, random=random, **flags)
    design = scan.design(scan.recipe({name: found[0] for name, found in scan.candidates(families or {}).items()}))
    prior = build_prior(design, PriorFile.model_validate(prior or {}))
    return Ascent(engine, engine.cohort.shards(SHARD_SIZES), design, prior)


def narrowed(ascent, targets, effects, prior=None):
    """With only these targets and so many random effects. That is quicker than reading the table again."""
    outcomes = tuple(one.with_effects(effects) for one in ascent.design.outcomes if one.name in targets)
    design = Design(replace(ascent.design.recipe, families={one.name: one.family for one in outcomes}), outcomes)
    return replace(ascent, design=design, prior=build_prior(design, PriorFile.model_validate(prior or {})))


def chosen_families(table, folder, earlier=None, **flags):
    """As a fit would settle them."""
    job = TrajectoryJob(TrajectorySettings(**flags), earlier)
    engine, scan = scan_of(table, folder, **flags)
    return job.design(scan, job.choice(engine, scan).recipe).recipe.families


def random_start(ascent, candidates, classes, rng):
    start = ascent.prior_start().with_classes([0] * classes)
    return start.moved(rng.normal(0, 0.5, (candidates, classes, start.layout.size)))


def block_of(ascent):
    (shard,) = ascent.shards
    return ascent.engine.total(lambda resident: ascent.design.recipe.read(resident), [shard])
