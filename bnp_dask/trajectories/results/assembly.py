"""Measuring a finished search, and putting together what its run stores."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from bnp_dask.fit.job import FitResult
from bnp_dask.numerics.streams import stream
from bnp_dask.relations.relating import Comparison
from bnp_dask.runs.schema import Stored, build_tree
from bnp_dask.trajectories.design.scan import Scan
from bnp_dask.trajectories.design.time_axis import describe_effects
from bnp_dask.trajectories.evaluation import sites
from bnp_dask.trajectories.evaluation.classification import (
    ByClass,
    Classification,
    assign_subjects,
    extras_of,
    likeliest,
)
from bnp_dask.trajectories.evaluation.criteria import Criteria, criteria
from bnp_dask.trajectories.evaluation.ladder import one_band
from bnp_dask.trajectories.evaluation.misfit import allow_for_misfit
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.evaluation.recurrence import recurrence
from bnp_dask.trajectories.evaluation.residuals import check_fit
from bnp_dask.trajectories.evaluation.separation import separation_table
from bnp_dask.trajectories.evaluation.uncertainty import measure
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.grouping import Grouping
from bnp_dask.trajectories.inference.search import Search, SearchState
from bnp_dask.trajectories.inference.state import Fits
from bnp_dask.trajectories.joint.fitting import JointFit, refit
from bnp_dask.trajectories.joint.frailty import fit_frailty
from bnp_dask.trajectories.joint.uncertainty import measure_jointly
from bnp_dask.trajectories.results import cautions, curves, evidence, schema, tables
from bnp_dask.trajectories.results.checks import stored_checks
from bnp_dask.trajectories.results.classes import Classes, Namer, name_classes
from bnp_dask.trajectories.results.draws import N_DRAWS, stored_draws
from bnp_dask.trajectories.results.joint import Estimates, tally
from bnp_dask.trajectories.results.setting import POINTS, Setting
from bnp_dask.trajectories.submodels.model import Submodels

RISK_SUBJECTS, RISK_EVENTS = 5000, 2000
"""A large cohort's own risks are learned from a sample that has at least so many."""


class Request(NamedTuple):
    """What the job knows, beside the search."""

    scan: Scan
    sources: dict[str, str]
    submodels: Submodels | None
    comparison: Comparison
    seed: int
    name: Namer
    searched_at: int


def assemble(search: Search, state: SearchState, request: Request) -> FitResult:
    scan, seed = request.scan, request.seed
    ascent, fits = search.on(search.everyone, state.effects, pack=False), search.best(state)
    engine, design = ascent.engine, ascent.design
    engine.report(
        "measuring uncertainty",
        bands=fits.n_classes,
        **{design.objective_name: fits.objective[0] + design.log_jacobian},
    )
    bands, information = measure(ascent, fits)
    density = search.density(fits, state.effects)
    chosen = evidence.rung(ascent, fits, criteria(ascent, fits, bands, seed), density, scan.has_indicators)
    grouping = Grouping.one_each(fits.n_classes) if search.wanted else chosen.groups
    final, allows_misfit = JointFit(ascent, fits, grouping, True), not search.wanted and fits.n_classes > 1
    if request.submodels:
        final = refit(ascent, fits, grouping, request.submodels, regroup=not search.wanted)
        robust, root = measure_jointly(final, allows_misfit)
    else:
        robust = allow_for_misfit(bands, information, grouping) if allows_misfit else bands
    classes = name_classes(final.ascent, final.fits, robust, final.grouping, scan.has_indicators, request.name)
    ids, posterior = classes.ids, classes.posterior
    # The stored design has forgotten who was set aside.
    mixture = replace(posterior.mixture, design=replace(design, joint=posterior.design.joint))

    engine.report("weighing the evidence", classes=len(ids), bands=fits.n_classes)
    single, one = one_band(ascent, search.on(search.first_size, state.effects), fits)
    others = evidence.other_rungs(search, state, single, one, scan.has_indicators, seed)
    recurring = recurrence(search, state, density, classes.grouping, seed)
    classification, checks = engine.total(assign_subjects, ascent.shards, mixture), check_fit(ascent, mixture, scan)
    draws = classes.uncertainty.draw(N_DRAWS, stream(seed, "draws"))
    stored = {**stored_draws(design, draws, ids), **_stored_components(classes, classification)}
    estimates = None
    if joint := mixture.design.joint:
        estimates = Estimates(joint, root[classes.order], ids, engine.total(tally, ascent.shards, mixture))
        stored |= _stored_frailty(search, mixture, estimates)
    tree = build_tree({**stored, **posterior.stored(), **stored_checks(checks)})

    setting, follow_up = Setting.of(posterior.design.recipe, tree), schema.FOLLOW_UP.read(tree)
    made = {
        "components": tables.coefficient_table(posterior, ids),
        "classes": tables.class_table(ids, posterior, draws, classification, recurring),
        "bands": tables.band_table(posterior, ids),
        "variances": tables.variance_table(design, ids, classes.uncertainty.model, draws),
        "curves": curves.curve_table(posterior, setting, ids, follow_up, curves.followed(setting, follow_up, POINTS)),
        "centiles": curves.centile_table(posterior, setting, ids, follow_up),
        **evidence.evidence_tables(
            chosen, others, design, setting, curves.followed(setting, follow_up, evidence.POINTS)
        ),
        **_site_tables(ascent, fits, single, one, classes, mixture),
        **(estimates.tables() if estimates else {}),
        **request.comparison.tables(engine, ascent.shards, ByClass(ids, posterior.mixture)),
    }
    if search.wanted and len(ids) > 1:
        modes = evidence.modes_of(chosen, others)
        made["separation"] = separation_table(density, modes, bands.model, ids[classes.grouping.classes])
    notes = [
        *cautions.about_the_data(design, scan),
        *cautions.about_the_residuals(design, checks, scan.chooses_effects),
        *cautions.about_ties(design, classes),
        *cautions.about_the_classes(fits, ascent.prior, classes, made),
        *cautions.about_the_refit(final, grouping),
        *(estimates.cautions() if estimates else ()),
    ]
    summary = _findings(ascent, fits, chosen.criteria, classification, request, notes)
    summary["joint"], summary["converged"] = (
        estimates.findings() if estimates else None,
        summary["converged"] and final.converged,
    )
    return FitResult(tree, summary, made, ids, ascent.shards, partial(likeliest, ids), extras_of(mixture))


