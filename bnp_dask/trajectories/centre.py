"""The global step: one function for each variational factor, and the complete ELBO."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaln, digamma, gammaln

from bnp_dask.trajectories.state import Expectations, Factors, Totals


@dataclass(frozen=True)
class Prior:
    """In inner units. The first axis has the classes with a prior of their own, and last all the others.

    Coefficients are `means + roots @ e`, e being standard normal. The last entries of e are the same in
    every class, and a fixed coefficient is a root without variance.
    """

    means: np.ndarray
    roots: np.ndarray
    shapes: np.ndarray
    rates: np.ndarray
    effect_scale: np.ndarray
    effect_dof: np.ndarray
    effect_fixed: np.ndarray
    """By continuous target: the covariance is `effect_scale / effect_dof`, and is not learned."""
    alpha: float
    n_own: int
    finite: bool = False
    """Shares are Dirichlet(alpha, ..., alpha) over the classes at hand, in place of the sticks."""

    @property
    def n_pinned(self) -> int:
        return len(self.means) - 1

    def of_classes(self, name: str, n_classes: int) -> np.ndarray:
        return getattr(self, name)[np.minimum(np.arange(n_classes), self.n_pinned)]


def _sticks(counts: np.ndarray, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """v ~ Beta(1 + N_k, alpha + N_later), largest class first. Returns E log share, and the divergence."""
    if prior.finite:
        alpha, k, weights = prior.alpha, counts.shape[1], prior.alpha + counts
        log_shares = digamma(weights) - digamma(weights.sum(axis=1, keepdims=True))
        volume = gammaln(weights).sum(axis=1) - gammaln(weights.sum(axis=1)) - k * gammaln(alpha) + gammaln(k * alpha)
        return log_shares, (counts * log_shares).sum(axis=1) - volume
    rows, order = np.arange(len(counts))[:, None], np.argsort(-counts, axis=1, kind="stable")
    sizes = counts[rows, order]
    taken, left = 1 + sizes, prior.alpha + np.cumsum(sizes[:, ::-1], axis=1)[:, ::-1] - sizes
    log_left = digamma(left) - digamma(taken + left)
    log_shares = np.empty_like(counts)
    log_shares[rows, order] = digamma(taken) - digamma(taken + left) + np.cumsum(log_left, axis=1) - log_left
    return log_shares, (counts * log_shares).sum(axis=1) - (betaln(taken, left) + np.log(prior.alpha)).sum(axis=1)


def shares_of(counts: np.ndarray) -> np.ndarray:
    """The shares among the classes at hand."""
    return (counts + 0.5) / (counts + 0.5).sum(axis=-1, keepdims=True)


def coefficient_means(whitened: np.ndarray, prior: Prior) -> np.ndarray:
    n_classes = whitened.shape[1]
    return prior.of_classes("means", n_classes) + np.matvec(prior.of_classes("roots", n_classes), whitened)


def effect_covariances(factors: Factors) -> np.ndarray:
    return factors.effect_scale / factors.effect_dof[..., None, None]


def _halves(dof: np.ndarray, size: int) -> np.ndarray:
    return (dof[..., None] - np.arange(size)) / 2


def expectations(factors: Factors, prior: Prior) -> Expectations:
    size, covariance = factors.effect_scale.shape[-1], effect_covariances(factors)
    doubt = (digamma(_halves(factors.effect_dof, size)) - np.log(factors.effect_dof / 2)[..., None]).sum(axis=-1)
    return Expectations(
        log_shares=_sticks(factors.counts, prior)[0],
        means=coefficient_means(factors.whitened, prior),
        covariances=factors.covariances,
        precision=factors.shapes / factors.rates,
        log_precision=digamma(factors.shapes) - np.log(factors.rates),
        effect_precision=np.linalg.inv(covariance),
        effect_log_det=np.where(prior.effect_fixed, 0, doubt) - np.linalg.slogdet(covariance)[1],
    )


def at_means(factors: Factors, prior: Prior) -> Expectations:
    means, precision = coefficient_means(factors.whitened, prior), factors.shapes / factors.rates
    return Expectations.at_point(shares_of(factors.counts), means, precision, effect_covariances(factors))


def divergence(factors: Factors, model: Expectations, prior: Prior) -> np.ndarray:
    """Of all the global factors from their priors, constants included. The ELBO is the evidence less this."""
    n_classes, own = factors.counts.shape[1], prior.n_own
    squares = (factors.whitened[..., :own] ** 2).sum(axis=(1, 2, 3)) + (factors.whitened[:, 0, :, own:] ** 2).sum(
        axis=(1, 2)
    )
    shape, rate = prior.of_classes("shapes", n_classes), prior.of_classes("rates", n_classes)
    gammas = factors.shapes * np.log(factors.rates) - gammaln(factors.shapes) - shape * np.log(rate) + gammaln(shape)
    gammas += (factors.shapes - shape) * model.log_precision - (factors.rates - rate) * model.precision

    def wishart(scale: np.ndarray, dof: np.ndarray) -> np.ndarray:
        """E log density of the effects' precision."""
        size = scale.shape[-1]
        constant = dof / 2 * np.linalg.slogdet(scale / 2)[1] - gammaln(_halves(dof, size)).sum(axis=-1)
        return constant + dof / 2 * model.effect_log_det - (scale * model.effect_precision).sum(axis=(-1, -2)) / 2

    effects = wishart(factors.effect_scale, factors.effect_dof) - wishart(prior.effect_scale, prior.effect_dof)
    return (
        _sticks(factors.counts, prior)[1]
        + squares / 2
        + factors.narrowing
        + gammas.sum(axis=(1, 2))
        + effects.sum(axis=1)
    )


