"""Measuring a finished search: uncertainty, evidence, sites and checks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bnp_dask.engine.shards import stream
from bnp_dask.job import Outcome
from bnp_dask.runs import FEW, table_node
from bnp_dask.trajectories import assessment, centre, evidence, results, shares, support
from bnp_dask.trajectories.ascent import Ascent
from bnp_dask.trajectories.moves import with_classes
from bnp_dask.trajectories.posterior import Posterior
from bnp_dask.trajectories.search import FINAL_TOLERANCE, Ladder, Search, prior_start
from bnp_dask.trajectories.state import Expectations, Factors, Fits
from bnp_dask.trajectories.summary import cautions_of, summarise
from bnp_dask.trajectories.survey import Survey
from bnp_dask.trajectories.validation import leave_one_site_out

CHECKED_SUBJECTS = 50_000


def finish(
    search: Search, ladder: Ladder, survey: Survey, seed: int, name: Callable[[Posterior], np.ndarray]
) -> Outcome:
    """`name` gives each class its id."""
    ascent, best = search.whole, search.best(ladder)
    engine, design, fits = ascent.engine, ascent.design, ladder.rungs[best]
    engine.report("measuring uncertainty", classes=best, ELBO=fits.elbo[0] + design.log_jacobian)
    uncertainty = evidence.uncertainty_of(ascent, fits)
    thin = np.zeros((best, len(design.terms)), bool)
    if best > 1:
        thin = support.thin_terms(engine.total(support.count_support, ascent.shards, design, uncertainty.model), design)
    judged, uncertainty = (fits, uncertainty), support.withhold(uncertainty, thin, design, ascent.prior)
    fits = fits.but(factors=uncertainty.factors)
    model = centre.expectations(fits.factors, ascent.prior)
    ids = name(Posterior(design, fits.factors, model, uncertainty.covariances))
    order, ids = np.argsort(ids).tolist(), np.sort(ids)
    posterior = Posterior(
        design.unscreened, _reordered(fits.factors, order), with_classes(model, order), uncertainty.covariances[order]
    )

    single, one_class = _one_class(ascent, fits)
    rows = [evidence.criteria(ascent, *judged, seed)]
    rows += [
        evidence.criteria(ascent, rung, None, seed)
        for count, rung in ladder.rungs.items()
        if count not in (1, best) and abs(count - best) <= 2
    ]
    if best > 1:
        rows.append(evidence.criteria(single, one_class, evidence.uncertainty_of(single, one_class), seed))
    classification = engine.total(assessment.assign_subjects, ascent.shards, design, posterior.model)
    points = with_classes(uncertainty.draw(results.CHAINS * results.DRAWS, stream(seed, "draws")), order)
    draws = results.posterior_node(design, points, ids)
    found = results.components_node(posterior, draws, classification)
    tables = {
        "components": results.coefficient_table(found, design),
        "classes": results.class_table(draws, classification),
        "variances": results.variance_table(design, posterior.model, draws),
        "evidence": evidence.evidence_table(rows, best),
    }
    if any(engine.cohort.sites):
        (subjects,) = engine.by_site(assessment.count_subjects, ascent.shards, [(design,)])
        by_site = _site_shares(ascent, model, centre.shares_of(fits.factors.counts[0]))
        by_site = {site: figures for site, figures in by_site.items() if subjects[site] >= FEW}
        tables["sites"] = results.site_table({site: figures[:, order] for site, figures in by_site.items()}, ids)
        if len(by_site) > 1:
            tables["validation"] = leave_one_site_out(ascent, fits, single, one_class, list(by_site))
    checks = data_checks(ascent, posterior, survey)
    nodes = {"posterior": draws, "components": found, "inner": posterior.to_dataset(), "checks": checks}
    nodes["tables"] = table_node(tables)
    summary = summarise(ascent, fits, rows[0], survey) | {
        "cautions": cautions_of(
            ascent, fits, uncertainty.identified, survey, tables, checks, ids[thin[order].any(axis=1)]
        )
    }
    return Outcome(
        xr.DataTree.from_dict(nodes), summary, tables, ids, ascent.shards, partial(assessment.likeliest, ids)
    )


def _reordered(factors: Factors, order: list[int]) -> Factors:
    return factors.but(
        **{name: getattr(factors, name)[:, order] for name in ("counts", "whitened", "covariances", "shapes", "rates")}
    )


def _one_class(ascent: Ascent, fits: Fits) -> tuple[Ascent, Fits]:
    """The model that has no classes to find, under the prior that a new class gets."""
    if fits.n_classes == 1:
        return ascent, fits
    prior = ascent.prior
    single = replace(
        ascent,
        prior=replace(prior, **{name: getattr(prior, name)[-1:] for name in ("means", "roots", "shapes", "rates")}),
    )
    return single, single.climb(single.start(prior_start(single)), 50, 100 * FINAL_TOLERANCE)


def _site_shares(ascent: Ascent, model: Expectations, pooled: np.ndarray) -> dict[str, np.ndarray]:
    def measure(now: dict[str, np.ndarray]) -> dict[str, shares.Moments]:
        return ascent.engine.by_site(shares.reweigh_site, ascent.shards, [(ascent.design, model, now)])[0]

    return shares.refit_shares(measure, dict.fromkeys(ascent.engine.cohort.sites, pooled))


def data_checks(ascent: Ascent, posterior: Posterior, survey: Survey) -> xr.Dataset:
    """Against time: a date if the formula has one, or else its first numeric predictor, random effects first."""
    extents, recipe = survey.extents(), ascent.design.recipe
    time = next(
        iter([*recipe.dates, *(name for name in extents if f"C({name})" not in recipe.learned), *extents]), None
    )
    extent, every = extents.get(time or ""), max(1, ascent.n_subjects // CHECKED_SUBJECTS)
    checks = ascent.engine.total(
        assessment.check_fit, ascent.shards, ascent.design, posterior.model, time, extent, every
    )
    node = results.checks_node(checks, time, (extent.low, extent.high) if extent else (0, 1))
    ranges = {name: {"mean": e.mean, "low": e.low, "high": e.high} for name, e in extents.items()}
    return node.assign_attrs(predictors=ranges)
