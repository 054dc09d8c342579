"""The classes of new subjects."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bnp_dask.runs import queries
from bnp_dask.runs.run import Run
from bnp_dask.trajectories.allocation.base import shares_of
from bnp_dask.trajectories.evaluation import shares
from bnp_dask.trajectories.evaluation.classification import likeliest
from bnp_dask.trajectories.inference.local_step import membership_of
from bnp_dask.trajectories.inference.state import Expectations
from bnp_dask.trajectories.queries.new_data import as_fitted
from bnp_dask.trajectories.results.posterior import Posterior
from bnp_dask.trajectories.results.tables import site_table
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import Ragged


def _membership(posterior: Posterior, model: Expectations, block: Block) -> np.ndarray:
    return membership_of(posterior.design.rows(as_fitted(block, posterior.design.recipe)), posterior.design, model)


def _members(run: Run, block: Block, membership: np.ndarray) -> pd.DataFrame:
    return queries.members_table(run, block, membership, likeliest(run.ids, membership))


def assign(run: Run, store: Ragged) -> Iterator[pd.DataFrame]:
    posterior = Posterior.from_tree(run.tree)
    return queries.in_parallel(
        lambda block: _members(run, block, _membership(posterior, posterior.model, block)), queries.blocks_of(store)
    )


def assign_with_new_shares(run: Run, store: Ragged) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The members, and the shares: the classes stay as they are, and each new site gets shares of its own."""
    posterior = Posterior.from_tree(run.tree)
    even = posterior.model.with_even_shares()
    parts = queries.in_parallel(lambda block: _membership(posterior, even, block), queries.blocks_of(store))
    likelihoods = np.vstack(list(parts))
    by_site = {site.name: likelihoods[site.start : site.stop] for site in store.sites}
    start = dict.fromkeys(by_site, shares_of(posterior.counts))
    found = shares.refit_shares(lambda now: {site: shares.share_sums(by_site[site], now[site]) for site in now}, start)
    membership = np.vstack([shares.under_shares(by_site[site], found[site][0]) for site in by_site])
    table, everyone = site_table(found, run.ids), store.read(slice(0, store.n_subjects), ())
    return _members(run, everyone, membership), table if store.has_sites else table.drop(columns="site")
