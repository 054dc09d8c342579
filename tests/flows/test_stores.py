"""A study touches only its own files, and an erasure follows a site's change of name."""

import pytest
from flows.studies import Files, files_holding, marker

from bnp_flows.demo import run_demo
from bnp_flows.erasure import erase_from_study
from bnp_storage.errors import InputError, StoreError


@pytest.mark.parametrize("name", ["report.html", "latest.json", "runs/patterns/mine.txt"])
def test_a_folder_of_the_users_is_refused(name, tmp_path):
    study = Files(tmp_path)
    (mine := study.store / name).parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(StoreError, match="new or empty folder"):
        study.night()
    assert [(path, path.read_text()) for path in study.store.rglob("*") if path.is_file()] == [(mine, "mine")]


def test_the_demo_refuses_a_namesake(tmp_path):
    (tmp_path / "planted.csv").write_text("tree,year\n")
    with pytest.raises(InputError, match="not the demo"):
        run_demo(str(tmp_path))


def test_erasure_follows_a_renamed_site(study):
    before, after = marker("east", "003"), marker("east", "006")
    erase_from_study(str(study.path), before, None)
    study.path.write_text(study.path.read_text().replace("[sites.east]", "[sites.west]"))
    outcome = study.night(accept=True)
    assert outcome.publication.runs["trajectories"].sizes["west"][0] == 99
    assert erase_from_study(str(study.path), after, "west")["runs"] == 2
    assert files_holding(before, study.store) == files_holding(after, study.store) == []
    assert not (study.store / "cohorts" / "north" / "trajectories" / "erased").exists()
