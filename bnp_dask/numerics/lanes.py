"""The width of a vectorised loop."""

from bnp_dask.numerics.jit import helper

LANES = 16
"""Loops of this fixed length compile to straight vector code."""


@helper
def padded(size: int) -> int:
    """Rounded up to whole vectors."""
    return (size + LANES - 1) // LANES * LANES
