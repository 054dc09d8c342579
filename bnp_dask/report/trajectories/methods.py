"""The methods paragraphs of a trajectories report: what the software can know of the GRoLTS checklist."""

import xarray as xr

from bnp_dask.report.common.wording import counted, decimals, joined, number
from bnp_dask.report.trajectories.charts import evidence_rows, stored_setting
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.posterior import read_recipe

LEFT_TO_AUTHORS = (
    "The GRoLTS checklist also asks for what only the authors know: the unit and schedule of the visits, "
    "why values are missing and what predicts dropout, which other shapes and random-effect structures "
    "were tried, plots of individual trajectories, and where the commands can be found."
)


def _data(tree: xr.DataTree) -> str:
    summary, setting = schema.summary_of(tree), stored_setting(tree)
    targets = [f"{name} ({kind}, {summary['observed'][name]:,} values)" for name, kind in summary["targets"].items()]
    subjects = summary["n_subjects"] - summary["subjects_without_data"]
    text = (
        f"We analysed {counted(summary['n_observations'], 'visit')} of "
        f"{counted(subjects, 'subject')}, with the outcome{'s' * (len(targets) > 1)} "
        f"{joined(targets, 50)}."
    )
    if setting.time:
        mean, low, high = (setting.ranges[setting.time][name] for name in ("mean", "low", "high"))
        text += f" Time was “{setting.label}”, as recorded at each visit,"
        text += f" within {low:g} to {high:g} (mean {number(mean)})."
    if aside := summary["subjects_set_aside"]:
        text += f" The estimates leave out {counted(aside, 'subject')} whose values fitted no class."
    dropped = summary["dropped_rows"]
    return (
        f"{text} Missing outcomes were left out of the likelihood, which assumes that they are missing at "
        f"random; nothing was imputed. Rows dropped: {dropped['missing_predictor']:,} for a missing "
        f"predictor, and {dropped['no_target']:,} for having no outcome."
    )


def _model(tree: xr.DataTree) -> str:
    summary = schema.summary_of(tree)
    settings = summary["settings"]
    text = [f"We fitted a Bayesian mixture of regressions, {settings['formula']}, with coefficients for each class."]
    if settings["shared"]:
        text.append(f"The coefficients of {settings['shared']} were shared by all classes.")
    text += list(dict.fromkeys(family.methods(name) for name, family in read_recipe(tree).families.items()))
    if schema.DRAWN_RESIDUAL_SD.is_in(tree):
        text.append("Each class had a residual variance of its own for each continuous outcome.")
    text.append(
        f"Each subject had random effects ({settings['random']}) on each continuous outcome, with one "
        "covariance for all classes: a growth mixture model."
        if settings["random"]
        else "There were no random effects: a latent class growth analysis."
    )
    text.append("Outcomes were independent given the class, and no covariate predicted class membership.")
    priors = "set by the authors" if settings["prior"] else "the software's weak defaults"
    return " ".join([*text, f"Priors were {priors}, with a concentration of {summary['alpha']:g} on the shares."])


def _estimation(tree: xr.DataTree) -> str:
    summary = schema.summary_of(tree)
    count, diagnostics = summary["n_components"], summary["diagnostics"]
    choice = (
        f"The number of classes was fixed at {count}."
        if summary["settings"]["components"]
        else f"Under a Dirichlet process prior, the evidence lower bound chose {counted(count, 'class')}."
    )
    entropy = f", and a relative entropy of {diagnostics['entropy']:.2f}" * (count > 1)
    return (
        f"The model was estimated by variational inference in bnp-dask {summary['versions']['bnp-dask']}, "
        "with a deterministic search over the classes in place of random starts. The fit "
        f"{'converged' if summary['converged'] else 'stopped without converging'}. {choice} Class counts of "
        f"{joined(evidence_rows(tree)['classes'])} are reported, with BIC and ICL counting subjects. The "
        f"final model had {counted(diagnostics['parameters'], 'parameter')}, a log likelihood of "
        f"{decimals(1)(summary['log_likelihood'])}, a BIC of {diagnostics['bic']:,.1f}{entropy}. Intervals "
        "allow for the uncertainty of class membership."
    )


def methods(tree: xr.DataTree) -> list[str]:
    return [_data(tree), _model(tree), _estimation(tree), LEFT_TO_AUTHORS]
