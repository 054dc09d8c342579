"""A finished course of sampling, turned into the posterior, `model.zarr` and the run's tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import gammaincinv

from bnp_dask.engine.shards import stream
from bnp_dask.patterns.evaluation import alignment
from bnp_dask.patterns.evaluation.alignment import Consensus
from bnp_dask.patterns.evaluation.diagnostics import Verdict
from bnp_dask.patterns.model.state import Parameters, Tasks
from bnp_dask.patterns.results.posterior import Posterior
from bnp_dask.patterns.search.schedule import Course
from bnp_dask.privacy import MIN_GROUP_SIZE

DRAW_CELLS = 4e7
"""Stored draws times the cohort's cells: a larger cohort's draws differ less, so fewer serve."""
HARDEST = 5


@dataclass(frozen=True)
class Findings:
    """The reported patterns, and what the diagnostics say of each."""

    loadings: np.ndarray
    stability: np.ndarray
    r_hat: np.ndarray
    ess: np.ndarray

    def select(self, order: np.ndarray) -> "Findings":
        return Findings(**{name: values[..., order] for name, values in vars(self).items()})


def findings_of(course: Course, tasks: Tasks) -> Findings:
    """After the whole cohort's sweeps, a pattern keeps the figures that the chains gave it on the sample."""
    verdict = course.verdict
    assert verdict is not None
    judged = Findings(verdict.consensus.loadings, verdict.consensus.stability, verdict.r_hat, verdict.ess)
    if not course.whole:
        return judged
    found = alignment.find_consensus(course.draws, tasks)
    known = alignment.same_patterns(found.loadings, judged.loadings, tasks)
    stability, r_hat, ess = (
        np.append(values, np.nan)[known] for values in (judged.stability, judged.r_hat, judged.ess)
    )
    merged = Findings(found.loadings, np.fmin(stability, found.stability), r_hat, ess)
    return merged.select(np.flatnonzero((known >= 0) | (len(course.draws) > 1)))


def stored_chains(course: Course, tasks: Tasks, seed: int) -> list[list[Parameters]]:
    """Thinned, and with prior draws in place of the patterns of a few children, which would describe them."""
    wanted = max(DRAW_CELLS / tasks.observed.sum(), 48) / len(course.draws)
    step, rng = max(1, int(len(course.draws[0]) / wanted)), stream(seed, "stored")

    def veiled(draw: Parameters) -> Parameters:
        loadings, few = draw.loadings.copy(), 1 + np.flatnonzero(draw.users[1:] < MIN_GROUP_SIZE)
        loadings[:, few] = draw.draw_loadings(len(few), rng)
        return draw.replace(loadings=loadings)

    return [[veiled(draw) for draw in chain[::-step][::-1]] for chain in course.draws]


def posterior_node(posterior: Posterior, ids: np.ndarray) -> xr.Dataset:
    """What ArviZ reads. A pattern that a draw lacks has a prevalence and loadings of 0 there."""
    draws, lead = posterior.draws, ("chain", "draw")

    def by_chain(values: Any) -> np.ndarray:
        values = np.nan_to_num(np.asarray(values, np.float32))
        return values.reshape(len(posterior.chains), len(posterior.chains[0]), *values.shape[1:])

    variables = {
        "prevalence": ((*lead, "component"), alignment.aligned([d.prevalence for d in draws], posterior.columns)),
        "loadings": ((*lead, "task", "component"), alignment.aligned([d.loadings for d in draws], posterior.columns)),
        "background": ((*lead, "task"), [d.loadings[:, 0] for d in draws]),
        "dispersion": ((*lead, "task"), [d.dispersion for d in draws]),
        **{name: (lead, [d.hyper[name] for d in draws]) for name in draws[0].hyper},
    }
    unused = ("dispersion",) * posterior.poisson
    node = xr.Dataset(
        {name: (dims, by_chain(v)) for name, (dims, v) in variables.items() if not name.startswith(unused)}
    )
    steps = {name: np.arange(node.sizes[name]) for name in lead}
    return node.assign_coords({"component": ids, "task": np.array(posterior.coding.tasks, object), **steps})


