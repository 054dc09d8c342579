"""The fitted model, as it is stored, and its classes' curves."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.special import expit

from bnp_dask.trajectories.design import Design, Recipe
from bnp_dask.trajectories.state import Expectations, Factors
from bnp_dask.trajectories.survey import typical_rows

Z95 = 1.959963984540054
_DESIGN_ARRAYS = ("shared", "to_user", "random_to_user", "centres", "scales", "observed")


@dataclass(frozen=True)
class Posterior:
    """Classes are in the order of their ids. `covariances` are the coefficients' corrected ones."""

    design: Design
    factors: Factors
    model: Expectations
    covariances: np.ndarray

    @property
    def effect_fixed(self) -> np.ndarray:
        """By continuous target. Only without doubt about a covariance is E log det the log det of its mean."""
        doubt = self.model.effect_log_det[0] - np.linalg.slogdet(self.model.effect_precision[0])[1]
        return (np.abs(doubt) < 1e-11) & bool(self.design.random_terms)

    def to_dataset(self) -> xr.Dataset:
        arrays = {name: getattr(self.design, name) for name in _DESIGN_ARRAYS} | {"corrected": self.covariances}
        for prefix, record in (("factor", self.factors), ("expected", self.model)):
            arrays |= {f"{prefix}_{name}": values for name, values in vars(record).items()}
        # One flat array, since Zarr spends longer on each array than on all these numbers.
        attrs = {
            "recipe": {name: value for name, value in asdict(self.design.recipe).items() if name != "screens"},
            "terms": self.design.terms,
            "random_terms": self.design.random_terms,
            "shapes": [[name, list(values.shape)] for name, values in arrays.items()],
        }
        return xr.Dataset({"values": ("entry", np.concatenate([a.ravel() for a in arrays.values()]))}, attrs=attrs)

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        attrs = tree["inner"].attrs
        parts = np.split(
            tree["inner"]["values"].to_numpy(), np.cumsum([np.prod(s, dtype=int) for _, s in attrs["shapes"]])
        )
        arrays = {name: part.reshape(shape) for (name, shape), part in zip(attrs["shapes"], parts, strict=False)}
        stored: dict[str, Any] = {name: arrays[name] for name in _DESIGN_ARRAYS} | {"shared": arrays["shared"] > 0}
        design = Design(Recipe(**attrs["recipe"]), attrs["terms"], random_terms=attrs["random_terms"], **stored)
        factors = Factors(**{field.name: arrays[f"factor_{field.name}"] for field in fields(Factors)})
        model = Expectations(**{field.name: arrays[f"expected_{field.name}"] for field in fields(Expectations)})
        return cls(design, factors, model, arrays["corrected"])

    def curves(self, values: dict[str, Any], count: int) -> np.ndarray:
        """Each class's mean and 95% band at `count` settings of the predictors: (3, class, target, row).

        `values` has a number or an array for each numeric predictor, dates as time; a category left out is at
        its commonest level. Binary targets are probabilities.
        """
        design = self.design
        x = design.recipe.predictors(typical_rows(design.recipe, values, count))[0].to_numpy()
        inner, mean = x @ design.to_user, design.user_coefficients(self.model.means[0]) @ x.T
        sd = design.scales[:, None] * np.sqrt(np.maximum(np.vecdot(inner @ self.covariances, inner), 0))
        curves = mean + np.array([0, -Z95, Z95])[:, None, None, None] * sd
        curves[:, :, design.recipe.n_continuous :] = expit(curves[:, :, design.recipe.n_continuous :])
        return curves
