import pytest
from engine.processes import Cluster

from bnp_dask import api
from bnp_dask.engine.progress import Progress
from bnp_dask.settings import Compute, PatternSettings, TrajectorySettings
from bnp_dask.simulate import simulate_patterns, simulate_trajectories
from bnp_storage.layout import Layout

SETTINGS = {
    "patterns": PatternSettings(chains=2, max_sweeps=120),
    "trajectories": TrajectorySettings(formula="y1 + y2 ~ time"),
}
FLAGS = {"patterns": ["--chains", 2, "--max-sweeps", 120], "trajectories": ["--formula", "y1 + y2 ~ time"]}


class Case:
    """A small simulated cohort, and the answer of a fit that nothing interrupts."""

    def __init__(self, model, folder):
        self.model, self.data = model, folder / "data.csv"
        if model == "patterns":
            simulate_patterns(240, 18, 2, sites=2).counts.to_csv(self.data, index=False)
        else:
            simulate_trajectories(240, 5, 3, sites=2).visits.to_csv(self.data, index=False)
        self.fit(folder / "whole", Compute(workers=1))
        self.answer = self.read(folder / "whole")

    def fit(self, out, compute, progress=None):
        job = api.job_for(SETTINGS[self.model])
        return api.fit(job, str(self.data), out, Layout(), compute, progress or Progress(shown=False))

    def words(self, out, *flags):
        return ["fit", self.model, self.data, "--out", out, "--checkpoint-seconds", 0, *FLAGS[self.model], *flags]

    @staticmethod
    def read(out):
        return [(out / name).read_text() for name in ("members.csv", "components.csv")]


@pytest.fixture(scope="session")
def patterns(tmp_path_factory):
    return Case("patterns", tmp_path_factory.mktemp("patterns"))


@pytest.fixture(scope="session")
def trajectories(tmp_path_factory):
    return Case("trajectories", tmp_path_factory.mktemp("trajectories"))


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster")).start()
    yield cluster
    cluster.stop()


@pytest.fixture
def cluster(_cluster):
    return _cluster.fill().ready()
