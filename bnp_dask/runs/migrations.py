"""Runs of earlier formats, brought up to date as they are read. Nothing on disk changes.

Cohorts and studies of format 1 are read as they are.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

Json = dict[str, Any]


def upgrade_summary(summary: Json) -> Any:
    if summary["format"] > 1:
        return summary
    summary = summary | {"unmatched": {}, "dates": {}}
    unset: Json = {"compare": [], "adjust": None}
    if summary["model"] == "patterns":
        summary = summary | {"settings": unset | {"covariates": None} | summary["settings"]}
        return summary | {"rare_tasks": 0, "diagnostics": summary["diagnostics"] | {"inherited": False, "halves": 0}}
    families = {name: {"continuous": "gaussian"}.get(kind, kind) for name, kind in summary["targets"].items()}
    terms = summary["settings"]["random"] or "none"
    named = [*summary["settings"]["binary"], *summary["settings"]["continuous"]]
    added = {
        "subjects_without_data": 0,
        "counts_as_one": {},
        "joint": None,
        "families": families,
        "family_source": {name: "named" if name in named else "column" for name in families},
        "log_evidence": summary["elbo"],
        "n_bands": summary["n_components"],
        "time": None,
        "random": {name: terms if family == "gaussian" else "none" for name, family in families.items()},
    }
    variances: Json = {"time": None, "residual_variance": "class", "random_variance": "common"}
    variances |= {"family": [], "bounds": [], "levels": [], "censored": [], **unset}
    variances |= dict.fromkeys(("membership", "weights", "event", "event_time", "entry", "hazard"))
    return added | summary | {"settings": variances | summary["settings"]}


def upgrade_tree(tree: xr.DataTree) -> xr.DataTree:
    summary = tree.attrs["summary"]
    if summary["format"] == 1 and summary["model"] == "trajectories":
        summary = summary | {"counts_as_one": {n: v[1] for n, v in tree["inner"].attrs["recipe"]["binary"].items()}}
        summary["time"] = tree["checks"].attrs["time"]
        _split_outcomes(tree, summary)
        evidence = tree["tables"].attrs["evidence"]
        at = evidence["columns"].index("elbo")
        data = [[*row, row[at]] for row in evidence["data"]]
        tree["tables"].attrs["evidence"] = evidence | {"columns": [*evidence["columns"], "log_evidence"], "data": data}
    if summary["format"] == 1 and summary["model"] == "patterns":
        _add_multipliers(tree)
    tree.attrs["summary"] = upgrade_summary(summary)
    return tree


def _add_multipliers(tree: xr.DataTree) -> None:
    """Format 1 had no pace and no sites' scales. Struggles too rare to move a forecast stand in for its caps."""
    draws, components, subgroups = (tree[name].to_dataset() for name in ("draws", "components", "subgroups"))
    ones, counts = np.ones(draws["dispersion"].shape), tree["tasks"]
    tree["draws"] = draws.assign(
        struggle=(("sample", "task"), ones * 1e-5 * (not draws.attrs["poisson"])),
        site_paces=(("sample", "site"), ones[:, :1]),
        site_scales=(("sample", "site", "task"), ones[:, None]),
        pace_slopes=(("sample", "covariate"), ones[:, :0]),
    ).assign_attrs(covariates={}, sites=[""], site_sizes=[1], paced=False, stated_floor=draws.attrs["floor"])
    finished = (counts["observed"] - counts["in_progress"]).sum("site").to_numpy()
    tree["components"] = components.assign(
        finished=(("task", "group"), np.outer(finished, np.append(1, components["prevalence_mean"])))
    )
    ids = components["component"].to_numpy()
    names = [" + ".join(map(str, ids[has])) or "none" for has in subgroups["combinations"].to_numpy()]
    numbers = {name: number for number, name in enumerate(names, 1)}
    tree["subgroups"] = subgroups.assign_coords(subgroup=list(numbers.values())).assign_attrs(names=numbers)


def _split_outcomes(tree: xr.DataTree, summary: Json) -> None:
    """Format 1 stacked the targets in each array, the continuous ones first, and gave them all one design."""
    import xarray as xr

    attrs = tree["inner"].attrs
    ends = np.cumsum([np.prod(shape, dtype=int) for _, shape in attrs["shapes"]])
    parts = np.split(tree["inner"]["values"].to_numpy(), ends[:-1])
    old = {name: part.reshape(shape) for (name, shape), part in zip(attrs["shapes"], parts, strict=True)}
    recipe, outcomes = attrs["recipe"] | {"constant": [], "traits": {}}, []
    binary = recipe.pop("binary")
    arrays = {"log_shares": old["expected_log_shares"][0], "counts": old["factor_counts"][0]}
    arrays["classes"] = np.arange(len(arrays["counts"]))
    for d, name in enumerate(summary["targets"]):
        own = _coefficients(old, d) | ({} if name in binary else _variances(old, d))
        arrays |= {f"{d}/{key}": values for key, values in own.items()}
        outcomes.append(
            {
                "name": name,
                "family": "binary" if name in binary else "gaussian",
                "levels": binary.get(name, []),
                "learned": {},
                "terms": attrs["terms"],
                "random_terms": [] if name in binary else attrs["random_terms"],
                "observed": summary["observed"][name],
            }
        )
    shapes = [[name, list(values.shape)] for name, values in arrays.items()]
    flat = np.concatenate([values.ravel() for values in arrays.values()])
    tree["inner"] = xr.Dataset(
        {"values": ("entry", flat)}, attrs={"recipe": recipe, "outcomes": outcomes, "shapes": shapes, "joint": None}
    )


def _coefficients(old: dict[str, np.ndarray], d: int) -> dict[str, np.ndarray]:
    return {
        "shared": old["shared"],
        "to_user": old["to_user"],
        "random_to_user": np.zeros((0, 0)),
        "centre": old["centres"][d],
        "scale": old["scales"][d],
        "coefficient_mean": old["expected_means"][0, :, d],
        "coefficient_covariance": old["expected_covariances"][0, :, d],
        "corrected_covariance": old["corrected"][:, d],
        "class_covariance": old["corrected"][:, d],
    }


def _variances(old: dict[str, np.ndarray], d: int) -> dict[str, np.ndarray]:
    residual = {
        "residual_precision": old["expected_precision"][0, :, d],
        "residual_log_precision": old["expected_log_precision"][0, :, d],
        "residual_shape": old["factor_shapes"][0, :, d],
    }
    if not old["random_to_user"].size:
        return residual
    precision, log_det = old["expected_effect_precision"][0, d], old["expected_effect_log_det"][0, d]
    fixed = abs(log_det - np.linalg.slogdet(precision)[1]) < 1e-11  # Any doubt about it would part the two.
    effects = {
        "effect_precision": precision,
        "effect_log_det": log_det,
        "effect_dof": np.inf if fixed else old["factor_effect_dof"][0, d],
    }
    by_class = {name: np.array([values] * old["factor_counts"].shape[1]) for name, values in effects.items()}
    return residual | by_class | {"random_to_user": old["random_to_user"]}
