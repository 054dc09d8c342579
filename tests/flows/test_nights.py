"""A study from night to night: refits, gates, rollback, pruning and erasure."""

import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from engine.processes import command, dying_at
from flows.studies import PATTERNS, TRAJECTORIES, Files, cli, files_holding, marker

from bnp_dask.engine.progress import Progress
from bnp_dask.runs.run import Run
from bnp_flows import gates
from bnp_flows.erasure import erase_from_study
from bnp_flows.ledger import Ledger, exclusively
from bnp_flows.night import GateError, Night
from bnp_flows.study import Study
from bnp_storage.errors import InputError, StoreError
from bnp_storage.stores.commits import ConflictError


def test_a_night_with_no_news_does_nothing(study):
    before = study.status()
    study.write(TRAJECTORIES + "workers = 1")
    assert study.night().publication is None
    assert study.status() == before


def test_a_refit_keeps_ids_and_lists_who_moved(study):
    visits = study.tables["visits"]
    classes = Run(study.status()["latest"]).members().set_index("subject")["component"]
    east = classes[classes.index.str.startswith(marker("east"))]
    mover, model = east.index[0], east.index[east != east.iloc[0]][0]
    rows = [visits["subject"].cat.codes == int(name[-3:]) for name in (mover, model)]
    visits.loc[rows[0], ["time", "y1", "y2"]] = visits.loc[rows[1], ["time", "y1", "y2"]].to_numpy()
    study.export(330)
    changes = study.night().publication.changes["trajectories"]
    assert (changes.born, changes.retired, changes.added, changes.compared) == ([], [], 30, 300)
    moved = pd.read_csv(Path(study.status()["latest"], "moved.csv")).set_index("subject")
    assert len(moved) == changes.moved <= 3
    assert moved.loc[mover].tolist() == ["east", east[mover], east[model]]


def test_a_broken_export_leaves_the_last_run_standing(study):
    before = study.status()
    study.export(330)
    with study.file("south", "visits").open("a") as file:
        file.write("someone,1,2,3,4,5\n")
    with pytest.raises(InputError, match="south-visits"):
        study.night(accept=True)
    assert study.status() == before


def test_a_site_that_shrinks_or_leaves_must_be_accepted(study):
    before = study.status()
    study.export(150, ["north"])
    with pytest.raises(GateError, match=r"north .* subjects fell from 100 to 50"):
        study.night()
    assert study.status() == before
    publication = study.night(accept=True).publication
    assert (publication.changes["trajectories"].removed, len(publication.accepted)) == (50, 1)
    study.path.write_text(study.path.read_text().replace("[sites.east]", "[sites.west]"))
    with pytest.raises(GateError, match=r"east .* fell from 100 to 0"):
        study.night()


def test_a_worse_model_must_be_accepted_and_can_be_rolled_back(study):
    first = study.status()["latest"]
    study.write(TRAJECTORIES + "components = 1")
    with pytest.raises(GateError, match="log density is lower"):
        study.night()
    assert study.status()["runs"] == [first]
    assert len(study.night(accept=True).publication.changes["trajectories"].retired) >= 2
    cli("study", "rollback", study.path)
    assert study.status()["latest"] == first
    assert Path(first).name in json.loads((study.store / "latest.json").read_text())["trajectories"]
    assert (
        re.sub('<p class="attempt.*?</p>', "", (study.store / "report.html").read_text())
        == (study.store / "reports" / f"{Path(first).name}.html").read_text()
    )
    outcome = study.night()
    assert (outcome.publication, "rolled back" in outcome.notes[0]) == (None, True)
    with pytest.raises(InputError, match="It holds: 1, 2"):
        cli("study", "rollback", study.path)


def test_a_new_class_is_found_and_no_id_is_reused_after_a_rollback(study):
    visits = study.tables["visits"]
    visits.loc[visits["subject"].cat.codes >= 300, ["y1", "y2"]] = np.random.default_rng(0).normal(20, 1, (150, 2))
    study.export(330)
    assert study.night().publication.changes["trajectories"].born == [4]
    cli("study", "rollback", study.path, "--to", 1)
    study.export(329)
    assert study.night().publication.changes["trajectories"].born == [5]


