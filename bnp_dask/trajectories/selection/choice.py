"""Each target's family, from those that its column allows."""

from bnp_dask.trajectories.families.monotone import Monotone
from bnp_dask.trajectories.outcomes.family import Family
from bnp_dask.trajectories.selection import link
from bnp_dask.trajectories.selection.trials import Trials

CLEARLY = 3.0
"""The log evidence by which a family must beat a simpler one."""
OWN_UNITS = 0.01
"""By value, what it must gain besides to take a target from the normal family."""


def is_open(candidates: list[Family]) -> bool:
    """Whether there is a family to choose or a link to learn."""
    return len(candidates) > 1 or isinstance(candidates[0], Monotone)


def choose_family(trials: Trials, candidates: list[Family]) -> Family:
    """Random effects stand in for the bands, so that a few passes judge each family."""
    if isinstance(last := candidates[-1], Monotone):
        plain = choose_family(trials, candidates[:-1]) if len(candidates) > 1 else None
        return _linked(trials, last, plain)
    if len(candidates) == 1:
        return last
    best, *others = map(trials.fit if trials.has_effects else trials.mixture, candidates)
    for trial in others:
        price = CLEARLY + OWN_UNITS * trial.n_values * best.family.summation.is_conjugate
        best = trial if trial.evidence > best.evidence + price else best
    return best.family


def _linked(trials: Trials, identity: Monotone, plain: Family | None) -> Family:
    """Distant or unequal classes skew a target too, so a link is judged with the bands."""
    single = link.under_one_band(trials, identity)
    if plain and not link.is_bent(single):
        return plain
    linked = link.under_bands(trials, single)
    if plain and not (link.is_bent(linked) and linked.evidence > trials.mixture(plain).evidence + CLEARLY):
        return plain
    return linked.family
