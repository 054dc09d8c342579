"""What is stored about the cohort: its subgroups, its sites, and the checks of its forecasts."""

import numpy as np

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.shards import PACKED, Shard
from bnp_dask.engine.summary import add_all
from bnp_dask.patterns.evaluation.checks import COVERAGES, check_forecasts, checking_sample
from bnp_dask.patterns.evaluation.subgroups import Subgroups, assign_children, size_subgroups
from bnp_dask.patterns.model.encoding import TaskTotals
from bnp_dask.patterns.predictive.posterior import Posterior
from bnp_dask.patterns.results import schema
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.runs.run import Run
from bnp_dask.runs.schema import Stored

MIN_BAND_CELLS = 20


def store_members(
    engine: Engine, shards: list[Shard], posterior: Posterior, ids: np.ndarray, earlier: Run | None
) -> tuple[Subgroups, Stored]:
    """Each shard is left holding its children's membership. Subgroups keep the ids that an `earlier` run gave them."""
    (by_site,) = engine.by_site(assign_children, shards, [(posterior,)])
    everyone = add_all(list(by_site.values()))
    names = dict(schema.SUBGROUP_NAMES.read(earlier.tree)) if earlier else {}
    counts, before = everyone.combinations, set(schema.SUBGROUP_IDS.read(earlier.tree).tolist()) if earlier else set()
    subgroups = Subgroups.common(counts, ids, names, before)
    shown = {name: size for name, site in by_site.items() if (size := site.combinations.total()) >= MIN_GROUP_SIZE}
    shares = [by_site[name].membership / size for name, size in shown.items()]
    return subgroups, {
        schema.FINISHED: everyone.finished.round(),
        schema.SUBGROUP_IDS: subgroups.ids,
        schema.SUBGROUP_NAMES: names,
        schema.COMBINATIONS: subgroups.combinations,
        schema.SUBGROUP_SIZES: engine.total(size_subgroups, shards, subgroups),
        schema.EXACT_SIZES: [counts[bytes(combination.astype(np.uint8))] for combination in subgroups.combinations],
        schema.SITES: np.array(list(shown), object),
        schema.SITE_SHARES: np.reshape(shares, (len(shown), posterior.columns.shape[1])),
    }


def store_checks(engine: Engine, posterior: Posterior) -> Stored:
    checks = engine.total(check_forecasts, checking_sample(engine.cohort), posterior)
    cells = max(checks.cells, 1)
    return {
        schema.COVERAGES: COVERAGES,
        schema.COVERED: checks.covered / cells,
        schema.BINS: checks.bins[:, checks.bins[0] >= MIN_BAND_CELLS],
        schema.HELD_OUT_CELLS: checks.cells,
        schema.HELD_OUT_LOG_DENSITY: checks.log_density / cells,
    }


def store_tasks(by_site: dict[str, TaskTotals]) -> Stored:
    """A site of very few children is counted only together with others of its kind."""
    few = [tasks for tasks in by_site.values() if tasks.n_subjects < MIN_GROUP_SIZE]
    by_site = {site: tasks for site, tasks in by_site.items() if tasks.n_subjects >= MIN_GROUP_SIZE}
    if few and (add_all(few).n_subjects >= MIN_GROUP_SIZE or not by_site):
        by_site[PACKED] = add_all(few)
    return {
        schema.COUNTED_SITES: list(by_site),
        schema.OBSERVED: [tasks.observed for tasks in by_site.values()],
        schema.IN_PROGRESS: [tasks.in_progress for tasks in by_site.values()],
        schema.SUBJECTS: [tasks.n_subjects for tasks in by_site.values()],
    }
