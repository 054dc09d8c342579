"""The flow against a real Prefect server: sites that keep their rows, faults, and the work pool."""

import json
import os
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest
import trustme
from engine.processes import Cluster, command, dying_at, filling_at, finish, start, until
from flows.studies import PATTERNS, TRAJECTORIES, Files, cli, files_holding, marker

from bnp_dask.engine.cluster import ClusterError
from bnp_dask.engine.shards import MIN_SAMPLE_SIZE
from bnp_dask.runs.run import Run
from bnp_flows.erasure import erase_from_study
from bnp_storage.errors import InputError

KEPT = ("north", "south")
DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    """Each site has a certificate authority of its own."""
    made = {}
    for site, workers in zip(KEPT, (2, 1), strict=True):
        folder, authority = tmp_path_factory.mktemp(site), trustme.CA()
        own = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(folder / "ca.pem")
        own.cert_chain_pems[0].write_to_path(folder / "own.pem")
        own.private_key_pem.write_to_path(folder / "own.key")
        made[site] = Cluster(folder / "dask", workers, tls=folder).start()
    yield made
    for cluster in made.values():
        cluster.stop()


def keeping(folder, clusters, models=TRAJECTORIES, top="", sites=KEPT):
    study, keys = Files(folder / "coordinator", exports=folder / "exports"), {}
    for site in sites:
        cluster = clusters[site].fill().ready()
        tls = ", ".join(f"{name} = {json.dumps(path)}" for name, path in cluster.tls.items())
        keys[site] = f'scheduler = "{cluster.address}"\ntls = {{ {tls} }}\nstore = "{folder / site}"'
    study.write(models, top, keys)
    return study


def at_site(folder, site, model):
    return folder / site / json.loads((folder / site / "latest.json").read_text())[model]


def summaries(server):
    return [artifact["data"] for artifact in server.find("artifacts", sort="CREATED_DESC")]


@pytest.mark.slow
def test_kept_rows_stay_at_their_sites_and_give_the_pooled_answer(clusters, server, tmp_path):
    models = f"{PATTERNS}{TRAJECTORIES}performance_report = true\n[caseloads]\n"
    kept, pooled = keeping(tmp_path, clusters, models), Files(tmp_path / "pooled", models)
    code, printed = command("study", "run", kept.path, env=server.env)
    assert code == 0, printed
    assert "Patterns: first fit" in summaries(server)[0]
    pooled.night()
    for study in (kept, pooled):
        study.export(306)
    assert kept.night().publication.changes == pooled.night().publication.changes
    for model, tables in {"patterns": ["members", "moved", "plan"], "trajectories": ["members", "moved"]}.items():
        ours, whole = (Path(study.status(model)["latest"]) for study in (kept, pooled))
        assert (ours / "components.csv").read_text() == (whole / "components.csv").read_text()
        for table in tables:
            parts = [ours, *(at_site(tmp_path, site, model) for site in KEPT)]
            lines = [line for part in parts for line in (part / f"{table}.csv").read_text().splitlines()[1:]]
            assert lines == (whole / f"{table}.csv").read_text().splitlines()[1:]
    assert (ours / "performance-south.html").exists()

    child = marker("south", "002")
    assert list((tmp_path / "south/caseloads/south").glob(f"*/{child}*.html"))
    cli("plan", kept.path, "--at-site", "south", "--out", tmp_path / "plan.csv")
    assert (tmp_path / "plan.csv").read_text() == (at_site(tmp_path, "south", "patterns") / "plan.csv").read_text()
    cli("report", kept.path, "--subject", child, "--site", "south", "--out", tmp_path / "child.html")
    assert "Teach next" in (tmp_path / "child.html").read_text()

    # An export's fault is where an id is likeliest to slip out.
    for site in ("south", "east"):
        with kept.file(site, "counts").open("a") as file:
            file.write(f"{marker(site, 999)},task01,{marker(site)}\n")
        code, output = command("study", "run", kept.path, env=server.env)
        assert (code, f"Could not ingest {site}" in summaries(server)[0]) == (1, True), output
        assert (marker(site) in output, output.count(f"trial: ingest {site}")) == (site == "east", 1)
        printed += output
    assert files_holding("MARKER", server.home, *(cluster.folder for cluster in clusters.values())) == []
    for site, other in (KEPT, KEPT[::-1]):
        assert marker(site) not in printed
        assert files_holding(marker(site), kept.folder, tmp_path / other) == []
        assert files_holding(marker(site), tmp_path / site)
        assert files_holding(marker("east"), tmp_path / site) == []

    with pytest.raises(InputError, match="--site"):
        erase_from_study(str(kept.path), child, None)
    assert erase_from_study(str(kept.path), child, "south")["runs"] == 4
    assert files_holding(child, tmp_path / "south") == []


