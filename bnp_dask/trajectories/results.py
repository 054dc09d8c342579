"""A finished search, in the user's units: the nodes of `model.zarr`, and the run's tables."""

import numpy as np
import pandas as pd
import xarray as xr

from bnp_dask.runs import FEW
from bnp_dask.trajectories import assessment
from bnp_dask.trajectories.assessment import Checks, Classification
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.posterior import Z95, Posterior
from bnp_dask.trajectories.state import Expectations

CHAINS, DRAWS = 1, 1000


def labels(names: list[str]) -> np.ndarray:
    return np.array(names, object)


def posterior_node(design: Design, draws: Expectations, ids: np.ndarray) -> xr.Dataset:
    """Independent draws from the corrected posterior, laid out as one chain for ArviZ."""
    targets, split = design.recipe.targets, design.recipe.n_continuous
    variables = {
        "coefficients": (("component", "target", "term"), design.user_coefficients(draws.means)),
        "shares": (("component",), np.exp(draws.log_shares)),
    }
    coords = {"component": ids, "target": labels(targets), "term": labels(design.terms)}
    if split:
        variables["residual_sd"] = (("component", "continuous"), design.scales[:split] / np.sqrt(draws.precision))
        coords["continuous"] = labels(targets[:split])
    if design.random_terms:
        effects = design.user_effects(np.linalg.inv(draws.effect_precision))
        variables["effect_covariance"] = (("continuous", "effect", "effect_b"), effects)
        coords |= dict.fromkeys(("effect", "effect_b"), labels(design.random_terms))
    by_chain = {
        name: (("chain", "draw", *dims), a.reshape(CHAINS, DRAWS, *a.shape[1:]))
        for name, (dims, a) in variables.items()
    }
    return xr.Dataset(by_chain, coords | {"chain": np.arange(CHAINS), "draw": np.arange(DRAWS)})


def read_draws(tree: xr.DataTree, design: Design, count: int) -> Expectations:
    """Some of the stored draws, in inner units."""
    split, size = design.recipe.n_continuous, len(design.random_terms)
    draws = {name: values.to_numpy()[0, :count] for name, values in tree["posterior"].data_vars.items()}
    return Expectations.at_point(
        draws["shares"],
        design.inner_coefficients(draws["coefficients"]),
        (design.scales[:split] / draws.get("residual_sd", np.zeros((*draws["shares"].shape, 0)))) ** 2,
        design.inner_effects(draws.get("effect_covariance", np.zeros((count, split, size, size)))),
    )


def components_node(posterior: Posterior, draws: xr.Dataset, classification: Classification) -> xr.Dataset:
    design, dims = posterior.design, ("component", "target", "term")
    variance = np.vecdot(design.to_user @ posterior.covariances, design.to_user)
    sd = design.scales[:, None] * np.sqrt(np.maximum(variance, 0))
    variables = {
        "mean": (dims, design.user_coefficients(posterior.model.means[0])),
        "sd": (dims, sd),
        "shared": (("term",), design.shared),
        "confusion": (("assigned", "component"), classification.confusion),
        "certainty": (("band",), classification.certainty),
    }
    return xr.Dataset(variables, {name: draws[name].to_numpy() for name in dims})


def checks_node(checks: Checks, time: str | None, span: tuple[float, float]) -> xr.Dataset:
    """Neighbouring time bins are pooled until they hold enough visits to describe no one."""
    dims = ("sum", "component", "target", "time")
    edges = np.linspace(*span, assessment.TIME_BINS + 1)
    centres = (edges[1:] + edges[:-1]) / 2
    visits = checks.observed[0].sum(axis=1)
    reached = np.cumsum(visits, axis=1) / np.maximum(visits.sum(axis=1, keepdims=True), 1e-12)
    follow_up = np.column_stack(
        [
            edges[(reached < 0.005).sum(axis=1).clip(max=len(centres) - 1)],
            edges[(reached < 0.99).sum(axis=1).clip(max=len(centres) - 1) + 1],
        ]
    )
    variables = {
        "observed": (dims, _pooled(checks.observed, checks.subjects, centres)),
        "residuals": (("sum", "target", "time"), _pooled(checks.residuals, checks.subjects.sum(axis=0), centres)),
        "histogram": (("target", "residual"), checks.histogram),
        "follow_up": (("component", "end"), follow_up),
        "pairs": (("target",), checks.pairs[0]),
        "correlation": (("target",), checks.pairs[1] / np.maximum(checks.pairs[0], 1)),
    }
    middles = (assessment.RESIDUAL_EDGES[1:] + assessment.RESIDUAL_EDGES[:-1]) / 2
    return xr.Dataset(
        variables, {"sum": labels(["visits", "total", "squares", "time"]), "residual": middles}, {"time": time}
    )


