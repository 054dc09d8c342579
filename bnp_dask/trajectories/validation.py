"""Leave-one-site-out validation: do the classes learned elsewhere hold at each site?"""

from dataclasses import replace

import numpy as np
import pandas as pd

from bnp_dask.engine.resident import Resident
from bnp_dask.trajectories import centre, local
from bnp_dask.trajectories.ascent import Ascent
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.state import Expectations, Fits

CYCLES = 8
TOLERANCE = 0.5
LEAST_AGREEMENT = 0.8


def _judge_site(resident: Resident, design: Design, models: dict[str, tuple[Expectations, ...]]) -> np.ndarray:
    """Subjects, the log density under the classes from elsewhere and under one class, and the agreement."""
    statistics = local.statistics_of(resident, design)
    elsewhere, here, single = (local.chances_of(statistics, model) for model in models[resident.shard.site])
    agreeing = (elsewhere[0].argmax(axis=1) == here[0].argmax(axis=1)).sum()
    return np.array([len(single[1]), elsewhere[1].sum(), single[1].sum(), agreeing])


def leave_one_site_out(ascent: Ascent, fits: Fits, single: Ascent, one_class: Fits, sites: list[str]) -> pd.DataFrame:
    """Refit from the whole fit, once without each site and once on that site alone."""
    only = {site: np.array(sites, object) == site for site in ascent.engine.cohort.sites}
    others = {site: ~chosen for site, chosen in only.items()}

    def refit(base: Ascent, start: Fits, seen: dict[str, np.ndarray]) -> Expectations:
        each, model = replace(base, sites=seen), centre.expectations(start.factors, base.prior)
        found = each.climb(each.start(model[np.zeros(len(sites), int)]), CYCLES, TOLERANCE)
        return centre.at_means(found.factors, base.prior)

    # Both take their shares from elsewhere, so that only a difference in the classes themselves lowers the agreement.
    elsewhere = refit(ascent, fits, others)
    models = [
        elsewhere,
        refit(ascent, fits, only).but(log_shares=elsewhere.log_shares),
        refit(single, one_class, others),
    ]
    by_site = {site: tuple(model[[place]] for model in models) for place, site in enumerate(sites)}
    (sums,) = ascent.engine.by_site(
        _judge_site, [shard for shard in ascent.shards if shard.site in by_site], [(ascent.design, by_site)]
    )
    count, classes, one, agreeing = np.array([sums[site] for site in sites]).T
    gain, agreement = (classes - one) / count, agreeing / count
    holds = ((gain > 0) | (fits.n_classes == 1)) & (agreement >= LEAST_AGREEMENT)
    return pd.DataFrame(
        {
            "site": sites,
            "subjects": count.astype(int),
            "gain_over_one_class": gain,
            "agreement": agreement,
            "holds": holds,
        }
    )
