"""The methods paragraphs of a trajectories report."""

import xarray as xr

from bnp_dask.report.common.relations import relation_methods
from bnp_dask.report.trajectories.charts import stored_setting
from bnp_dask.report.trajectories.evidence import count_verdict, evidence_rows
from bnp_dask.report.trajectories.joint import joint_methods
from bnp_dask.settings import AUTO, NONE
from bnp_dask.trajectories.evaluation.recurrence import HALVES
from bnp_dask.trajectories.inference.grouping import SHALLOW, STANDARD_ERRORS
from bnp_dask.trajectories.results import schema
from bnp_dask.trajectories.results.posterior import read_recipe
from bnp_dask.trajectories.results.statements import each_of, effects_by_target, groups_bands
from bnp_dask.wording import counted, decimals, joined, number

SOURCES = {
    "evidence": "chosen by the approximate log evidence, among those that the values allowed",
    "column": "chosen from the values that occurred",
    "kept": "kept from an earlier fit",
}
"""Of a family that the authors did not name."""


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
        spans = schema.FOLLOW_UP.read(tree)
        text += f" from {low:g} to {high:g} when rounded outwards (mean {number(mean)}). All but the last 1% of each "
        text += f"class's visits lay between {spans.min():z.3g} and {spans.max():z.3g}."
    moments = schema.MOMENTS_SEEN.read(tree).T if schema.MOMENTS_SEEN.is_in(tree) else ()
    for name, (count, total, square) in zip(summary["targets"], moments, strict=False):
        if count > 1:
            spread = max(square - total**2 / count, 0) / (count - 1)
            text += f" The observed mean of {name} was {number(total / count)} (SD {number(spread**0.5)})."
    if aside := summary["subjects_set_aside"]:
        text += f" The estimates leave out {counted(aside, 'subject')} whose values fitted no class."
    dropped = summary["dropped_rows"]
    return (
        f"{text} Missing outcomes were left out of the likelihood, which assumes that they are missing at "
        f"random; nothing was imputed. Rows dropped: {dropped['missing_predictor']:,} for a missing "
        f"predictor, and {dropped['no_target']:,} for having no outcome."
    )


def _objective(summary: schema.TrajectorySummary) -> str:
    return "approximate log evidence" if summary["elbo"] is None else "evidence lower bound"


def _families(tree: xr.DataTree, part: str) -> list[str]:
    summary, recipe = schema.summary_of(tree), read_recipe(tree)
    families, is_common = recipe.families, summary["settings"]["residual_variance"] == "common"
    text = list(dict.fromkeys(family.methods(name) for name, family in families.items()))
    for source, how in SOURCES.items():
        if names := [name for name in families if summary["family_source"][name] == source]:
            text.append(f"For {joined(names, 50)}, the family was {how}.")
    if offsets := joined(node.text for node in recipe.formulas.offsets):
        counts = [name for name, family in families.items() if family.takes_exposure]
        text.append(f"The exposure, {offsets}, entered the log mean of {joined(counts, 50)} with a coefficient of 1.")
    for shape, words in (("log_dispersion", "dispersion"), ("log_odds_of_zero", "chance of an extra zero")):
        if shaped := [name for name, family in families.items() if shape in family.shape_names]:
            text.append(
                f"{each_of(shaped)} had {f'one common {words}' if is_common else f'a {words} for each {part}'}."
            )
    if noisy := [name for name, family in families.items() if family.has_residual]:
        whose = "one common residual variance" if is_common else f"a residual variance for each {part}"
        text.append(f"{each_of(noisy)} had {whose}.")
        if summary["format"] > 1:
            text.append(
                "Where values were tied, residual variances had a floor: that of rounding to the outcome's recorded "
                "step, or more if many values were the same."
            )
    return text


def _random_effects(summary: schema.TrajectorySummary, part: str) -> list[str]:
    settings, text = summary["settings"], []
    if settings["random"] == AUTO:
        candidates = "a level and a slope, a level, or none" if summary["time"] else "a level, or none"
        text.append(
            f"The {_objective(summary)} chose each outcome's random effects ({candidates}), starting from "
            f"the fullest{', unless the prior set them' * bool(settings['prior'])}."
        )
        if summary["time"]:
            text.append("Where that gave several bands, random effects in any other terms of time were tried too.")
    if set(summary["random"].values()) == {NONE}:
        return [*text, "There were no random effects: a latent class growth analysis."]
    whose = f"a covariance for each {part}" if settings["random_variance"] == "class" else "one common covariance"
    return [*text, f"The random effects were {effects_by_target(summary)}, with {whose}: a growth mixture model."]


