"""Matching components one to one, and the ids that follow from it."""

import numpy as np


def match(similarity: np.ndarray, least: float) -> np.ndarray:
    """For each row, the column paired with it, or -1. No pair is less similar than `least`."""
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(np.where(similarity >= least, similarity, 0), maximize=True)
    paired = np.full(len(similarity), -1)
    paired[rows] = np.where(similarity[rows, columns] >= least, columns, -1)
    return paired


def name_components(sizes: np.ndarray, inherited: np.ndarray, last_id: int) -> np.ndarray:
    """Keep each inherited id, and number the components with none (0) by falling size, after `last_id`."""
    ids = inherited.copy()
    fresh = [k for k in np.argsort(-sizes, kind="stable") if ids[k] == 0]
    ids[fresh] = last_id + 1 + np.arange(len(fresh))
    return ids
