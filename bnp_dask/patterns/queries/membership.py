"""The patterns and subgroups of any children."""

from collections.abc import Iterable, Iterator

import pandas as pd

from bnp_dask.patterns.evaluation.subgroups import ByPattern, Subgroups
from bnp_dask.patterns.queries.new_data import as_fitted
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.results.draws import read_posterior
from bnp_dask.runs import queries
from bnp_dask.runs.run import Run
from bnp_storage.stores.block import Block


def groups_of(run: Run) -> ByPattern:
    return ByPattern(run.ids, Subgroups(schema.COMBINATIONS.read(run.tree), schema.SUBGROUP_IDS.read(run.tree)))


def assign(run: Run, blocks: Iterable[Block]) -> Iterator[pd.DataFrame]:
    posterior, subgroups = read_posterior(run.tree), groups_of(run).subgroups

    def members(block: Block) -> pd.DataFrame:
        membership = posterior.membership(posterior.encoding.known_cells(as_fitted(block, posterior.encoding)))
        return queries.members_table(run, block, membership, subgroups(membership))

    return queries.in_parallel(members, blocks)
