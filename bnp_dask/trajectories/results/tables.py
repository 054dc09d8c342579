"""The run's tables, in the user's units."""

import numpy as np
import pandas as pd

from bnp_dask.numerics.normal import interval
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.evaluation.classification import Classification
from bnp_dask.trajectories.inference.state import Expectations
from bnp_dask.trajectories.parameters.covariance import EFFECTS
from bnp_dask.trajectories.parameters.precision import RESIDUAL
from bnp_dask.trajectories.results.draws import differs_by_class, family_parameters, in_user_units
from bnp_dask.trajectories.results.posterior import Posterior

MAX_ODDS = 1e6


def _bounds(draws: np.ndarray) -> np.ndarray:
    return np.quantile(draws, [0.025, 0.975], axis=0)


def coefficient_table(posterior: Posterior, ids: np.ndarray, key: str = "component") -> pd.DataFrame:
    (mean, sd), design = posterior.coefficients(), posterior.design
    keys = pd.MultiIndex.from_product([ids, design.recipe.targets, design.terms], names=[key, "target", "term"])
    return pd.DataFrame(interval(mean.ravel(), sd.ravel()), keys).reset_index()


def band_table(posterior: Posterior, ids: np.ndarray) -> pd.DataFrame:
    table = coefficient_table(posterior.of_bands(), 1 + np.arange(len(posterior.counts)), "band")
    places, spreads = table["band"].to_numpy() - 1, in_user_units(posterior.design, posterior.model, RESIDUAL)
    table.insert(1, "component", ids[posterior.grouping.classes[places]])
    table.insert(2, "share", (posterior.counts / posterior.counts.sum())[places])
    keys = zip(table["target"], places, strict=True)
    return table.assign(residual_sd=[spreads[target][0, k] if target in spreads else np.nan for target, k in keys])


def class_table(
    ids: np.ndarray, posterior: Posterior, draws: Expectations, classification: Classification, recurrence: np.ndarray
) -> pd.DataFrame:
    """With the average posterior probability, and the odds of correct classification."""
    confusion = classification.confusion
    assigned, shares = confusion.sum(axis=1), confusion.sum(axis=0) / confusion.sum()
    bands, joint = np.bincount(posterior.grouping.classes), posterior.design.joint
    in_population = posterior.grouping.total(posterior.counts / posterior.counts.sum())
    lower, upper = _bounds(np.exp(draws.log_shares))
    with np.errstate(divide="ignore", invalid="ignore"):
        average = np.minimum(np.diag(confusion) / assigned, 1)
        odds = average / (1 - average) * (1 - shares) / shares
    columns = {
        "size": assigned.round().astype(int),
        "share": in_population if joint and joint.submodels.weights else shares,
        "lower": lower,
        "upper": upper,
    }
    quality = {"average_probability": average, "odds_of_correct": np.minimum(odds, MAX_ODDS)}
    return pd.DataFrame({"component": ids, **columns, **quality, "bands": bands, "recurrence": recurrence})


def variance_table(design: Design, ids: np.ndarray, model: Expectations, draws: Expectations) -> pd.DataFrame:
    def figures(parameter: str) -> dict[str, np.ndarray]:
        """By target: the mean and its bounds, on the first axis."""
        means, drawn = (in_user_units(design, models, parameter) for models in (model, draws))
        return {target: np.concatenate([means[target], _bounds(drawn[target])]) for target in means}

    spreads, rows = figures(RESIDUAL), []
    for k, name in enumerate(ids):
        rows += [(name, target, "residual_sd", None, None, *values[:, k]) for target, values in spreads.items()]
    drawn = family_parameters(design, draws)
    for key, means in family_parameters(design, model).items():
        values = np.concatenate([means, _bounds(drawn[key])])
        rows += [
            (name, *key, None, *values[:, k]) for k, name in enumerate(ids if differs_by_class(values) else [None])
        ]
    terms = {outcome.name: outcome.units.random.terms for outcome in design.outcomes}
    for target, values in figures(EFFECTS).items():
        for k, name in enumerate(ids if differs_by_class(values) else [None]):
            for a, b in zip(*np.triu_indices(len(terms[target])), strict=True):
                kind = "random_variance" if a == b else "random_covariance"
                rows.append((name, target, kind, terms[target][a], terms[target][b], *values[:, k, a, b]))
    columns = ["component", "target", "parameter", "term", "other_term", "mean", "lower", "upper"]
    return pd.DataFrame(rows, columns=columns).astype({"component": "Int64"})


def site_table(by_site: dict[str, np.ndarray], ids: np.ndarray) -> pd.DataFrame:
    rows = [(site, name, *row) for site, figures in by_site.items() for name, row in zip(ids, figures.T, strict=True)]
    return pd.DataFrame(rows, columns=["site", "component", "share", "lower", "upper"])
