"""What can be asked of a run of patterns."""

from bnp_dask.patterns.queries.forecasts import assign, check_new, ingest_new, predict

__all__ = ["assign", "check_new", "ingest_new", "predict"]
