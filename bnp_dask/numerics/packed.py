"""Symmetric matrices, packed as their upper triangles row by row."""

from functools import cache
from typing import NamedTuple

import numpy as np


class Triangle(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    multiplicity: np.ndarray
    """How often each packed entry stands in the matrix."""
    places: np.ndarray
    """(size, size): where each entry of the matrix is packed."""


@cache
def triangle(size: int) -> Triangle:
    rows, columns = np.triu_indices(size)
    places = np.zeros((size, size), int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return Triangle(rows, columns, np.where(rows == columns, 1.0, 2.0), places)


def packed_size(size: int) -> int:
    return size * (size + 1) // 2


def pack(matrices: np.ndarray) -> np.ndarray:
    entries = triangle(matrices.shape[-1])
    return np.ascontiguousarray(matrices[..., entries.rows, entries.columns])


def pack_for_trace(matrices: np.ndarray) -> np.ndarray:
    """So that a dot product with a packed matrix is the trace of the two's product."""
    return pack(matrices) * triangle(matrices.shape[-1]).multiplicity


def unpack(packed: np.ndarray, size: int) -> np.ndarray:
    return packed[..., triangle(size).places]
