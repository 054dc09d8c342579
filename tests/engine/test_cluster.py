"""What a cluster returns, refuses and shows."""

from urllib.request import ProxyHandler, build_opener

import pytest
from engine.steps import refuse, stumble, subjects_and_sum

import bnp_dask as bnp
from bnp_dask.engine import worker
from bnp_dask.engine.cluster import OnCluster
from bnp_dask.engine.connect import remote_cluster
from bnp_dask.engine.loop import Engine, Home
from bnp_dask.engine.runner import InProcess, SamplesInProcess
from bnp_dask.engine.shards import MIN_SAMPLE_SIZE, POOLED, Cohort, sites_of
from bnp_dask.settings import Compute
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest


@pytest.fixture(scope="module")
def cohort(trajectories, tmp_path_factory):
    return Cohort(sites_of(ingest("visits", str(trajectories.data), tmp_path_factory.mktemp("cohort"))))


@pytest.fixture
def client(cluster):
    with remote_cluster(cluster.address) as client:
        yield client


def test_only_sums_over_a_whole_site_leave_a_private_cluster(cohort, client, tmp_path, monkeypatch):
    site = Cohort([cohort.sites["site1"]])
    shards, runner, arrived = site.shards((4, 4)), OnCluster(client, private=True), []
    results = runner._results
    monkeypatch.setattr(runner, "_results", lambda *args: arrived.extend(got := results(*args)) or got)
    with Engine(site, {POOLED: Home(runner, str(tmp_path))}) as engine:
        total = engine.total(subjects_and_sum, shards)
        assert len(set(runner._locations.values())) == 2
        engine.total(subjects_and_sum, site.shards((4, 4), sample=5))
    sums = [part for answer in filter(None, arrived) for spans in answer.sums.values() for part in spans.values()]
    assert [subjects for subjects, _ in sums] == [120, MIN_SAMPLE_SIZE]
    with Engine(site, {POOLED: Home(InProcess(), str(tmp_path))}) as engine:
        assert engine.total(subjects_and_sum, shards).tolist() == total.tolist()


@pytest.mark.parametrize(
    ("step", "kind", "words"), [(refuse, InputError, "A subject"), (stumble, RuntimeError, "KeyError")]
)
def test_an_error_on_a_private_cluster_names_no_subject(cohort, cluster, client, tmp_path, step, kind, words):
    homes = {POOLED: Home(OnCluster(client, private=True), str(tmp_path))}
    with Engine(cohort, homes) as engine, pytest.raises(kind, match=words) as caught:
        engine.total(step, cohort.shards((4, 4)))
    assert "subject0" not in str(caught.value) + (cluster.folder / "dask.log").read_text()
    assert caught.value.__context__ is None


def test_shards_that_the_workers_cannot_hold_add_up_alike(cohort, client, tmp_path):
    totals = []
    for memory in (0, 10**15):
        with Engine(cohort, {POOLED: Home(OnCluster(client), str(tmp_path))}) as engine:
            engine.reserve(memory)
            totals += [engine.total(subjects_and_sum, cohort.shards((4, 4))).tolist() for _ in range(2)]
    assert totals[1:] == totals[:-1]


def test_the_dashboard_and_the_performance_report_show_the_fit(trajectories, cluster, tmp_path):
    run = trajectories.fit(tmp_path, Compute(scheduler=cluster.address, performance_report=True))
    assert trajectories.read(tmp_path) == trajectories.answer
    page = build_opener(ProxyHandler({})).open(f"{cluster.dashboard}/fit").read().decode()
    for words in (f"after {run.summary['rounds']} rounds", "ELBO", "bands", "site1", "site2"):
        assert words in page
    report = (tmp_path / "performance.html").read_text()
    assert "assign_subjects" in report
    assert "subject001" not in report + page


def unknown_to_the_cluster():
    return 1


def test_a_cluster_with_other_code_is_refused(client, monkeypatch):
    runner = OnCluster(client)
    with pytest.raises(InputError, match=r"cannot load .* Install the same version"):
        runner.call(unknown_to_the_cluster)
    monkeypatch.setattr(worker, "VERSION", "99")
    with pytest.raises(InputError, match="not 99"):
        runner.call(sum, [1, 2])


def test_small_samples_stay_in_the_process_and_add_up_alike(cohort, client, tmp_path):
    far, sample, whole = OnCluster(client), cohort.shards((4, 4), sample=60), cohort.shards((4, 4))
    totals = []
    for runner in (SamplesInProcess(far, 2), InProcess()):
        with Engine(cohort, {POOLED: Home(runner, str(tmp_path))}) as engine:
            totals.append([engine.total(subjects_and_sum, shards).tolist() for shards in (sample, whole)])
    assert totals[0] == totals[1]
    assert set(far._locations) == set(whole)


def test_many_sites_share_shards_whether_in_one_store_or_in_many(tmp_path):
    visits = bnp.simulate_trajectories(300, 3, sites=12).visits
    together = sites_of(ingest("visits", visits, tmp_path / "all"))
    apart = [sites_of(ingest("visits", rows, tmp_path / str(site)))[0] for site, rows in visits.groupby("site")]
    totals = []
    for cohort in map(Cohort, (together, apart)):
        with Engine(cohort, {POOLED: Home(InProcess(), str(tmp_path))}) as engine:
            packed = [cohort.shards((70, 70), sample, pack=True) for sample in (None, 100)]
            totals.append([engine.total(subjects_and_sum, shards).tolist() for shards in packed])
        assert [len(shards) for shards in packed] == [4, 2]
    assert totals[0] == totals[1]
    assert totals[0][0] == pytest.approx([300, visits["y1"].sum()])
