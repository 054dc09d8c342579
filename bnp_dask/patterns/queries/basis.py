"""What a forecast rests on."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bnp_dask.patterns.model.cells import Cells
from bnp_dask.patterns.model.encoding import CountEncoding
from bnp_dask.wording import counted
from bnp_storage.stores.block import Block

EXTRAPOLATION, UNKNOWN_CHILD, UNKNOWN_TASK = "extrapolation", "unknown child", "unknown task"
BASES = ("own counts", EXTRAPOLATION, "covariates", UNKNOWN_CHILD, UNKNOWN_TASK)


def basis_codes(
    extrapolated: np.ndarray,
    block: Block,
    cells: Cells,
    encoding: CountEncoding,
    children: np.ndarray,
    tasks: np.ndarray,
) -> np.ndarray:
    """By row, places in `BASES`. The gravest doubt is the one that is named."""
    no_counts = (np.diff(cells.offsets) == 0)[children]
    described = encoding.covariates.complete(block)[children] & bool(encoding.covariates.names)
    return np.select([tasks >= len(encoding.tasks), no_counts & ~described, no_counts, extrapolated], [4, 3, 2, 1], 0)


def basis_column(codes: np.ndarray) -> pd.Categorical:
    """NaN is a row with no forecast."""
    return pd.Categorical.from_codes(np.nan_to_num(codes, nan=BASES.index(UNKNOWN_TASK)).astype(int), BASES)


def note_unknown(basis: pd.Series, say: Callable[[str], None]) -> None:
    """Only counts are told, since a note may reach a log."""
    for kind, meaning in (
        (UNKNOWN_CHILD, "a child with no counts here, and the population's forecast"),
        (UNKNOWN_TASK, "a task that the fit has not seen"),
    ):
        if rows := int((basis == kind).sum()):
            say(f"Note: {counted(rows, 'row')} with {meaning}. `basis` says '{kind}' there. Check the spelling.")
