"""What can be asked of a run of patterns."""

from bnp_dask.patterns.queries.forecasts import predict
from bnp_dask.patterns.queries.membership import assign, groups_of
from bnp_dask.patterns.queries.new_data import check_new, ingest_new, variables_of

__all__ = ["assign", "check_new", "groups_of", "ingest_new", "predict", "variables_of"]
