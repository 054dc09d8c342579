"""A file for each likelihood, with all that is particular to it. Each names its class `FAMILY`."""

from importlib import import_module
from pkgutil import iter_modules

from bnp_dask.trajectories.outcomes.family import Family

_found = (import_module(f"{__name__}.{module.name}").FAMILY for module in iter_modules(__path__))
FAMILIES: dict[str, type[Family]] = {family.name: family for family in _found}