def _pooled(sums: np.ndarray, leaving: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Adds the sum of the times. Bins that were pooled into a later one are 0.

    So are those by which all but a few subjects have left, since one subject's visits could fill them.
    """
    followed = np.cumsum(leaving[..., ::-1], axis=-1)[..., ::-1]
    sums = np.concatenate([sums, sums[:1] * centres]) * (followed >= FEW)
    enough, pooled, carried = (
        np.maximum(FEW, sums[0].sum(axis=-1) / 16),
        np.zeros_like(sums),
        np.zeros(sums.shape[:-1]),
    )
    for t in range(len(centres)):
        carried += sums[..., t]
        ready = carried[0] >= (enough if t < len(centres) - 1 else FEW)
        pooled[..., t], carried = carried * ready, carried * ~ready
    return pooled


def coefficient_table(found: xr.Dataset, design: Design) -> pd.DataFrame:
    typed = found.sel(target=[node.text for node in design.recipe.formulas.targets])
    table = typed[["mean", "sd"]].to_dataframe(["component", "target", "term"]).reset_index()
    return table.assign(lower=table["mean"] - Z95 * table["sd"], upper=table["mean"] + Z95 * table["sd"])


def _bounds(values: xr.DataArray) -> np.ndarray:
    return np.quantile(values.to_numpy().reshape(CHAINS * DRAWS, *values.shape[2:]), [0.025, 0.975], axis=0)


def class_table(draws: xr.Dataset, classification: Classification) -> pd.DataFrame:
    """With the average posterior probability, and the odds of correct classification."""
    confusion = classification.confusion
    assigned, shares = confusion.sum(axis=1), confusion.sum(axis=0) / confusion.sum()
    lower, upper = _bounds(draws["shares"])
    with np.errstate(divide="ignore", invalid="ignore"):
        average = np.minimum(np.diag(confusion) / assigned, 1)
        odds = average / (1 - average) * (1 - shares) / shares
    columns = {"size": assigned.round().astype(int), "share": shares, "lower": lower, "upper": upper}
    quality = {"average_probability": average, "odds_of_correct": np.minimum(odds, 1e6)}
    return pd.DataFrame({"component": draws["component"].to_numpy(), **columns, **quality})


def variance_table(design: Design, model: Expectations, draws: xr.Dataset) -> pd.DataFrame:
    rows, split = [], design.recipe.n_continuous
    if split:
        spreads, bounds = design.scales[:split] / np.sqrt(model.precision[0]), _bounds(draws["residual_sd"])
        for k, d in np.ndindex(spreads.shape):
            rows.append(
                (
                    draws["component"][k].item(),
                    design.recipe.targets[d],
                    "residual_sd",
                    None,
                    None,
                    spreads[k, d],
                    *bounds[:, k, d],
                )
            )
    if design.random_terms:
        effects, bounds = (
            design.user_effects(np.linalg.inv(model.effect_precision[0])),
            _bounds(draws["effect_covariance"]),
        )
        for d, a, b in np.argwhere(np.triu(np.ones(effects.shape))):
            kind, terms = (
                "random_variance" if a == b else "random_covariance",
                (design.random_terms[a], design.random_terms[b]),
            )
            rows.append((None, design.recipe.targets[d], kind, *terms, effects[d, a, b], *bounds[:, d, a, b]))
    table = pd.DataFrame(
        rows, columns=["component", "target", "parameter", "term", "other_term", "mean", "lower", "upper"]
    )
    return table.astype({"component": "Int64"})


def site_table(by_site: dict[str, np.ndarray], ids: np.ndarray) -> pd.DataFrame:
    rows = [(site, name, *row) for site, figures in by_site.items() for name, row in zip(ids, figures.T, strict=True)]
    return pd.DataFrame(rows, columns=["site", "component", "share", "lower", "upper"])
