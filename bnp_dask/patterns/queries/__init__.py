"""What can be asked of a run of patterns."""

from bnp_dask.patterns.queries.forecasts import predict
from bnp_dask.patterns.queries.membership import assign
from bnp_dask.patterns.queries.new_data import check_new, ingest_new

__all__ = ["assign", "check_new", "ingest_new", "predict"]
