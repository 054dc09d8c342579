"""The sentences about a fit that both the terminal and the report give."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

import xarray as xr

from bnp_dask.settings import AUTO, NONE
from bnp_dask.trajectories.results import schema
from bnp_dask.wording import joined, named

if TYPE_CHECKING:
    from bnp_dask.trajectories.design.recipe import Recipe

SOURCES = {
    "named": "as set",
    "column": "chosen by its column",
    "evidence": "chosen by its column and the evidence",
    "kept": "kept from an earlier run",
}


def groups_bands(tree: xr.DataTree) -> bool:
    """Whether the classes are modes. With a fixed count, and in format 1, they are the mixture's components."""
    summary = schema.summary_of(tree)
    return summary["format"] > 1 and not summary["settings"]["components"]


def subjects_differ(summary: schema.TrajectorySummary) -> bool:
    """Whether two subjects of a class can have different curves."""
    return summary["n_bands"] > summary["n_components"] or set(summary["random"].values()) != {NONE}


def time_axis(summary: schema.TrajectorySummary) -> str:
    if summary["time"] is None:
        return "There is no time axis, since no numeric predictor varies within subjects."
    return f"The time axis is {summary['time']}."


def each_of(targets: list[str]) -> str:
    return "Each of " * (len(targets) > 1) + joined(targets)


def families(summary: schema.TrajectorySummary, recipe: Recipe, with_scales: bool) -> list[str]:
    """Each target's, how it came about, and the scale of its coefficients."""
    offsets, targets = joined(node.text for node in recipe.formulas.offsets), defaultdict(list)
    for name, family in recipe.families.items():
        how = f"{family.name}, " * (not family.description.startswith(family.name))
        offset = f", with {offsets}" if offsets and family.takes_exposure else ""
        said = f"is {family.description}{offset} ({how}{SOURCES[summary['family_source'][name]]})."
        scale = f" Its coefficients are in {family.coefficient_scale or 'its own units'}."
        targets[said + scale * with_scales].append(name)
    return [f"{each_of(names)} {what}" for what, names in targets.items()]


def normal_instead(summary: schema.TrajectorySummary, recipe: Recipe) -> list[str]:
    """The way back, for the numbers that were given a link unasked."""
    names = [
        name
        for name, family in recipe.families.items()
        if family.coefficient_scale
        and summary["family_source"][name] != "named"
        and recipe.kinds.get(name) != "category"
        and not (family.is_probability or (family.takes_exposure and recipe.formulas.offsets))
    ]
    flags = " ".join(f"--continuous {shlex.quote(name)}" for name in names[:3]) + " and so on" * (len(names) > 3)
    return [f"For a normal model of {joined(names)} instead, pass {flags}."] * bool(names)


def objective(summary: schema.TrajectorySummary) -> str:
    """What the fit maximised."""
    return "log evidence" if summary["elbo"] is None else "ELBO"


def effects_by_target(summary: schema.TrajectorySummary, only: Iterable[str] | None = None) -> str:
    """Such as `a level (1) for y1 and y2; none for y3`."""
    targets = defaultdict(list)
    for target in summary["random"] if only is None else only:
        targets[summary["random"][target]].append(target)
    words = {"1": "a level (1)", f"1 + {summary['time']}": f"a level and a slope (1 + {summary['time']})"}
    return "; ".join(f"{words.get(terms, terms)} for {joined(names)}" for terms, names in targets.items())


def random_effects(summary: schema.TrajectorySummary) -> str:
    settings, how = summary["settings"], "as set"
    if settings["random"] == AUTO:
        how = "chosen by the evidence" + " unless the prior sets them" * bool(settings["prior"])
    return f"Random effects, {how}: {effects_by_target(summary)}."


def one_class(tree: xr.DataTree) -> list[str]:
    """What it means that only one was found."""
    summary = schema.summary_of(tree)
    if summary["n_components"] > 1 or not groups_bands(tree):
        return []
    if not subjects_differ(summary):
        return ["No distinct subgroups were found: in this model, subjects differ only by noise around one curve."]
    return [
        "No distinct subgroups were found: subjects lie on a continuum. Its centiles are in centiles.csv, and each "
        "subject's own coefficients in effects.csv."
    ]


def bands(tree: xr.DataTree) -> list[str]:
    """Which classes have several, and why."""
    summary = schema.summary_of(tree)
    if summary["n_bands"] == summary["n_components"]:
        return []
    from bnp_dask.trajectories.results.causes import causes_of_bands  # It loads the model, which an erasure can spare.

    classes = defaultdict(list)
    for name, causes in causes_of_bands(tree).items():
        why = "; ".join(cause.format(joined(targets, 4)) for cause, targets in causes.items())
        classes[why or "other differences between subjects, which bands.csv shows"].append(name)
    if summary["n_components"] == 1:
        (why,) = classes
        return [f"The class is made of {summary['n_bands']} bands, which are not subgroups. They allow for {why}."]
    return [
        f"The {summary['n_components']} classes are made of {summary['n_bands']} bands. A class's bands are not "
        "subgroups.",
        *(f"In {named('class', ids)} they allow for {why}." for why, ids in classes.items()),
    ]
