"""A negative binomial count that is replaced by 0, at any visit, with a chance of its own."""

from bnp_dask.numerics.jit import helper
from bnp_dask.trajectories.families.negbin import NegativeBinomial, negative_binomial
from bnp_dask.trajectories.families.zip import InflatedPoisson, inflated
from bnp_dask.trajectories.outcomes.row_family import Visit


@helper
def inflated_negative_binomial(y: float, linear: float, size: float, odds: float) -> Visit:
    return inflated(y, negative_binomial(y, linear, size, odds), odds)


class InflatedNegativeBinomial(InflatedPoisson, NegativeBinomial):
    name, complexity = "zinb", 50
    shape_names = NegativeBinomial.shape_names + InflatedPoisson.shape_names
    visit = staticmethod(inflated_negative_binomial)


FAMILY = InflatedNegativeBinomial