def update_coefficients(totals: Totals, precision: np.ndarray, prior: Prior) -> dict[str, np.ndarray]:
    """One Gaussian per target over every class's coefficients and the shared ones, solved block by block."""
    n_classes, own, n_terms = totals.counts.shape[1], prior.n_own, totals.grams.shape[-1] - 1
    means, roots = prior.of_classes("means", n_classes), prior.of_classes("roots", n_classes)
    grams = totals.grams.copy()
    grams[:, :, : precision.shape[-1]] *= precision[..., None, None]
    curvature = roots.mT @ grams[..., :-1, :-1] @ roots
    slope = np.matvec(roots.mT, grams[..., -1, :-1] - np.matvec(grams[..., :-1, :-1], means))
    own_precision = curvature[..., :own, :own] + np.eye(own)
    covariance = np.zeros_like(curvature)
    alone = covariance[..., :own, :own] = np.linalg.inv(own_precision)
    whitened = np.matvec(covariance, slope)
    log_det, dimension = np.linalg.slogdet(own_precision)[1].sum(axis=1), n_classes * own + n_terms - own
    shared_trace = 0.0
    if own < n_terms:
        unit = np.broadcast_to(np.eye(n_terms - own), (*alone.shape[:3], n_terms - own, n_terms - own))
        follow = np.concatenate([-alone @ curvature[..., :own, own:], unit], axis=-2)
        shared_precision = np.eye(n_terms - own) + (curvature[..., own:, :] @ follow).sum(axis=1)
        shared = np.linalg.inv(shared_precision)[:, None]
        whitened += np.matvec(follow @ shared, np.matvec(follow.mT, slope).sum(axis=1, keepdims=True))
        covariance += follow @ shared @ follow.mT
        log_det += np.linalg.slogdet(shared_precision)[1]
        shared_trace = np.trace(shared[:, 0], axis1=-2, axis2=-1)
    trace = np.trace(covariance[..., :own, :own], axis1=-2, axis2=-1).sum(axis=1) + shared_trace
    narrowing = 0.5 * (trace - dimension + log_det).sum(axis=1)
    return {"whitened": whitened, "covariances": roots @ covariance @ roots.mT, "narrowing": narrowing}


def update_variances(totals: Totals, model: Expectations, prior: Prior) -> dict[str, np.ndarray]:
    """Residual precisions ~ Gamma, and the random effects' covariance ~ inverse Wishart."""
    n_classes, split, size = totals.counts.shape[1], *model.effect_precision.shape[1:3]
    grams, means = totals.grams[:, :, :split], model.means[:, :, :split]
    signed = np.concatenate([-means, np.ones((*means.shape[:-1], 1))], axis=-1)
    squares = np.vecdot(signed, np.matvec(grams, signed))
    squares += (grams[..., :-1, :-1] * model.covariances[:, :, :split]).sum(axis=(-1, -2))
    # The grams' residual holds the effects' own penalty, which is no part of the noise.
    penalty = (model.effect_precision[:, None] * totals.effects).sum(axis=(-1, -2)) - size * totals.counts[..., None]
    learned = ~prior.effect_fixed
    return {
        "shapes": prior.of_classes("shapes", n_classes) + totals.visits / 2,
        "rates": prior.of_classes("rates", n_classes) + np.maximum(squares - penalty / model.precision, 0) / 2,
        "effect_scale": prior.effect_scale + totals.effects.sum(axis=1) * learned[:, None, None],
        "effect_dof": prior.effect_dof + totals.counts.sum(axis=1, keepdims=True) * learned,
    }


def global_step(totals: Totals, model: Expectations, prior: Prior) -> Factors:
    """From the totals of a pass under `model`."""
    coefficients = update_coefficients(totals, model.precision, prior)
    if not model.effect_precision.shape[-1]:
        # Without random effects the totals do not depend on the coefficients, so the new ones can serve.
        means = coefficient_means(coefficients["whitened"], prior)
        model = model.but(means=means, covariances=coefficients["covariances"])
    return Factors(counts=totals.counts, **coefficients, **update_variances(totals, model, prior))
