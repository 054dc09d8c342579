"""A clinic's study: its own exports, renamed tasks, children who move, caseloads, and the record of forecasts."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flows.studies import PATTERNS, SITES, TRAJECTORIES, Files, cli, files_holding, marker

from bnp_dask import api
from bnp_dask.runs.run import Run
from bnp_flows import at_site, transfers
from bnp_flows.demo import write_study
from bnp_flows.demo_cohort import simulate_cohort
from bnp_flows.erasure import erase_from_study
from bnp_flows.night import GateError
from bnp_flows.study import Study
from bnp_storage.errors import InputError
from bnp_storage.stores.ragged import Ragged

pytestmark = pytest.mark.usefixtures("blank_charts")

TASKS = [f"task{n:02d}" for n in range(1, 19)]
MODELS = (
    f'{PATTERNS.replace("limit = 2", "limit = 9")}syllabus = "syllabus.csv"\n{TRAJECTORIES}[caseloads]\nname = "Name"\n'
)


def flat(store):
    block = store.read(slice(0, store.n_subjects))
    return block.rows.assign(subject=block.subjects[block.owners], site=block.sites[block.owners])


class Clinic(Files):
    """Each task needs the one before it. The last three are taught only from the second night on, to the first 150."""

    def __init__(self, folder):
        super().__init__(folder)
        self.all_counts, self.listed = self.tables["counts"], {site: {} for site in SITES}
        self.syllabus = pd.DataFrame({"task": TASKS, "area": "Play", "prerequisites": ["", *TASKS[:-1]], "aliases": ""})
        early = self.all_counts["subject"].cat.codes < 150
        self.tables["counts"] = self.all_counts[~(early & self.all_counts["task"].isin(TASKS[-3:]))]
        self.write(MODELS, kept={site: f'subjects = "{site}-children.csv"' for site in SITES})
        self.save()

    def save(self):
        self.export(300)
        self.syllabus.to_csv(self.folder / "syllabus.csv", index=False)
        for number, site in enumerate(SITES):
            rows = {marker(site, f"{n:03d}"): {} for n in range(number, 303, 3)} | self.listed[site]
            table = pd.DataFrame(list(rows.values())).assign(subject=list(rows), Name=[f"Name {id_}" for id_ in rows])
            table = table.assign(therapist=np.resize(["<b>One</b>", "Two/../; Three"], len(rows)))
            table.to_csv(self.folder / f"{site}-children.csv", index=False)

    def table(self, name):
        return pd.read_csv(Path(self.status("patterns")["latest"], f"{name}.csv"))


@pytest.fixture(scope="module")
def _clinic(tmp_path_factory):
    clinic = Clinic(tmp_path_factory.mktemp("clinic"))
    clinic.night()
    return clinic


@pytest.fixture
def clinic(_clinic, tmp_path):
    shutil.copytree(_clinic.store, tmp_path / "store")
    return Clinic(tmp_path)


def test_the_demos_three_kinds_of_export_give_its_cohort(tmp_path):
    write_study(tmp_path, cohort := simulate_cohort())
    study, found = Study(tmp_path / "study.toml"), {"patterns": [], "trajectories": []}
    for site, table in study.sites.items():
        exports = at_site.where_it_applies(study.exports_of(site), table.where)
        for (name, model), export in zip(study.models.items(), exports, strict=True):
            rows = at_site.ingest_export(api.job_for(model.settings), export, tmp_path / name / site, site, "")
            found[name].append(flat(Ragged(rows.store)))
    counts = cohort.counts.merge(pd.concat(found["patterns"]), on=["subject", "task"], validate="1:1")
    assert len(counts) == len(cohort.counts)
    assert counts["count"].eq(counts["learn_units"]).all()
    assert counts["in_progress_y"].eq(counts["in_progress_x"] == "yes").all()
    visits = pd.concat(found["trajectories"])
    assert (
        len(cohort.visits.merge(visits.astype({"months": float, "score": float}))) == len(cohort.visits) == len(visits)
    )


def test_each_therapist_has_their_children_and_each_child_a_page(clinic):
    folder = clinic.store / "caseloads/east"
    caseloads = [folder / link for link in re.findall(r'<td[^>]*><a href="(.*?)"', (folder / "index.html").read_text())]
    links = [re.findall(r'<td[^>]*><a href="(.*?)"', page.read_text()) for page in caseloads]
    assert [len(own) for own in links] == [51, 50, 50]
    assert all((page.parent / link).is_file() for page, own in zip(caseloads, links, strict=True) for link in own)
    assert "<b>One" not in caseloads[0].read_text()
    waiting = next(folder.glob(f"*/{marker('east', 300)}*")).read_text()
    assert "Teach next.</b> task01 (" in waiting
    assert f"<h1>Name {marker('east', 300)}</h1>" in waiting
    assert "Publication 1 of trial" in waiting
    assert not files_holding("Name EAST", clinic.store / "cohorts", clinic.store / "runs")


def test_commands_take_the_study_and_its_published_syllabus(clinic, tmp_path):
    clinic.syllabus.assign(prerequisites="").to_csv(tmp_path / "syllabus.csv", index=False)
    cli("plan", clinic.path, "--out", tmp_path / "plan.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "plan.csv"), clinic.table("plan"))
    child = marker("east", "000")
    for columns, made in (({"task": "task18"}, "count_mean"), ({"time": 9}, "y1_mean")):
        pd.DataFrame({"subject": [child], **columns}).to_csv(tmp_path / "rows.csv", index=False)
        cli("predict", clinic.path, tmp_path / "rows.csv", "--out", tmp_path / "out.csv")
        assert pd.read_csv(tmp_path / "out.csv")[made].notna().all()
    cli("report", clinic.path, "--subject", child, "--out", tmp_path / "child.html")
    page = (tmp_path / "child.html").read_text()
    assert ("Ready to start" in page, "task18\n" in page.partition("Ready to start")[2], "Forecast" in page) == (
        True,
        False,
        True,
    )
    cli("report", clinic.path, "--out", tmp_path / "study.html")
    assert (tmp_path / "study.html").read_text() == (clinic.store / "report.html").read_text()


def test_a_renamed_task_stops_the_night_until_it_has_an_alias(clinic):
    before, export = clinic.table("plan"), clinic.file("north", "counts")
    export.write_text(export.read_text().replace("task02", "Second task"))
    with pytest.raises(GateError, match=r"north, .* tasks: task02\. north has .* lacks: Second task\. .* `aliases`"):
        clinic.night()
    clinic.syllabus.loc[1, "aliases"] = "Other; second task"
    clinic.syllabus.to_csv(clinic.folder / "syllabus.csv", index=False)
    clinic.night()
    pd.testing.assert_frame_equal(clinic.table("plan"), before)


def test_outside_a_study_a_plan_honours_aliases(clinic, tmp_path):
    run, renamed = clinic.status("patterns")["latest"], clinic.syllabus.replace("task16", "Sixteenth")
    renamed.assign(aliases=np.where(renamed["task"] == "Sixteenth", "task16", "")).to_csv(tmp_path / "s.csv")
    cli("plan", run, "--syllabus", tmp_path / "s.csv", "--limit", 9, "--out", tmp_path / "plan.csv")
    plan, before = pd.read_csv(tmp_path / "plan.csv"), clinic.table("plan").query("basis != 'unknown child'")
    assert plan["task"].tolist() == before["task"].replace("task16", "Sixteenth").tolist()
    assert plan["expected"].tolist() == before["expected"].tolist()


def test_a_child_who_moves_is_one_child_and_is_erased_as_one(clinic):
    old, new = marker("east", "000"), "NEWCOMER"
    before = flat(Run(clinic.status("patterns")["latest"]).subjects).query("subject == @old")
    clinic.listed["south"][new] = {"previous_site": "East", "previous_id": old}
    clinic.save()
    with clinic.file("south", "counts").open("a") as file:
        file.write(f"{new},{before['task'].iloc[0]},1\n{new},task16,9\n")
    clinic.night()
    for model in ("trajectories", "patterns"):
        rows = flat(Run(clinic.status(model)["latest"]).subjects).query("subject in (@old, @new)")
        assert set(zip(rows["site"], rows["subject"], strict=True)) == {("south", new)}
    assert dict(rows[["task", "count"]].to_numpy()) == dict(before[["task", "count"]].to_numpy()) | {"task16": 9}
    assert not set(clinic.table("plan").query("subject in (@old, @new)")["task"]) & set(rows["task"])
    assert not list(clinic.store.glob(f"caseloads/*/*/{old}*"))
    assert list(clinic.store.glob(f"caseloads/south/*/{new}*"))
    (clinic.store / f"caseloads/south/.{'0' * 32}.draft").write_text(f"<h1>{new}")  # A killed writer's page.
    erase_from_study(str(clinic.path), old, None)
    assert files_holding(old, clinic.store) == files_holding(new, clinic.store) == []
    assert (clinic.store / "caseloads/south/index.html").exists()


def test_units_add_up_across_sites_until_the_first_mastery():
    rows = [(0, "a", 4, True), (0, "b", 5, False), (0, "c", 2, True), (0, "a", 3, False), (0, "b", 3, True)]
    rows += [(0, "c", 2, True), (0, "a", 3, False), (1, "a", 7, True)]
    joined = transfers._tasks_once(pd.DataFrame(rows, columns=["child", "task", "count", "in_progress"]))
    assert joined.to_numpy().tolist() == [[0, "a", 7, False], [0, "b", 5, False], [0, "c", 4, True], [1, "a", 7, True]]


def test_links_that_are_no_history_are_refused():
    a, b, c = ("east", "A1"), ("north", "B1"), ("south", "C1")
    assert transfers.histories({c: b, b: a}) == [[a, b, c]]
    for links, words in (({b: a, c: a}, "the same"), ({a: b, b: a}, "circle")):
        with pytest.raises(InputError, match=words) as caught:
            transfers.histories(links)
        assert "1" not in caught.value.public


def test_plans_are_scored_and_the_record_outlives_the_runs(clinic):
    plan, means = clinic.table("plan"), flat(Run(clinic.status("patterns")["latest"]).subjects).groupby("task")["count"]
    clinic.path.write_text("keep = 1\n" + clinic.path.read_text())
    clinic.tables["counts"] = clinic.all_counts
    clinic.save()
    clinic.night()
    ended = plan.merge(flat(Run(clinic.status("patterns")["latest"]).subjects).astype({"task": str}))
    ended = ended.assign(
        error=(ended["expected"] - ended["count"]).abs(),
        baseline_error=(ended["task"].map(means.mean().to_dict()) - ended["count"]).abs(),
        coverage=ended["count"].between(ended["lower"], ended["upper"]),
    )
    record, figures = clinic.table("forecast-record").set_index("site"), ["error", "baseline_error", "coverage"]
    assert record["tasks"].sum() == len(ended) > 50
    np.testing.assert_allclose(record[figures], ended.groupby("site")[figures].mean(), atol=0.006)
    clinic.export(306)
    clinic.night()
    pd.testing.assert_frame_equal(clinic.table("forecast-record").set_index("site"), record)
    assert f"{len(ended)} planned tasks ended" in (clinic.store / "report.html").read_text()