def test_only_the_newest_runs_are_kept(study):
    study.write(top="keep = 2")
    for children in (310, 320):
        study.export(children)
        study.night()
    names = [Path(run).name for run in study.status()["runs"]]
    assert [name[:6] for name in names] == ["000002", "000003"]
    assert sorted(os.listdir(study.store / "runs" / "trajectories")) == names
    assert len(os.listdir(study.store / "reports")) == 2
    assert len(os.listdir(study.store / "cohorts" / "east" / "trajectories" / "versions")) == 1
    assert not os.listdir(study.store / "work")


def test_two_runs_at_once_cannot_both_publish(study):
    with exclusively(str(study.store)), pytest.raises(StoreError, match="Another process"):
        study.night()
    # On S3, runs on two machines share no lock.
    late = Night(Study(study.path), Ledger(str(study.store)), lambda _, work: work(), Progress(False), False)
    study.export(330)
    study.night()
    published = study.status()
    with pytest.raises(ConflictError):
        late.run()
    assert study.status() == published


def test_another_study_cannot_use_the_store(study):
    study.path.write_text(study.path.read_text().replace('"trial"', '"other"'))
    with pytest.raises(StoreError, match="belongs to another study"):
        study.night()


def test_both_models_take_events_plans_and_an_erasure(tmp_path):
    study = Files(tmp_path, PATTERNS + TRAJECTORIES, exports=tmp_path / "exports")
    for site in ("east", "north", "south"):
        cells = pd.read_csv(study.file(site, "counts"))
        trials = cells.loc[cells.index.repeat(cells["count"] + 3)]
        trials["order"] = trials.groupby(level=0).cumcount()
        trials["correct"] = (trials["order"] >= trials.pop("count")).astype(int)
        trials.to_csv(study.file(site, "counts"), index=False)
    study.path.write_text(study.path.read_text().replace("counts =", "events ="))
    study.night()
    run, child = Path(study.status("patterns")["latest"]), marker("north", "001")
    assert Run(run).summary["floor"] == 3
    plans = pd.read_csv(run / "plan.csv")
    assert child in plans["subject"].tolist()
    with pytest.raises(InputError, match="No pooled site has"):
        erase_from_study(str(study.path), "nobody", None)
    assert erase_from_study(str(study.path), child, None) == {"versions": 2, "runs": 2, "outside": []}
    assert files_holding(child, study.store) == []
    pd.testing.assert_frame_equal(
        pd.read_csv(run / "plan.csv"), plans[plans["subject"] != child].reset_index(drop=True)
    )
    changes = study.night().publication.changes
    assert [(changes[model].removed, changes[model].born) for model in changes] == [(1, [])] * 2
    assert files_holding(child, study.store) == []


@pytest.mark.parametrize("place", ["cohorts/.*/commits/", "members.csv", "/subjects.zarr/"])
def test_an_erasure_that_was_killed_is_finished_by_the_next(study, place):
    child = marker("east", "003")
    assert command("erase", study.path, child, prelude=dying_at(place))[0] == -signal.SIGKILL
    cli("erase", study.path, child)
    assert files_holding(child, study.store) == []
    assert len(Run(study.status()["latest"]).members()) == 299


@pytest.mark.slow
def test_a_study_lives_on_s3(tmp_path, bucket, blank_charts):
    study = Files(tmp_path)
    study.write(top="keep = 1", store=f"{bucket}/trial")
    study.night()
    study.export(310, ["east"])
    assert study.night().notes == []
    (run,) = study.status()["runs"]
    assert (run.startswith("s3://"), len(Run(run).members())) == (True, 304)


@pytest.mark.parametrize(
    ("gain", "spread", "fails"), [(-1, 1, True), (-1, 20, False), (-0.05, 0.01, False), (1, 1, False)]
)
def test_a_loss_must_be_both_certain_and_large(gain, spread, fails):
    sums = np.array([100, 1000, 100 * gain, 100 * (gain**2 + spread**2)])
    assert bool(gates.worse_fit("patterns", sums, 0.01)) == fails
