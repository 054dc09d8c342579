"""A trajectories model's inference on a table, without the rest of a fit."""

from support import engine_on

from bnp_dask.settings import TrajectorySettings
from bnp_dask.trajectories.design.scan import Scan
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.search import SHARD_SIZES
from bnp_dask.trajectories.priors.building import build_prior
from bnp_dask.trajectories.priors.file import PriorFile


def ascent_on(table, folder, prior=None, random="none", **flags):
    engine = engine_on("visits", table, folder)
    shards = engine.cohort.shards(SHARD_SIZES)
    scan = Scan(engine, shards, TrajectorySettings(random=random, **flags), False)
    design = scan.design(scan.recipe({name: families[0] for name, families in scan.candidates({}).items()}))
    return Ascent(engine, shards, design, build_prior(design, PriorFile.model_validate(prior or {})))


def random_start(ascent, candidates, classes, rng):
    start = ascent.prior_start().with_classes([0] * classes)
    return start.moved(rng.normal(0, 0.5, (candidates, classes, start.layout.size)))


def rows_of(ascent):
    (shard,) = ascent.shards
    return ascent.engine.total(lambda resident: ascent.design.rows(ascent.design.recipe.read(resident)), [shard])
