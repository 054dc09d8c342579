"""The GRoLTS checklist (van de Schoot and others, 2017): where each item is met, or what is left to the authors."""

import xarray as xr

from bnp_dask.report.common.document import Table
from bnp_dask.trajectories.results import schema

AUTHORS = "Left to the authors"


def checklist(tree: xr.DataTree) -> Table:
    summary = schema.summary_of(tree)
    settings, several = summary["settings"], summary["n_components"] > 1
    chosen = "Methods" if settings["random"] == "auto" else f"{AUTHORS}: refit with --random auto"
    items = {
        "1": ("The metric of time", f"Methods. {AUTHORS}: its unit, unless it was a date"),
        "2": ("Mean and variance of time within a wave", f"Each visit has its own time. {AUTHORS}: the schedule"),
        "3a": ("The mechanism of missing data", "Methods"),
        "3b": ("What predicts attrition", "Methods" if settings["event"] else f"{AUTHORS}: see --event"),
        "3c": ("How missing data were handled", "Methods"),
        "4": (
            "The distribution of the observed variables",
            "Methods, and Residuals" if schema.MOMENTS_SEEN.is_in(tree) else AUTHORS,
        ),
        "5": ("The software", "Methods"),
        "6a": ("Other forms of variation within classes", chosen),
        "6b": ("Other variances between classes", f"{AUTHORS}: see --residual-variance and --random-variance"),
        "7": ("Other shapes of curve", f"{AUTHORS}: compare the BIC of other formulas"),
        "8": ("Covariates, so that the analysis can be repeated", "Methods"),
        "9": ("Random starts and final iterations", "Methods"),
        "10": ("How models were compared", "Methods, and How many classes"),
        "11": ("Every fitted model, with one class among them", "How many classes"),
        "12": ("The cases in each class of each model", "How many classes, and evidence_classes.csv"),
        "13": ("Entropy", "How many classes")
        if several
        else ("How clearly cases are classified", "One class needs none"),
        "14a": ("The final model's mean curves", "The first figure"),
        "14b": ("Each model's mean curves", "How many classes, and evidence_curves.csv"),
        "14c": ("Mean curves with individual ones", f"{AUTHORS}: report --figure individuals, which shows subjects"),
        "15": ("The final classes in numbers", "The classes, and Coefficients" if several else "Coefficients"),
        "16": ("The syntax", f"{AUTHORS}: summary.json has every setting"),
    }
    asked, where = zip(*items.values(), strict=True)
    return Table(
        "The GRoLTS checklist", {"Item": list(items), "Asks for": asked, "Where": where}, ["Asks for", "Where"]
    )