def test_a_small_site_cannot_keep_its_rows(clusters, tmp_path):
    study = keeping(tmp_path, clusters, sites=["south"])
    study.export(3 * (MIN_SAMPLE_SIZE - 1), ["south"])
    with pytest.raises(InputError, match=f"at least {MIN_SAMPLE_SIZE} subjects"):
        study.night(accept=True)


def test_names_in_a_formula_do_not_leave_a_site(clusters, tmp_path):
    study = keeping(tmp_path, clusters, '[trajectories]\nformula = "y1 ~ time + name"', sites=["south"])
    study.tables["visits"]["name"] = "NAMED" + study.tables["visits"]["subject"].astype(str)
    study.export(300)
    with pytest.raises(InputError, match="'name' has so many categories"):
        study.night()


def test_a_site_refuses_the_certificate_of_another(clusters, tmp_path):
    study = keeping(tmp_path, clusters, sites=["south"])
    text = study.path.read_text()
    study.path.write_text(text.replace(clusters["south"].tls["ca"], clusters["north"].tls["ca"]))
    with pytest.raises(ClusterError, match="certificates"):
        study.night()
    assert study.status()["runs"] == []


def test_the_flow_retries_a_site_whose_scheduler_dies(clusters, server, study, tmp_path):
    kept = keeping(tmp_path, clusters, TRAJECTORIES + "checkpoint_seconds = 0", "retry_seconds = 1", ["south"])
    flow = start("study", "run", kept.path, env=server.env)
    until(lambda: any(kept.store.glob("work/*/checkpoints")))
    clusters["south"].stop()
    for line in flow.stdout:
        if "scheduler has gone" in line:
            break
    assert kept.status()["runs"] == []
    clusters["south"].start()
    code, output = finish(flow)
    assert (code, "Traceback" in output) == (0, False), output
    ours, whole = (Run(one.status()["latest"]) for one in (kept, study))
    assert ours.summary["resumed_from_round"] > 0
    assert ours.summary["elbo"] == whole.summary["elbo"]


def test_a_night_that_is_cut_short_loses_nothing_and_resumes(server, study, tmp_path):
    study.write(TRAJECTORIES + "checkpoint_seconds = 0")
    study.export(330)
    whole = Files(tmp_path / "whole")
    shutil.copytree(study.store, whole.store)
    whole.export(330)
    whole.night()
    before = study.status()

    def cut_short(prelude):
        code, output = command("study", "run", study.path, prelude=prelude, env=server.env)
        assert study.status() == before
        assert len(Run(before["latest"]).members()) == 300
        return code, output

    code, output = cut_short(filling_at("/work/.*/checkpoints/"))
    assert (code, "File too large" in output, "Traceback" in output) == (1, True, False), output
    assert cut_short(dying_at(r"/runs/.*/subjects\.zarr/", 3))[0] == -signal.SIGKILL
    assert cut_short(dying_at(r"store/commits/"))[0] == -signal.SIGKILL
    assert command("study", "run", study.path, prelude=dying_at("latest.json"), env=server.env)[0] != 0
    assert study.night().publication is None
    ours, theirs = (Run(one.status()["latest"]) for one in (study, whole))
    assert ours.summary["resumed_from_round"] > 0
    pd.testing.assert_frame_equal(ours.members(), theirs.members(), check_exact=True)
    assert len(os.listdir(study.store / "runs" / "trajectories")) == 2
    assert Path(ours.address).name in (study.store / "latest.json").read_text()


def test_a_process_worker_runs_the_deployment(server, study):
    study.export(330)
    shutil.copy(DEPLOY / "prefect.yaml", study.folder)
    env = {"BNP_STUDY": str(study.path), "BNP_CRON": "0 2 1 1 *", "BNP_TIMEZONE": "Australia/Melbourne"}
    server.api.post("/work_pools/", json={"name": "bnp-dask", "type": "process"}).raise_for_status()
    worker = server.prefect("worker", "start", "--pool", "bnp-dask", env={"PREFECT_WORKER_QUERY_SECONDS": "1"})
    try:
        assert server.prefect("--no-prompt", "deploy", "--all", cwd=study.folder, env=env).wait(120) == 0
        deployment = server.api.get("/deployments/name/bnp-dask-study/nightly").json()
        assert deployment["schedules"][0]["schedule"]["timezone"] == "Australia/Melbourne"
        run = server.api.post(f"/deployments/{deployment['id']}/create_flow_run", json={}).json()

        def ended():
            state = server.api.get(f"/flow_runs/{run['id']}").json()["state"]
            return state["type"] in ("COMPLETED", "FAILED", "CRASHED") and state

        assert until(ended, pause=0.5)["type"] == "COMPLETED"
    finally:
        os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()
    assert len(study.status()["runs"]) == 2


def test_an_absent_prefect_server_is_one_message(server, study):
    code, output = command("study", "run", study.path, env=server.env | {"PREFECT_API_AUTH_STRING": "wrong:wrong"})
    assert (code, output.count("\n"), "PREFECT_API_URL" in output) == (1, 1, True), output
