"""Each site's shares, and leave-one-site-out validation: do the classes learned elsewhere hold at each site?"""

from dataclasses import replace

import numpy as np
import pandas as pd

from bnp_dask.engine.resident import Resident
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.evaluation import shares
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.global_step import at_means
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.local_step import View, responsibilities_of, statistics_of
from bnp_dask.trajectories.inference.state import Expectations, Fits

CYCLES = 8
TOLERANCE = 0.5
MIN_AGREEMENT = 0.8


def count_subjects(resident: Resident, design: Design) -> int:
    return statistics_of(resident, design).n_subjects


def site_shares(ascent: Ascent, mixture: Mixture, pooled: np.ndarray) -> dict[str, np.ndarray]:
    """Of the sites that have enough subjects with data."""

    def measure(now: dict[str, np.ndarray]) -> dict[str, shares.ShareSums]:
        return ascent.engine.by_site(shares.sum_site, ascent.shards, [(mixture, now)])[0]

    (subjects,) = ascent.engine.by_site(count_subjects, ascent.shards, [(ascent.design,)])
    found = shares.refit_shares(measure, dict.fromkeys(ascent.engine.cohort.sites, pooled))
    return {site: figures for site, figures in found.items() if subjects[site] >= MIN_GROUP_SIZE}


def judge_site(
    resident: Resident, design: Design, grouping: Grouping, models: dict[str, tuple[Expectations, ...]]
) -> np.ndarray:
    """Subjects, the log density under the classes from elsewhere and under one class, and the agreement."""
    statistics = statistics_of(resident, design)
    elsewhere, here, single = (responsibilities_of(statistics, design, model) for model in models[resident.shard.site])
    agreeing = (grouping.total(elsewhere[0]).argmax(axis=1) == grouping.total(here[0]).argmax(axis=1)).sum()
    return np.array([len(single[1]), elsewhere[1].sum(), single[1].sum(), agreeing])


def leave_one_site_out(
    ascent: Ascent, fits: Fits, grouping: Grouping, single: Ascent, one_class: Fits, sites: list[str]
) -> pd.DataFrame:
    """Refit from the whole fit, once without each site and once on that site alone."""
    only = {site: np.array(sites, object) == site for site in ascent.engine.cohort.sites}
    others = {site: ~chosen for site, chosen in only.items()}

    def refit(base: Ascent, start: Fits, seen: dict[str, np.ndarray]) -> Expectations:
        each = replace(base.rough, view=View(seen))
        found = each.climb(each.start(start.expected[np.zeros(len(sites), int)]), CYCLES, TOLERANCE)
        return at_means(found.expected, found.factors.counts)

    # Both take their shares from elsewhere, so that only a difference in the classes themselves lowers the agreement.
    elsewhere = refit(ascent, fits, others)
    here = refit(ascent, fits, only).replace(log_shares=elsewhere.log_shares)
    models = [elsewhere, here, refit(single, one_class, others)]
    by_site = {site: tuple(model[[place]] for model in models) for place, site in enumerate(sites)}
    shards = [shard for shard in ascent.shards if shard.site in by_site]
    (sums,) = ascent.engine.by_site(judge_site, shards, [(ascent.design, grouping, by_site)])
    count, classes, one, agreeing = np.array([sums[site] for site in sites]).T
    gain, agreement = (classes - one) / count, agreeing / count
    holds = ((gain > 0) | (grouping.n_classes == 1)) & (agreement >= MIN_AGREEMENT)
    figures = {"gain_over_one_class": gain, "agreement": agreement, "holds": holds}
    return pd.DataFrame({"site": sites, "subjects": count.astype(int), **figures})
