"""A child with no counts is a subject with no rows, and a heading or a footnote is not."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

from bnp_storage.erasure import erase
from bnp_storage.stores.cohort import describe, open_cohort
from bnp_storage.tables.remarks import are_ids

LONG, WIDE, SITED = "subject,task,count\n", "subject,x,y\n", "subject,site,x,y\n"


def sizes(store):
    block = store.read(slice(0, store.n_subjects))
    return dict(zip(block.sites + block.subjects, block.sizes.tolist(), strict=True))


def test_every_source_keeps_the_child(load, save):
    store = load("counts", f"{WIDE}1,,\nRoom 2,,\n2,3,0\n,,\n,NA,\n3,NA,-\nTotal,,\nsubject,,\n* not taught,,\n")
    assert sizes(store) == {"1": 0, "2": 2, "3": 0}
    assert describe(store)["dropped"] == {"empty rows": 1, "totals rows": 1, "rows without a count": 4}
    array = xr.DataArray([[np.nan] * 2, [3, 0], [np.nan] * 2], {"subject": [1, 2, 3], "task": ["x", "y"]})
    files = [save(f"{LONG}1,z,\n1,x,NA\n3,,\n2,x,\n", "a.csv"), save(f"{WIDE}2,3,0\n", "b.csv")]
    for source in (array, array.to_pandas(), files):
        assert load("counts", source).fingerprint == store.fingerprint


def test_the_padding_of_an_array_is_nobody(load):
    rows = pd.DataFrame({"site": ["n", "s"], "subject": ["c1", "c2"], "task": "x", "count": 1})
    padded = rows.set_index(["site", "subject", "task"]).to_xarray()
    assert sizes(load("counts", padded.assign(open=padded["count"] > 1), in_progress="open")) == {"nc1": 1, "sc2": 1}


@pytest.mark.parametrize(
    ("known", "labelled", "ids", "remarks"),
    [
        ("C001", False, "C17|new-3|9f3a-77b0", "Toddlers|2025|Room2|n=20|30-Apr-25|Ward 3|NA|---|*C002 left"),
        ("17", False, "018|N1", "2025-04-30|4/30/25|1 = estimated|Mean|(2)"),
        ("Ann", False, "Max|Zoë|Anne-Marie", "Notes|TODDLERS|Key:|ongoing|Average|Tiger cubs"),
        ("Ann Lee", False, "Bo O'Neil", "Morning Group|not assessed|Ward 3|Left Early."),
        ("Group1:07", False, "Group2:01", "Group2|Room2:01"),
        ("C001", True, "new|Mary Ann de Vries", "Note|Total|* estimated|those in red have not begun"),
    ],
)
def test_ids_are_told_from_remarks(known, labelled, ids, remarks):
    texts = np.array(f"{ids}|{remarks}".split("|"))
    kept = are_ids(pa.array(texts), np.full(len(texts), labelled), [pa.array([known])])
    assert "|".join(texts[kept]) == ids


def test_a_cohort_keeps_the_child_until_counts_come(load, refusal, tmp_path):
    cohort = tmp_path / "growing"
    first = load("counts", f"{WIDE}Ann,1,2\n", into=cohort)
    second = load("counts", f"{WIDE}c1,4,\nAnn,,\nBo,,\nZoe,,\n", into=cohort)
    assert sizes(second) == {"Ann": 2, "Bo": 0, "Zoe": 0, "c1": 1}
    assert describe(second)["dropped"] == {"rows without a count": 1}
    third = load("counts", f"{WIDE}Bo,5,\nc1,6,\nc2,,\n", into=cohort)
    assert sizes(third) == {"Ann": 2, "Bo": 1, "Zoe": 0, "c1": 1, "c2": 0}
    assert third.read(slice(0, 5)).rows["count"].tolist() == [1, 2, 5, 6]
    assert load("counts", f"{WIDE}Ann,1,2\nBo,,\n").fingerprint != first.fingerprint
    assert "no rows with data" in str(refusal("counts", f"{WIDE}c3,,\n", into=cohort))


def test_sites_and_blocks_of_children_without_rows(load, refusal, monkeypatch):
    text = f"{SITED}c1,a,,\nc2,a,,\nc1,n,1,2\nc2,n,,\nc3,n,3,\nc1,z,,\nc2,z,,\nc4,,,\nc5,NA,,\nNote,see below,,\n"
    store = load("counts", text)
    assert sizes(store) == {"ac1": 0, "ac2": 0, "nc1": 2, "nc2": 0, "nc3": 1, "zc1": 0, "zc2": 0}
    assert [block.sizes.tolist() for block in store.blocks(1)] == [[0, 0, 2], [0, 1, 0, 0]]
    found = store.find(np.array(["a", "z"], object), np.array(["c1", "c2"], object))
    assert [store.read(at).sizes.tolist() for at in (found, slice(0, 2), slice(5, 7))] == [[0, 0]] * 3
    monkeypatch.setattr("bnp_storage.shapes.sorting.BLOCK_CELLS", 12)
    monkeypatch.setattr("bnp_storage.shapes.roster.WAITING_ROWS", 1)
    assert load("counts", text).fingerprint == store.fingerprint
    assert "line 3: column 'site' holds both" in str(refusal("counts", f"{SITED}c1,n,1,2\nc2,N,,\n"))


def test_erasure(load, tmp_path):
    cohort, text = tmp_path / "erased", f"{WIDE}c1,1,2\nc2,,\nc3,,\n"
    load("counts", text, into=cohort)
    erase(cohort, "c3")
    assert sizes(open_cohort(cohort)) == {"c1": 2, "c2": 0}
    erase(cohort, "c1")
    assert (describe(cohort)["subjects"], describe(cohort)["rows"]) == (1, 0)
    assert sizes(load("counts", f"{text}c4,5,\n", into=cohort)) == {"c2": 0, "c4": 1}
