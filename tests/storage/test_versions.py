"""Cohorts grow and are corrected, and never lose or double a row without a word."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pandas as pd
import pytest

from bnp_storage.errors import StoreError
from bnp_storage.ingest import ingest
from bnp_storage.ingest.gathering import gather
from bnp_storage.io import files
from bnp_storage.layout import Layout
from bnp_storage.stores import commits
from bnp_storage.stores.cohort import describe, is_cohort, notes, open_cohort, prune
from bnp_storage.stores.withdrawn import Withdrawn

COUNTS = "subject,task,count\n"


@pytest.fixture
def cohort(tmp_path):
    return tmp_path / "growing"


def test_later_files_add_and_correct(load, cohort):
    first = load("counts", f"{COUNTS}a,x,1\na,y,2\n", into=cohort)
    second = load("counts", f"{COUNTS}a,y,5\nb,w,3\nb,w,3\n", into=cohort)
    assert second.fingerprint == load("counts", f"{COUNTS}b,w,3\na,x,1\na,y,5\n").fingerprint
    assert notes(cohort)["dropped"] == {"repeated rows": 1, "rows replaced by corrections": 1}
    assert first.read(slice(0, 1)).rows["count"].tolist() == [1, 2]
    assert load("counts", f"{COUNTS}a,y,5\n", into=cohort).address == second.address
    assert len(files.names(cohort / "versions")) == 2
    assert load("counts", f"{COUNTS}c,x,1\n", into=cohort, replace=True).n_subjects == 1


@pytest.mark.parametrize(
    ("stored", "new", "expected"),
    [
        ("age,y\na,1,old\na,2,kept", "age,y\na,1,new\na,3,added", "age,y\na,1,new\na,2,kept\na,3,added"),
        ("age,y\na,1,5\na,1,5", "age,y\na,1,5\na,1,5", "age,y\na,1,5\na,1,5"),
        ("x,y\na,1,5", "X,Y\na,1,5\na,1,5\nb,2,6", "x,y\na,1,5\na,1,5\nb,2,6"),
        ("age,y\na,1,5\nb,1,6", "age,y,z\na,1,5,new", "age,y,z\na,1,5,new\nb,1,6,"),
        ("age,y\na,1,", "age,y\na,2,word", "age,y\na,1,\na,2,word"),
        ("age,y\na,1,word", "age,y\na,2,\nb,1,7", "age,y\na,1,word\na,2,\nb,1,7"),
    ],
)
def test_visits_merge(stored, new, expected, load, cohort):
    load("visits", f"subject,{stored}\n", into=cohort)
    merged = load("visits", f"subject,{new}\n", into=cohort)
    labels = ("y",) if "word" in expected else ()
    assert merged.fingerprint == load("visits", f"subject,{expected}\n", text=labels).fingerprint


@pytest.mark.parametrize(
    ("stored", "new", "options", "words"),
    [
        ("x,y\na,1,5", "x,y\na,1,6", {}, "--visit"),
        ("age,y\na,3,5\nb,3,1\nb,3,2", "age,y\na,3,6", {}, "--visit"),
        ("x,y\na,1,5\na,1,6", "x,y\nb,1,6", {"visit": "x"}, "two different rows"),
        ("x,y\na,1,5", "x,y,n\na,1,5,1", {"visit": "n"}, "no column 'n'"),
        ("age,y\na,1,5", "age\na,2", {}, "no column 'y'"),
        ("age,y\na,1,5", "age,y\na,2,word", {}, "not a number"),
        ("age,y\na,1,5", "age,y,site\na,2,5,n", {}, "the cohort has none"),
    ],
)
def test_unclear_merges_are_refused(stored, new, options, words, load, refusal, cohort):
    before = load("visits", f"subject,{stored}\n", into=cohort)
    assert words in str(refusal("visits", f"subject,{new}\n", into=cohort, **options))
    assert files.names(cohort / "versions") == [Path(before.address).parent.name]


def test_the_visit_column_is_remembered(load, contents, cohort):
    load("visits", "subject,n,age\na,1,3.5\n", into=cohort, visit="n")
    assert contents(load("visits", "subject,n,age\na,1,3.6\n", into=cohort))["age"].tolist() == [3.6]


def test_overlapping_exports_count_a_visit_once(save, load, refusal):
    march = save("subject,age,y\na,1,5\na,2,6\n", "march.csv")
    april = save("subject,age,y\na,2,6\na,3,7\n", "april.csv")
    assert load("visits", [march, april]).n_rows == 3
    message = str(refusal("visits", [march, save("subject,age,y\na,2,9\n", "may.csv")]))
    assert "march.csv, line 3 and" in message


def test_batch_sizes_and_row_order_change_nothing(monkeypatch, load):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({name: random.integers(size, size=3000) for name, size in [("subject", 90), ("y", 4)]})
    frame = frame.assign(site=random.choice(["n", "s"], 3000), kind=random.choice(["u", "v", ""], 3000))
    frame["z"] = random.choice([0.5, -1.5, np.nan], 3000)
    whole = load("visits", frame)
    monkeypatch.setattr("bnp_storage.tables.delimited.BLOCK_BYTES", 2**11)
    monkeypatch.setattr("bnp_storage.shapes.sorting.BLOCK_CELLS", 2**11)
    assert load("visits", frame[::-1].to_csv(index=False)).fingerprint == whole.fingerprint
    assert (whole.n_rows, whole.n_subjects) == (3000, 180)


def test_many_columns_stay_with_their_rows(load, contents):
    random = np.random.default_rng(2)
    frame = pd.DataFrame(random.normal(size=(50, 30))).add_prefix("v")
    frame["when"] = pd.to_datetime(random.choice(["2024-01-31", None], 50)).as_unit("s")
    frame["which"] = pd.Categorical(random.choice(["b", "a", None], 50))
    frame["subject"] = random.choice(["x", "y", "z"], 50)
    expected = frame.sort_values(["subject", "v0"], ignore_index=True)
    pd.testing.assert_frame_equal(contents(load("visits", frame))[frame.columns], expected)


def test_of_racing_writers_one_publishes(monkeypatch, load, cohort):
    load("counts", f"{COUNTS}a,x,1\n", into=cohort)
    together, append = Barrier(3, timeout=30), commits.append

    def append_together(*arguments):
        together.wait()
        return append(*arguments)

    monkeypatch.setattr(commits, "append", append_together)
    frames = [pd.DataFrame({"subject": [name], "task": "x", "count": 1}) for name in "bcd"]
    with ThreadPoolExecutor(3) as pool:
        errors = [run.exception() for run in [pool.submit(load, "counts", frame, cohort) for frame in frames]]
    assert sum(isinstance(error, commits.ConflictError) for error in errors) == 2
    assert open_cohort(cohort).read(slice(0, 2)).subjects.tolist() == ["a", "bcd"[errors.index(None)]]
    assert len(files.names(cohort / "versions")) == 2


@pytest.mark.parametrize(("fault", "harm"), [("missing", Path.unlink), ("damaged", lambda p: p.write_text("x"))])
def test_a_harmed_chunk_is_an_error(fault, harm, load, cohort):
    harm(Path(load("counts", f"{COUNTS}a,x,1\n", into=cohort).address, "count", "c", "0"))
    with pytest.raises(StoreError, match=fault):
        describe(cohort)
    with pytest.raises(StoreError, match=fault):
        load("counts", f"{COUNTS}b,x,1\n", into=cohort)


def test_a_newer_format_is_an_error(load, cohort):
    load("counts", f"{COUNTS}a,x,1\n", into=cohort)
    files.write_json(commits.address_of(cohort, 1), commits.latest(cohort) | {"format": files.FORMAT + 1})
    with pytest.raises(StoreError, match="Upgrade"):
        open_cohort(cohort)


def test_prune_keeps_the_last_versions(load, cohort):
    for name in "abc":
        load("counts", f"{COUNTS}{name},x,1\n", into=cohort)
    prune(cohort, keep=2)
    assert (commits.numbers(cohort), len(files.names(cohort / "versions"))) == ([2, 3], 2)
    assert load("counts", f"{COUNTS}d,x,1\n", into=cohort).n_subjects == 4


def test_describe(load, cohort, save):
    store = load("counts", "subject,site,task,count,by\na,n,x,0,me\na,n,y,,me\nb,s,y,4,me\n,,,,\n", into=cohort)
    found = json.loads(json.dumps(describe(cohort)))
    assert found == describe(store)
    assert (found["version"], found["sites"], found["tasks"]) == (1, {"n": 1, "s": 1}, {"x": 1, "y": 1})
    assert (found["missing"], found["unread_columns"]) == (0.5, ["by"])
    assert found["dropped"] == {"empty rows": 1, "rows without a count": 1}
    visits = json.loads(json.dumps(describe(load("visits", "subject,date,y\na,2024-01-31,\na,2024-02-01,2\n"))))
    assert visits["columns"]["y"] == {"kind": "number", "missing": 0.5, "min": 2, "max": 2}
    assert visits["columns"]["date"]["min"] == "2024-01-31"
    assert [is_cohort(source) for source in (cohort, save("x"), pd.DataFrame())] == [True, False, False]


def test_unchanged_files_are_not_parsed_again_and_any_change_is(tmp_path, monkeypatch):
    file, cohort, parsed = tmp_path / "counts.csv", tmp_path / "cohort", []
    monkeypatch.setattr("bnp_storage.ingest.publishing.gather", lambda *args: parsed.append(gather(*args)))

    def total(**options):
        return ingest("counts", file, cohort, replace=True, **options).read(slice(0, 9)).rows["count"].sum()

    file.write_text("subject,task,count\na,x,1\nb,x,2\n")
    assert (total(), total(), len(parsed)) == (3, 3, 1)
    file.write_text("subject,task,count\na,x,1\nb,x,7\n")
    assert total() == 8
    assert total(layout=Layout(missing=("7",))) == 1
    assert total() == 8
    Withdrawn(cohort).add("a", None)
    assert total() == 7
