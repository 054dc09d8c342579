"""Cohorts, checkpoints and their commits, in Zarr."""
