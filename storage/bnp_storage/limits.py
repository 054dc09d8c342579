"""Bounds well above real use. Input beyond them is nearly always a wrong column."""

MAX_LEVELS = 10_000
"""Tasks, sites, or levels of one category."""
MAX_VARIABLES = 2_000
"""Columns read from a table of visits."""
MAX_COUNT = 1_000_000_000