def components_node(course: Course, findings: Findings, tasks: Tasks, names: list[str], ids: np.ndarray) -> xr.Dataset:
    """From every kept draw. The whole cohort's few draws give intervals through a gamma with their moments."""
    draws = [draw for chain in course.draws for draw in chain]
    columns = alignment.locate(findings.loadings, draws, tasks)
    node = {"stability": findings.stability, "r_hat": findings.r_hat, "ess": findings.ess}
    for prefix, name in (("", "loadings"), ("prevalence_", "prevalence")):
        values = alignment.aligned([getattr(draw, name) for draw in draws], columns)
        mean, variance = np.nanmean(values, axis=0), np.nanvar(values, axis=0, ddof=1)
        if course.whole or not len(ids):
            bounds = [gammaincinv(mean**2 / variance, level) * variance / mean for level in (0.025, 0.975)]
        else:
            bounds = list(np.nanquantile(values, [0.025, 0.975], axis=0))
        node |= dict(
            zip((f"{prefix}mean", f"{prefix}lower", f"{prefix}upper"), (mean.T, *(b.T for b in bounds)), strict=True)
        )
    variables = {name: (("component", "task")[: values.ndim], values) for name, values in node.items()}
    background = np.mean([draw.loadings[:, 0] for draw in draws], axis=0)
    return xr.Dataset(
        variables | {"background": (("task",), background)}, {"component": ids, "task": np.array(names, object)}
    )


def verdict_node(verdict: Verdict) -> xr.Dataset:
    traces = {"log_density": verdict.trace[..., 0], "patterns": verdict.trace[..., 1]}
    attrs = {"n_subjects": verdict.n_subjects, "sweeps": verdict.sweeps, "overall": list(verdict.overall)}
    return xr.Dataset({name: (("chain", "draw"), values) for name, values in traces.items()}, attrs=attrs)


def read_verdict(tree: xr.DataTree, loadings: np.ndarray) -> Verdict:
    """An earlier run's verdict, with its patterns' `loadings` on today's tasks."""
    found, chains = tree["components"], tree["chains"]
    trace = np.stack([chains["log_density"].to_numpy(), chains["patterns"].to_numpy()], axis=-1)
    consensus, (r_hat, ess) = Consensus(loadings, found["stability"].to_numpy()), chains.attrs["overall"]
    figures = (found["r_hat"].to_numpy(), found["ess"].to_numpy(), (r_hat, ess))
    return Verdict(consensus, *figures, trace, chains.attrs["n_subjects"], chains.attrs["sweeps"], inherited=True)


def hardest_tasks(extra: np.ndarray, names: list[str]) -> str:
    """The tasks that take the most extra learn units, down to a tenth of the hardest."""
    return "; ".join(names[v] for v in np.argsort(-extra)[:HARDEST] if extra[v] > max(0.1 * extra.max(), 0))


def tables(tree: xr.DataTree) -> dict[str, pd.DataFrame]:
    found, groups = tree["components"].to_dataset(), tree["subgroups"]
    names, ids, means = (found["task"].to_numpy().tolist(), found["component"].to_numpy(), found["mean"].to_numpy())
    patterns = found.drop_dims("task").to_dataframe().reset_index().rename(columns={"prevalence_mean": "prevalence"})
    patterns = patterns[
        ["component", "prevalence", "prevalence_lower", "prevalence_upper", "stability", "r_hat", "ess"]
    ]
    sizes, combinations = groups["size"].to_numpy(), groups["combinations"].to_numpy()
    subgroups = {
        "subgroup": 1 + np.arange(len(sizes)),
        "patterns": [" + ".join(map(str, ids[has])) or "none" for has in combinations],
        "size": sizes.astype(int),
        "exact": groups["exact"].to_numpy(),
        "share": sizes / sizes.sum(),
        "hardest_tasks": [hardest_tasks(has @ means, names) for has in combinations],
    }
    return {
        "components": found[["mean", "lower", "upper"]].to_dataframe(["component", "task"]).reset_index(),
        "patterns": patterns.assign(hardest_tasks=[hardest_tasks(extra, names) for extra in means]),
        "subgroups": pd.DataFrame(subgroups),
    }
