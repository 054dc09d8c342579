"""Relating classes to other variables, with the Bolck-Croon-Hagenaars correction for misclassification."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bnp_dask.numerics.normal import Z95
from bnp_dask.runs import queries
from bnp_dask.runs.per_subject import MEMBERSHIP
from bnp_dask.runs.run import Run
from bnp_dask.trajectories.evaluation.classification import classify
from bnp_storage.errors import InputError
from bnp_storage.layout import Layout
from bnp_storage.stores.block import NO_SITE
from bnp_storage.tables.rows import read_rows

MAX_LEVELS = 50


def class_sums(membership: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What the correction needs, in a form that adds across sites. `values` is (subject, variable).

    Returns the confusion matrix, and by likeliest class the sums of products of [1, values].
    """
    classified = ~np.isnan(membership[:, 0])
    membership, values = membership[classified], values[classified]
    padded, assigned = np.column_stack([np.ones(len(values)), values]), membership.argmax(axis=1)
    return classify(membership).confusion, np.array(
        [padded[assigned == k].T @ padded[assigned == k] for k in range(membership.shape[1])]
    )


def corrected_means(confusion: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Each true class's mean and standard error by (class, variable), and the p-value that all classes are alike."""
    if np.linalg.cond(confusion) > 1e8:
        raise InputError("A class is nobody's likeliest among these subjects, so classes cannot be related to them.")
    weights = np.linalg.inv((confusion / confusion.sum(axis=0)).T)
    totals = weights.T @ sums[:, 0]
    means, (n_classes, width) = totals[:, 1:] / totals[:, :1], totals[:, 1:].shape
    centring = np.concatenate([-means[..., None], np.broadcast_to(np.eye(width), (n_classes, width, width))], axis=-1)
    influence = (weights / totals[:, 0])[..., None, None] * centring
    covariance = np.einsum("skvi,sij,slwj->kvlw", influence, sums, influence).reshape(means.size, means.size)
    contrasts = np.kron(np.diff(np.eye(n_classes), axis=0), np.eye(width))
    gaps, spread = contrasts @ means.ravel(), contrasts @ covariance @ contrasts.T
    freedom = np.linalg.matrix_rank(spread, rtol=1e-9, hermitian=True) if n_classes > 1 else 0
    p_value = chdtrc(freedom, gaps @ np.linalg.pinv(spread, rtol=1e-9, hermitian=True) @ gaps) if freedom else np.nan
    return means, np.sqrt(np.maximum(np.diag(covariance), 0)).reshape(means.shape), float(p_value)


def relation_table(
    variable: str, levels: Sequence[str], ids: np.ndarray, confusion: np.ndarray, sums: np.ndarray
) -> pd.DataFrame:
    means, errors, p_value = corrected_means(confusion, sums)
    mean, se = means.T.ravel(), errors.T.ravel()
    keys = {"variable": variable, "level": np.repeat(levels, len(ids)), "component": np.tile(ids, len(levels))}
    figures = {"mean": mean, "se": se, "lower": mean - Z95 * se, "upper": mean + Z95 * se}
    return pd.DataFrame(keys | figures | {"p_value": p_value, "subjects": int(sums[:, 0, 0].sum())})


def relate(run: Run, source: Any, variables: Sequence[str], layout: Layout) -> pd.DataFrame:
    """A number gives its mean in each class, and a category each level's share."""
    run.require("trajectories", "Relating classes to other variables")
    store, keys = run.require_subjects(), queries.key_names(layout)
    rows = read_rows(source, layout, text=keys, values=variables, optional=keys[1:], categories=layout.text)
    sites = rows.parsed[keys[1]] if keys[-1] in rows.parsed and len(keys) > 1 else np.full(len(rows), NO_SITE)
    positions = queries.find_subjects(store, np.asarray(sites, object), rows.parsed[keys[0]].to_numpy(object))
    membership, tables = store.read(slice(0, store.n_subjects), ()).per_subject[MEMBERSHIP], []
    for name in variables:
        seen = (
            pd.DataFrame({"position": positions, "value": rows.parsed[name]})[positions >= 0].dropna().drop_duplicates()
        )
        for row in seen.index[seen["position"].duplicated()][:1]:
            problem = f"'{name}' changes within a subject. Give one value for each, such as the last."
            raise InputError(f"{rows.where(row)}: {problem}", problem)
        if seen.empty or seen["value"].dtype.kind == "M":
            raise InputError(
                f"'{name}' has no number or category for any subject of the run. Check the ids and the column."
            )
        values = seen[["value"]].set_axis([""], axis=1)
        if not pd.api.types.is_numeric_dtype(seen["value"]):
            if seen["value"].nunique() > MAX_LEVELS:
                raise InputError(f"'{name}' has more than {MAX_LEVELS} levels. Group them first.")
            values = pd.get_dummies(seen["value"].astype("category").cat.remove_unused_categories())
        tables.append(
            relation_table(
                name, list(values), run.ids, *class_sums(membership[seen["position"]], values.to_numpy(float))
            )
        )
    return pd.concat(tables, ignore_index=True)
