"""One tool on one cohort of `departures`, scored against the truth. Scores are kept, so that a stopped run resumes."""

import hashlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path

import installs
import numpy as np
import pandas as pd
from departures import Classes, Cohort, simulate
from measure import saved
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

import bnp_dask
from bnp_dask import api
from bnp_dask.engine.progress import Progress
from bnp_dask.fit import pipeline
from bnp_dask.runs.run import table_of
from bnp_dask.settings import Compute, TrajectorySettings
from bnp_storage.layout import Layout

OURS, PLAIN, MIXED = "bnp-dask", "flexmix", "flexmix-mixed"
CACHE = Path(os.environ.get("BENCH_CACHE", installs.HOME / "classes.jsonl"))
SCRIPT = installs.SCRIPTS / "flexmix_bic.R"


@dataclass(frozen=True)
class Trial:
    tool: str
    departure: str
    planted: Classes
    size: int
    seed: int

    @property
    def key(self) -> str:
        cohorts = _cohort_version(self.departure, self.planted)
        count = len(self.planted.shares)
        return f"{self.tool}/{version(self.tool)}/{self.departure}/{self.size}/{count}/{cohorts}/{self.seed}"


@dataclass(frozen=True)
class Score:
    count: int
    ari: float
    overlap: float
    """The least Jaccard index of a planted class with its match; 0 if the count is wrong."""
    covered: list[bool]
    """By class and term, whether the 95% interval holds the truth; empty if the count is wrong or there is no truth."""
    seconds: float
    """Of CPU."""
    family: str = ""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]


@cache
def version(tool: str) -> str:
    """A digest of the code that decides the tool's answer. BENCH_VERSION stands in for ours."""
    if tool != OURS:
        return _digest(SCRIPT.read_bytes())
    package = Path(bnp_dask.__file__).parent
    apart = {"patterns", "report", "cli", "erasure"}
    sources = [path for path in sorted(package.rglob("*.py")) if path.relative_to(package).parts[0] not in apart]
    return os.environ.get("BENCH_VERSION") or _digest(b"".join(path.read_bytes() for path in sources))


@cache
def _cohort_version(departure: str, planted: Classes) -> str:
    return _digest(simulate(departure, planted, 1000, 0).visits.to_csv().encode())


def _score(cohort: Cohort, count: int, found: np.ndarray, seconds: float, intervals: pd.DataFrame | None) -> Score:
    """`intervals` is indexed by component and term."""
    shared, overlap, covered = pd.crosstab(cohort.classes, found), 0.0, []
    if count == len(shared) == len(shared.columns):
        both = shared.to_numpy()
        planted, matched = linear_sum_assignment(both, maximize=True)
        overlap = float((both / (both.sum(axis=0) + both.sum(axis=1)[:, None] - both))[planted, matched].min())
        if intervals is not None and cohort.means is not None:
            truth = cohort.means.set_axis(shared.columns[matched]).stack()
            bounds = intervals.loc[truth.index]
            covered = truth.between(bounds["lower"].to_numpy(), bounds["upper"].to_numpy()).tolist()
    return Score(count, adjusted_rand_score(cohort.classes, found), overlap, covered, seconds)


def _ours(cohort: Cohort, folder: Path) -> Score:
    start, job = time.process_time(), api.job_for(TrajectorySettings(formula="y ~ time"))
    run = pipeline.fit(job, cohort.visits, folder / "run", Layout(), Compute(workers=1), Progress(shown=False), _blank)
    seconds, members = time.process_time() - start, run.members()
    found = members["component"].to_numpy()[np.argsort(members["subject"].astype(int).to_numpy())]
    intervals = table_of(run.tree, "components").set_index(["component", "term"])
    score = _score(cohort, run.summary["n_components"], found, seconds, intervals)
    return replace(score, family=run.summary["families"]["y"])


def _blank(tree: object) -> str:
    """Drawing the report would take longer than most of these fits."""
    return ""


@cache
def _r_session() -> subprocess.Popen[str]:
    """It ends with this process, which holds its input."""
    pipe, environment = subprocess.PIPE, os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen([str(installs.rscript()), SCRIPT], stdin=pipe, stdout=pipe, text=True, env=environment)


def _flexmix(cohort: Cohort, folder: Path, model: str) -> Score:
    data = saved(cohort.visits.assign(planted=cohort.classes[cohort.visits["subject"]] + 1), folder / "visits.csv")
    session = _r_session()
    print(model, data, file=session.stdin, flush=True)
    if not (answer := session.stdout.readline()):
        raise RuntimeError("flexmix stopped, with the message above.")
    count, seconds, *found = answer.split()
    return _score(cohort, int(count), np.array(found), float(seconds), None)


def _run(trial: Trial, key: str) -> Score:
    cohort = simulate(trial.departure, trial.planted, trial.size, trial.seed)
    try:
        with tempfile.TemporaryDirectory() as folder:
            if trial.tool == OURS:
                score = _ours(cohort, Path(folder))
            else:
                score = _flexmix(cohort, Path(folder), "lmm" if trial.tool == MIXED else "glm")
    except Exception as error:
        error.add_note(f"In {trial}")
        raise
    with CACHE.open("a") as file:
        file.write(json.dumps([key, asdict(score)]) + "\n")
    return score


class Scores:
    """Those in the cache, and those of `tools` measured on `pool` when first asked for."""

    def __init__(self, tools: Sequence[str], pool: Executor) -> None:
        CACHE.parent.mkdir(exist_ok=True)
        CACHE.touch()
        self._known = {key: Score(**score) for key, score in map(json.loads, CACHE.read_text().splitlines())}
        self._tools, self._pool = tools, pool

    def of(self, trials: Sequence[Trial]) -> list[Score]:
        wanted = [trial for trial in trials if trial.tool in self._tools and trial.key not in self._known]
        keys = [trial.key for trial in wanted]
        self._known.update(zip(keys, self._pool.map(_run, wanted, keys), strict=True))
        return [self._known[trial.key] for trial in trials if trial.key in self._known]
