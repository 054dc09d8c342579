"""What can be asked of a run of trajectories, or of its prior."""

from bnp_dask.trajectories.queries.forecasts import predict
from bnp_dask.trajectories.queries.membership import assign, assign_with_new_shares, groups_of
from bnp_dask.trajectories.queries.new_data import check_new, ingest_new, variables_of

__all__ = ["assign", "assign_with_new_shares", "check_new", "groups_of", "ingest_new", "predict", "variables_of"]
