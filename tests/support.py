"""Helpers that the models' tests share."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from bnp_dask.engine.loop import Engine, Home
from bnp_dask.engine.runner import InProcess
from bnp_dask.engine.shards import POOLED, Cohort, sites_of
from bnp_dask.relations.correction import Sample, corrected_means, sum_samples
from bnp_storage.ingest import ingest


def engine_on(kind, table, folder, **options):
    cohort = Cohort(sites_of(ingest(kind, table, folder / "cohort", **options)))
    return Engine(cohort, {POOLED: Home(InProcess(), str(folder / "run"))})


def pair_patterns(model, loadings):
    """For each planted pattern, the id of the found one that matches it, and their cosine."""
    found = model.components_.pivot(index="task", columns="component", values="mean").loc[loadings.index]
    unit = [table.to_numpy() / np.linalg.norm(table, axis=0) for table in (loadings, found)]
    cosines = unit[0].T @ unit[1]
    planted, ours = linear_sum_assignment(cosines, maximize=True)
    return found.columns[ours].tolist(), cosines[planted, ours]


def pair_classes(model, classes):
    """For each planted class, the id of the found one that matches it; and the share of subjects who agree."""
    table = pd.crosstab(classes, model.members_.set_index("subject")["component"].reindex(classes.index))
    planted, ours = linear_sum_assignment(table, maximize=True)
    return table.columns[ours].tolist(), table.to_numpy()[planted, ours].sum() / len(classes)


def corrected(chances, values, adjusters=None):
    """Each group's means of `values` (subject, variable)."""
    adjusters = values[:, :0] if adjusters is None else adjusters
    samples = {0: Sample(chances, chances, np.ones(len(values)), adjusters, values)}
    return corrected_means(lambda regressions: sum_samples(samples, regressions, 1))[0]