def _stored_frailty(search: Search, mixture: Mixture, estimates: Estimates) -> Stored:
    if not (events := sum(estimates.findings()["events"].values())):
        return {}
    shards = search.shards(search.size_near(max(RISK_SUBJECTS, RISK_EVENTS * search.everyone // events)), pack=False)
    return {schema.FRAILTY: fit_frailty(search.engine, shards, mixture.design, mixture.bands).to_json()}


def _stored_components(classes: Classes, classification: Classification) -> Stored:
    (means, sds), design = classes.posterior.coefficients(), classes.posterior.design
    return {
        **dict(zip(schema.COMPONENT_AXES, (classes.ids, design.recipe.targets, design.terms), strict=True)),
        schema.MEAN: means,
        schema.SD: sds,
        schema.SHARED: design.outcomes[0].shared,
        schema.CONFUSION: classification.confusion,
        schema.CERTAINTY: classification.certainty,
    }


def _site_tables(
    ascent: Ascent, fits: Fits, single: Ascent, one: Fits, classes: Classes, mixture: Mixture
) -> dict[str, pd.DataFrame]:
    if not any(ascent.engine.cohort.sites):
        return {}
    by_site = sites.site_shares(ascent, mixture, classes.posterior.shares)
    made = {"sites": tables.site_table(by_site, classes.ids)}
    if len(by_site) > 1:
        made["validation"] = sites.leave_one_site_out(ascent, fits, classes.grouping, single, one, list(by_site))
    return made


def _findings(
    ascent: Ascent,
    fits: Fits,
    row: Criteria,
    classification: Classification,
    request: Request,
    notes: list[str],
) -> schema.Findings:
    outcomes, scan, rows = ascent.design.outcomes, request.scan, request.scan.rows
    missing = {name: rows[f"missing {name}"] for name in ascent.design.recipe.formulas.predictors}
    return schema.Findings(
        converged=bool(fits.converged[0]),
        n_observations=rows["used"],
        n_bands=fits.n_classes,
        time=scan.time,
        random={outcome.name: describe_effects(outcome.units) for outcome in outcomes},
        log_evidence=row["log_evidence"],
        elbo=row["elbo"],
        log_likelihood=row["log_likelihood"],
        alpha=ascent.prior.allocation.alpha,
        targets={outcome.name: outcome.family.kind for outcome in outcomes},
        families={outcome.name: outcome.family.name for outcome in outcomes},
        family_source=request.sources,
        counts_as_one={outcome.name: outcome.family.levels[1] for outcome in outcomes if outcome.family.is_probability},
        observed={outcome.name: outcome.n_observed for outcome in outcomes},
        dropped_rows={
            "missing_predictor": rows["incomplete"],
            "no_target": rows["empty"],
            "by_predictor": {name: count for name, count in missing.items() if count},
        },
        subjects_without_data=rows["idle"],
        subjects_set_aside=scan.set_aside,
        diagnostics={
            "bic": row["bic"],
            "icl": row["icl"],
            "waic": row["waic"],
            "waic_se": row["waic_se"],
            "entropy": classification.relative_entropy,
            "parameters": row["parameters"],
        },
        searched_at=request.searched_at,
        joint=None,
        cautions=notes,
    )
