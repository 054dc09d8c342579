"""The classes of new subjects."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from bnp_dask.runs import queries
from bnp_dask.runs.run import Run
from bnp_dask.trajectories.evaluation import shares
from bnp_dask.trajectories.evaluation.classification import BAND, ByClass, likeliest, likeliest_band
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.local_step import membership_of
from bnp_dask.trajectories.queries.new_data import as_fitted
from bnp_dask.trajectories.results.posterior import Posterior
from bnp_dask.trajectories.results.tables import site_table
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import Ragged


def _in_bands(mixture: Mixture, block: Block) -> np.ndarray:
    return membership_of(as_fitted(block, mixture.design), mixture.design, mixture.bands)


def _members(run: Run, block: Block, grouping: Grouping, in_bands: np.ndarray) -> pd.DataFrame:
    membership, bands = grouping.total(in_bands), {BAND: likeliest_band(grouping, in_bands)}
    return queries.members_table(run, block, membership, likeliest(run.ids, membership), **bands)


def groups_of(run: Run) -> ByClass:
    return ByClass(run.ids, Posterior.from_tree(run.tree).mixture)


def assign(run: Run, blocks: Iterable[Block]) -> Iterator[pd.DataFrame]:
    mixture = Posterior.from_tree(run.tree).mixture
    return queries.in_parallel(lambda block: _members(run, block, mixture.grouping, _in_bands(mixture, block)), blocks)


def assign_with_new_shares(run: Run, store: Ragged) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The members, and the shares: the classes stay as they are, and each new site gets shares of its own."""
    posterior = Posterior.from_tree(run.tree)
    even, grouping = posterior.mixture.with_even_shares(), posterior.grouping
    parts = queries.in_parallel(lambda block: _in_bands(even, block), queries.blocks_of(store))
    likelihoods = np.vstack(list(parts))
    by_site = {site.name: likelihoods[site.start : site.stop] for site in store.sites}
    by_class = {site: grouping.total(values) for site, values in by_site.items()}
    start = dict.fromkeys(by_site, posterior.shares)
    found = shares.refit_shares(lambda now: {site: shares.share_sums(by_class[site], now[site]) for site in now}, start)
    in_bands = np.vstack([shares.under_shares(by_site[site], found[site][0, grouping.classes]) for site in by_site])
    table, everyone = site_table(found, run.ids), store.everyone()
    return _members(run, everyone, grouping, in_bands), table if store.has_sites else table.drop(columns="site")
