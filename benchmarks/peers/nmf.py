"""scikit-learn's NMF (KL) on the mean-filled matrix, at several ranks: nmf.py TRAIN TEST OUT K..."""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.decomposition import NMF


def filled(train: pd.DataFrame) -> pd.DataFrame:
    matrix = train.pivot(index="subject", columns="task", values="count").astype(float)
    return matrix.fillna(matrix.mean())


def factorise(matrix: pd.DataFrame, rank: int) -> tuple[np.ndarray, np.ndarray]:
    model = NMF(rank, beta_loss="kullback-leibler", solver="mu", init="nndsvda", random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return model.fit_transform(matrix), model.components_


if __name__ == "__main__":
    train, test = (pd.read_csv(path) for path in sys.argv[1:3])
    matrix = filled(train)
    rows, columns = matrix.index.get_indexer(test["subject"]), matrix.columns.get_indexer(test["task"])
    predictions = {}
    for rank in map(int, sys.argv[4:]):
        weights, parts = factorise(matrix, rank)
        known = np.vecdot(weights[rows], parts.T[columns])
        predictions[f"rank_{rank}"] = np.where(rows >= 0, known, matrix.mean().to_numpy()[columns])
    np.savez(sys.argv[3], **predictions)
