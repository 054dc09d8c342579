"""Measuring a finished search, and putting together what its run stores."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bnp_dask.engine.shards import stream
from bnp_dask.fit.job import FitResult
from bnp_dask.runs.schema import Stored, build_tree
from bnp_dask.trajectories.allocation.base import shares_of
from bnp_dask.trajectories.design.scan import Scan
from bnp_dask.trajectories.evaluation import sites, support
from bnp_dask.trajectories.evaluation.classification import Classification, assign_subjects, likeliest
from bnp_dask.trajectories.evaluation.criteria import Criteria, criteria
from bnp_dask.trajectories.evaluation.residuals import check_fit
from bnp_dask.trajectories.evaluation.uncertainty import Uncertainty, uncertainty_of
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.search import FINAL_TOLERANCE, Search, SearchState
from bnp_dask.trajectories.inference.state import Expectations, Fits, map_parameters
from bnp_dask.trajectories.results import cautions, schema, tables
from bnp_dask.trajectories.results.checks import stored_checks
from bnp_dask.trajectories.results.draws import N_DRAWS, stored_draws
from bnp_dask.trajectories.results.posterior import Posterior

Namer = Callable[[Expectations, np.ndarray], np.ndarray]
"""Gives each class of a model its id, from their sizes."""


def assemble(search: Search, state: SearchState, scan: Scan, seed: int, name: Namer, searched_at: int) -> FitResult:
    ascent, fits = search.whole, search.best(state)
    engine, design = ascent.engine, ascent.design
    engine.report("measuring uncertainty", classes=fits.n_classes, ELBO=fits.elbo[0] + design.log_jacobian)
    uncertainty, (single, one_class) = uncertainty_of(ascent, fits), _one_class(ascent, fits)
    rows = [criteria(ascent, fits, uncertainty, seed)]
    near = (other for count, other in state.best_by_count.items() if count > 1 and 0 < abs(count - fits.n_classes) <= 2)
    rows += [criteria(ascent, other) for other in near]
    if fits.n_classes > 1:
        rows.append(criteria(single, one_class, uncertainty_of(single, one_class), seed))

    thin = np.zeros((fits.n_classes, 0), bool)
    if fits.n_classes > 1 and scan.has_indicators and (thin := support.thin_terms(ascent, uncertainty.model)).any():
        uncertainty = support.withhold(uncertainty, thin, ascent)
    ids = name(fits.expected, fits.factors.counts[0])
    order, ids = np.argsort(ids), np.sort(ids)
    posterior = _posterior(ascent, fits, uncertainty, order)
    draws = uncertainty.with_classes(order).draw(N_DRAWS, stream(seed, "draws"))
    classification = engine.total(assign_subjects, ascent.shards, design, posterior.model)
    components = _stored_components(posterior, ids, classification)
    made = {
        "components": tables.coefficient_table(design, ids, components[schema.MEAN], components[schema.SD]),
        "classes": tables.class_table(ids, draws, classification),
        "variances": tables.variance_table(design, ids, posterior.model, draws),
        "evidence": tables.evidence_table(rows, fits.n_classes),
        **_site_tables(ascent, fits, single, one_class, posterior, ids),
    }
    checks = check_fit(ascent, posterior.model, scan)
    notes = [
        *cautions.about_the_data(design, scan),
        *cautions.about_the_residuals(design, checks),
        *cautions.about_the_classes(fits, ascent.prior, uncertainty.identified, ids[thin[order].any(axis=1)], made),
    ]
    tree = build_tree({**stored_draws(design, draws, ids), **components, **posterior.stored(), **stored_checks(checks)})
    summary = _findings(ascent, fits, rows[0], scan, notes, searched_at)
    return FitResult(tree, summary, made, ids, ascent.shards, partial(likeliest, ids))


def _one_class(ascent: Ascent, fits: Fits) -> tuple[Ascent, Fits]:
    """The model that has no classes to find, under the prior that a new class gets."""
    if fits.n_classes == 1:
        return ascent, fits
    single = replace(ascent, prior=ascent.prior.of_a_new_class())
    return single, single.climb(single.start(single.prior_start()), 50, 100 * FINAL_TOLERANCE)


def _posterior(ascent: Ascent, fits: Fits, uncertainty: Uncertainty, order: np.ndarray) -> Posterior:
    """The means are the uncertainty's, which may have withheld some."""
    outcomes = map_parameters(
        lambda m, point: m.replace(mean=point.mean), fits.expected.outcomes, uncertainty.model.outcomes
    )
    strengths = map_parameters(
        lambda prior, factor: prior.strength(factor, fits.n_classes)[order],
        ascent.prior.outcomes,
        fits.factors.outcomes,
    )
    model, covariances = fits.expected.replace(outcomes=outcomes), uncertainty.with_classes(order).covariances
    return Posterior(
        ascent.design.unscreened, model.with_classes(order), fits.factors.counts[0, order], covariances, strengths
    )


def _stored_components(posterior: Posterior, ids: np.ndarray, classification: Classification) -> Stored:
    (means, covariances), design = posterior.coefficients(), posterior.design
    return {
        **dict(zip(schema.COMPONENT_AXES, (ids, design.recipe.targets, design.terms), strict=True)),
        schema.MEAN: means,
        schema.SD: np.sqrt(np.maximum(np.diagonal(covariances, axis1=-2, axis2=-1), 0)),
        schema.SHARED: design.outcomes[0].shared,
        schema.CONFUSION: classification.confusion,
        schema.CERTAINTY: classification.certainty,
    }


def _site_tables(
    ascent: Ascent, fits: Fits, single: Ascent, one_class: Fits, posterior: Posterior, ids: np.ndarray
) -> dict[str, pd.DataFrame]:
    if not any(ascent.engine.cohort.sites):
        return {}
    by_site = sites.site_shares(ascent, posterior.model, shares_of(posterior.counts))
    made = {"sites": tables.site_table(by_site, ids)}
    if len(by_site) > 1:
        made["validation"] = sites.leave_one_site_out(ascent, fits, single, one_class, list(by_site))
    return made


def _findings(
    ascent: Ascent, fits: Fits, row: Criteria, scan: Scan, notes: list[str], searched_at: int
) -> schema.Findings:
    outcomes, rows = ascent.design.outcomes, scan.rows
    missing = {name: rows[f"missing {name}"] for name in ascent.design.recipe.formulas.predictors}
    return schema.Findings(
        converged=bool(fits.converged[0]),
        n_observations=rows["used"],
        elbo=row["elbo"],
        log_likelihood=row["log_likelihood"],
        alpha=ascent.prior.allocation.alpha,
        targets={outcome.name: outcome.family.kind for outcome in outcomes},
        families={outcome.name: outcome.family.name for outcome in outcomes},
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
            "entropy": row["entropy"],
            "parameters": row["parameters"],
        },
        searched_at=searched_at,
        cautions=notes,
    )