def _model(tree: xr.DataTree) -> str:
    summary, part = schema.summary_of(tree), "band" if groups_bands(tree) else "class"
    settings, each = summary["settings"], "component, or band" if groups_bands(tree) else "class"
    text = [f"We fitted a Bayesian mixture of regressions, {settings['formula']}, with coefficients for each {each}."]
    if settings["shared"]:
        text.append(f"The coefficients of {settings['shared']} were shared by the whole cohort.")
    text += [*_families(tree, part), *_random_effects(summary, part)]
    unpredicted = ", and no covariate predicted membership" * (not settings["membership"])
    text.append(f"Outcomes were independent given the {part}{unpredicted}.")
    priors = "set by the authors" if settings["prior"] else "the software's weak defaults"
    return " ".join([*text, f"Priors were {priors}, with a concentration of {summary['alpha']:g} on the shares."])


def _estimation(tree: xr.DataTree) -> str:
    summary, part = schema.summary_of(tree), "band" if groups_bands(tree) else "class"
    count, diagnostics = summary["n_components"], summary["diagnostics"]
    choice = (
        f"The number of classes was fixed at {count}."
        if summary["settings"]["components"]
        else f"Under a Dirichlet process prior, the {_objective(summary)} chose {counted(summary['n_bands'], part)}."
    )
    entropy = f", and its classes a relative entropy of {diagnostics['entropy']:.2f}" * (count > 1)
    return (
        f"The model was estimated by {'approximate Bayesian' if summary['elbo'] is None else 'variational'} inference "
        f"in bnp-dask {summary['versions']['bnp-dask']}, with a deterministic search in place of random starts."
        f"{_approximations(tree)} The fit "
        f"{'converged' if summary['converged'] else 'stopped without converging'}, and the whole search took "
        f"{counted(summary['rounds'], 'pass')} over the data. {choice} {count_verdict(tree)} Counts of "
        f"{joined(evidence_rows(tree)['classes'], 60)} are reported, with BIC and ICL counting subjects. The "
        f"final model had {counted(diagnostics['parameters'], 'parameter')}, a log likelihood of "
        f"{decimals(1)(summary['log_likelihood'])} and a BIC of {decimals(1)(diagnostics['bic'])}{entropy}."
    ) + _intervals(tree)


def _approximations(tree: xr.DataTree) -> str:
    summary = schema.summary_of(tree)
    if summary["elbo"] is not None:
        return ""
    by_row = [name for name, family in read_recipe(tree).families.items() if not family.summation.is_conjugate]
    text = (
        f" Memberships and shares had variational updates, and the parameters of {joined(by_row, 50)} were "
        "integrated by Laplace's method, so the objective approximates the log evidence and is no bound on it."
    )
    mixed = [name for name in by_row if summary["random"][name] != NONE]
    quadrature = f" The random effects of {joined(mixed, 50)} were integrated out by adaptive quadrature."
    return text + quadrature * bool(mixed)


def _intervals(tree: xr.DataTree) -> str:
    if schema.summary_of(tree)["n_bands"] == 1:
        return ""
    widened = ", and were widened by the sandwich estimator, and for doubt about where classes of several bands end"
    return f" Intervals allow for the uncertainty of membership{widened * groups_bands(tree)}."


def _classes(tree: xr.DataTree) -> list[str]:
    summary = schema.summary_of(tree)
    if summary["format"] == 1 or summary["n_bands"] == 1:
        return []
    modes = (
        "the density of subjects' own coefficients that the mixture implies, searched along its ridgelines (Ray and "
        f"Lindsay, 2005). Two peaks were distinct if the density between them fell below {SHALLOW:.0%} of the lower "
        f"one, and the dip exceeded {STANDARD_ERRORS:g} approximate standard errors."
    )
    text = (
        f"Bands were grouped into classes by the modes of {modes} This gave "
        f"{counted(summary['n_components'], 'class')}. A class's coefficients are the mean of its bands', weighted by "
        "their shares, and a subject's probability of it is the sum over its bands."
        if groups_bands(tree)
        else f"Neighbouring classes were compared by the modes of {modes}"
    )
    if summary["n_components"] > 1:
        text += (
            f" The mixture was refitted, from the final estimates, to {HALVES} random halves of the subjects (of a "
            f"sample, in a large cohort){', and grouped afresh' * groups_bands(tree)}. A class's recurrence is its "
            "mean Jaccard index with the most similar class of each refit (Hennig, 2007)."
        )
    return [text]


def methods(tree: xr.DataTree) -> list[str]:
    return [
        _data(tree),
        _model(tree),
        _estimation(tree),
        *_classes(tree),
        *joint_methods(tree),
        *relation_methods(tree),
    ]
