"""A continuous target: y ~ Normal(η, 1 / λ)."""

import numpy as np

from bnp_dask.trajectories.outcomes.column import TargetColumn
from bnp_dask.trajectories.outcomes.conjugate import Conjugate
from bnp_dask.trajectories.outcomes.family import Claim, Family
from bnp_dask.trajectories.outcomes.predictive import NormalMixture, Predictive


class Gaussian(Family):
    name, kind, summation, complexity, has_residual = "gaussian", "continuous", Conjugate, 0, True
    coefficient_sd = 2.0  # in pooled residual standard deviations

    @classmethod
    def claim(cls, column: TargetColumn) -> Claim:
        return Claim.POSSIBLE

    def mean(self, linear: np.ndarray, variance: np.ndarray | float, noise: np.ndarray) -> np.ndarray:
        return linear

    def sample(self, linear: np.ndarray, noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(linear, np.exp(noise[..., 0] / 2))

    def predictive(
        self, weights: np.ndarray, linear: np.ndarray, variance: np.ndarray, noise: np.ndarray
    ) -> Predictive:
        return NormalMixture.with_noise(weights, linear, variance, noise)

    @property
    def support(self) -> str:
        return "only finite values"

    @property
    def description(self) -> str:
        return "normal"

    def methods(self, name: str) -> str:
        return f"{name} was normal."


FAMILY = Gaussian
