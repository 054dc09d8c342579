"""The bands and the submodels, in turns. The search saw the visits alone, so neither can add a class."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import add_all
from bnp_dask.trajectories.design.matrices import Design
from bnp_dask.trajectories.evaluation.mixture import Mixture
from bnp_dask.trajectories.inference.ascent import Ascent
from bnp_dask.trajectories.inference.density import Density
from bnp_dask.trajectories.inference.grouping import Grouping, group
from bnp_dask.trajectories.inference.local_step import responsibilities_of, statistics_of, subjects_of
from bnp_dask.trajectories.inference.search import FINAL_TOLERANCE
from bnp_dask.trajectories.inference.state import Expectations, Fits
from bnp_dask.trajectories.joint.newton import maximise
from bnp_dask.trajectories.joint.sums import ScoreSums, tiles
from bnp_dask.trajectories.submodels.model import Joint, Subjects, Submodels
from bnp_storage.errors import InputError

TURNS, TOLERANCE = 100, 2e-3
WEIGHTED_CYCLES, WEIGHTED_TOLERANCE = 100, 1e-3
LEAST_EFFECTIVE = 2.0


@dataclass(frozen=True)
class JointFit:
    """The ascent's design has the submodels."""

    ascent: Ascent
    fits: Fits
    grouping: Grouping
    converged: bool


def sum_weights(resident: Resident, design: Design, model: Expectations) -> np.ndarray:
    """(2, band): of the weights, and of their squares."""
    weights = subjects_of(resident, design).weights
    return np.array([weights, weights**2]) @ responsibilities_of(statistics_of(resident, design), design, model)[0]


def _terms(submodels: Submodels, entries: np.ndarray, subjects: Subjects, known: np.ndarray) -> tuple[float, ScoreSums]:
    """Of Σ w log Σ_k exp(`known` + the log terms)."""
    logs = known + submodels.log_terms(entries, subjects)
    chances = np.exp(logs - (total := logsumexp(logs, axis=0)))
    derivatives = submodels.derivatives(entries, subjects, chances * subjects.weights)
    return subjects.weights @ total, ScoreSums.of(subjects.weights, chances, *derivatives)


def sum_submodels(resident: Resident, mixture: Mixture, turn: int, entries: np.ndarray) -> tuple:
    """The likelihood's numerator and denominator, with the bands as they are in this `turn`."""
    design, joint = mixture.design, mixture.design.joint
    assert joint is not None

    def of_visits() -> np.ndarray:
        return np.log(mixture.with_even_shares().responsibilities(statistics_of(resident, design.plain)).T + 1e-300)

    visits, everyone, sums = resident.derive("visits", of_visits, turn), subjects_of(resident, design), []
    for tile in tiles(len(everyone.weights)):
        subjects = everyone.take(tile)._replace(weights=everyone.weights[tile] / joint.unit)
        with np.errstate(all="ignore"):  # A step that is far too long is then halved.
            ended = _terms(joint.submodels, entries, subjects, visits[:, tile])
            sums.append((ended, _terms(joint.submodels, entries, subjects.at_entry, np.zeros((1, 1)))))
    return add_all(sums)


def _under(ascent: Ascent, joint: Joint) -> Ascent:
    return replace(ascent, design=replace(ascent.design, joint=joint))


def _weighted(ascent: Ascent, fits: Fits, grouping: Grouping, joint: Joint, regroup: bool) -> JointFit:
    """The unit of weight leaves no band fewer subjects than its effective number, whatever the weights' scale."""
    total, squares = ascent.engine.total(sum_weights, ascent.shards, _under(ascent, joint).design, fits.expected)
    effective = total**2 / np.maximum(squares, 1e-300)
    if (grouping.total(total) ** 2 < LEAST_EFFECTIVE * grouping.total(squares)).any():
        raise InputError("One subject's weight outweighs the rest of their class. Check --weights, or trim them.")
    weighted = _under(ascent, replace(joint, unit=float((squares / np.maximum(total, 1e-300))[effective >= 1].min())))
    fits = weighted.finish(weighted.start(fits.expected), WEIGHTED_CYCLES, WEIGHTED_TOLERANCE)
    if regroup and grouping.n_classes > 1:  # Oversampling can raise a peak that the population lacks.
        grouping = group(Density.measured(weighted, fits), ascent.prior.anchors, grouping, effective)
    return JointFit(weighted, fits, grouping, bool(fits.converged[0]))


def refit(ascent: Ascent, fits: Fits, grouping: Grouping, submodels: Submodels, regroup: bool) -> JointFit:
    # Until the submodels are fitted, one class holds every band, so that they tilt nothing.
    joint = Joint(submodels, 1.0, 0 * grouping.classes, submodels.prior(1)[0], np.ones(1))
    found = JointFit(_under(ascent, joint), fits, grouping, True)
    if submodels.weights:
        found = _weighted(ascent, fits, grouping, joint, regroup)
    return _in_turns(found)


def _in_turns(found: JointFit) -> JointFit:
    ascent, fits, grouping, joint = found.ascent, found.fits, found.grouping, found.ascent.design.joint
    assert joint is not None
    mean, changes = joint.submodels.prior(grouping.n_classes)
    joint, point, sizes = replace(joint, classes=grouping.classes), np.zeros(changes.shape[-1]), fits.totals.counts[0]
    turn, gain = 0, np.inf

    def measure(at: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        nonlocal sizes
        given = (Mixture(ascent.design, fits.expected, grouping), turn, mean + changes @ at)
        (top, ended), (bottom, began) = ascent.engine.total(sum_submodels, ascent.shards, *given)
        sizes, slopes = ended.slopes[:, 0], np.tensordot(ended.slopes - began.slopes, changes)
        information = (
            ended.complete(changes) - ended.missing(changes) - began.complete(changes) + began.missing(changes)
        )
        return top - bottom, slopes, information

    while turn < TURNS and gain > TOLERANCE:
        ascent.engine.report("fitting predictors and events", classes=grouping.n_classes)
        point, gain = maximise(measure, point)
        joint = replace(joint, entries=mean + changes @ point, shares=(sizes + 1e-9) / sizes.sum())
        ascent, turn = _under(ascent, joint), turn + 1
        if not joint.submodels.tilts or grouping.n_classes == 1:
            return replace(found, ascent=ascent)
        log_shares = np.log(joint.shares @ grouping.weights(np.exp(fits.expected.log_shares)))
        fits = ascent.climb(ascent.start(fits.expected.replace(log_shares=log_shares)), 2, 10 * FINAL_TOLERANCE)
    return JointFit(ascent, fits, grouping, bool(gain <= TOLERANCE))
