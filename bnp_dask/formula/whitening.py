"""Making a design matrix's columns orthonormal over the cohort, from summaries that add."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bnp_dask.engine.summary import Summary
from bnp_storage.errors import InputError
from bnp_storage.labels import listed

COLLINEAR = 1e-9


@dataclass(frozen=True)
class QRFactor(Summary):
    """The R of a QR decomposition of all rows so far. Unlike X'X it keeps full precision."""

    r: np.ndarray
    rows: int

    @classmethod
    def of(cls, matrix: np.ndarray, rows: int | None = None) -> Self:
        padded = np.vstack([matrix, np.zeros((matrix.shape[1],) * 2)])
        return cls(np.asarray(np.linalg.qr(padded, mode="r")), len(matrix) if rows is None else rows)

    def __add__(self, other: Self) -> Self:
        return self.of(np.vstack([self.r, other.r]), self.rows + other.rows)

    def take(self, columns: list[int]) -> Self:
        return self.of(self.r[:, columns], self.rows)

    def independent(self) -> list[int]:
        """The columns that earlier ones do not give."""
        kept: list[int] = []
        for j, norm in enumerate(np.linalg.norm(self.r, axis=0)):
            if abs(self.take([*kept, j]).r[-1, -1]) > np.sqrt(COLLINEAR) * norm:
                kept.append(j)
        return kept

    def whitening(self, names: list[str], where: str) -> np.ndarray:
        """The upper triangular matrix that makes the columns orthogonal, with a mean square of 1."""
        r = self.r * np.where(np.diag(self.r) < 0, -1, 1)[:, None]
        norms = np.linalg.norm(r, axis=0)
        for j in np.flatnonzero(np.diag(r) <= COLLINEAR * norms)[:1]:
            weights = np.abs(np.linalg.solve(r[:j, :j], r[:j, j])) * norms[:j]
            others = [name for name, weight in zip(names, weights, strict=False) if weight > 1e-6 * norms[j]]
            cause = f"is collinear with {listed(others)}" if others else "is zero on every row"
            raise InputError(f"The term {names[j]} {cause}. Take one out of {where}.")
        return np.linalg.inv(r / np.sqrt(self.rows))
