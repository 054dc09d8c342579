"""The patterns and subgroups of any children."""

from collections.abc import Iterator

import pandas as pd

from bnp_dask.patterns.evaluation.subgroups import Subgroups
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.results.draws import read_posterior
from bnp_dask.runs import queries
from bnp_dask.runs.run import Run
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import Ragged


def assign(run: Run, store: Ragged) -> Iterator[pd.DataFrame]:
    posterior, subgroups = (
        read_posterior(run.tree),
        Subgroups(schema.COMBINATIONS.read(run.tree), schema.SUBGROUP_IDS.read(run.tree)),
    )

    def members(block: Block) -> pd.DataFrame:
        membership = posterior.membership(posterior.encoding.known_cells(block))
        return queries.members_table(run, block, membership, subgroups(membership))

    return queries.in_parallel(members, queries.blocks_of(store))
