"""The table of subjects: joining it, keeping its versions, and erasing from it."""

import numpy as np
import pandas as pd
import pytest

from bnp_storage.erasure import erase
from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest
from bnp_storage.layout import Layout
from bnp_storage.stores.cohort import describe, open_cohort, open_stores

VISITS = pd.DataFrame({"subject": list("aabbc"), "time": [0, 1, 0, 1, 0], "y": [1.5, 2, 3, 4, 5]})


def stored(tmp_path, table, visits=VISITS, kind="visits", **options):
    (path := tmp_path / "people.csv").write_text(table)
    return ingest(kind, visits, tmp_path / "cohort", Layout(subjects=str(path)), **options)


def traits(store):
    block = store.read(slice(0, store.n_subjects))
    frame = pd.DataFrame(block.traits, block.subjects).astype(object)
    return frame.where(frame.notna(), None).to_dict("list")


def test_it_is_read_like_any_table_and_both_absences_are_counted(tmp_path):
    store = stored(tmp_path, "Our children\n\nSubject;Age;Sex\nb;4,5;m\nz;6;x\n\na;3;f\na;;f\n")
    assert traits(store) == {"Age": [3, 4.5, None], "Sex": ["f", "m", None]}
    assert describe(store)["unmatched"] == {"not_listed": 1, "without_rows": 1}
    assert store.traits["Sex"]["levels"] == ["f", "m"]


def test_a_later_table_corrects_the_stored_one_and_later_rows_find_their_subject(tmp_path):
    stored(tmp_path, "subject,age,sex\na,3,f\nb,4,m\nz,6,f\n")
    assert traits(stored(tmp_path, "subject,age\na,\nc,9\n")) == {"age": [None, 4, 9], "sex": ["f", "m", None]}
    store = ingest("visits", VISITS[:1].assign(subject="z"), tmp_path / "cohort")
    assert traits(store) == {"age": [None, 4, 9, 6], "sex": ["f", "m", None, "f"]}


def test_a_changed_table_is_a_new_version_though_the_data_are_unchanged(tmp_path):
    VISITS.to_csv(visits := tmp_path / "visits.csv", index=False)
    first, same, changed = (stored(tmp_path, f"subject,age\na,{age}\n", visits, replace=True) for age in (3, 3, 4))
    assert first.address == same.address != changed.address


def test_sites_tell_two_subjects_with_one_id_apart(tmp_path):
    visits = VISITS.assign(subject="a", site=list("nnsss"), time=range(5))
    assert traits(stored(tmp_path, "subject,site,age\na,s,2\na,n,1\n", visits)) == {"age": [1, 2]}
    with pytest.raises(InputError, match="'a' is used at more than one site"):
        stored(tmp_path, "subject,age\na,2\n", visits, replace=True)
    assert traits(stored(tmp_path, "subject,site,age\na,S,2\na,n,1\n", site_name="s", replace=True))["age"][0] == 2


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("subject,age\na,3\nb,4\na,5\n", r"people.csv, line 4: subject 'a' has another row \(line 2\) .* 'age'"),
        ("subject,age\na,3\n,4\n", "people.csv, line 3: the row needs an id"),
        ("child,age\na,3\n", "there is no column 'subject'"),
        ("subject,age\nA,3\n", "none of the data's ids"),
        ("subject,age\na,3\nb,4\nc,old\n", "line 4, column 'age': 'old' is not a number"),
    ],
)
def test_a_bad_table_is_refused_and_nothing_is_stored(tmp_path, table, said):
    with pytest.raises(InputError, match=said) as caught:
        stored(tmp_path, table)
    assert "'a'" not in caught.value.public
    assert not (tmp_path / "cohort").exists()


@pytest.mark.parametrize("gone", ["a", "z"])
def test_erasure_reaches_the_table_and_the_labels_that_only_they_had(tmp_path, gone):
    table = "subject,name\na,Name a\nb,Name b\nz,Name z\n"
    stored(tmp_path, table)
    assert erase(tmp_path / "cohort", gone) == 1
    stored(tmp_path, table)
    for store in open_stores(tmp_path / "cohort"):
        assert gone not in store.read(slice(0, store.n_subjects)).subjects
        assert f"Name {gone}" not in str(store.attrs)
    assert "Name b" in open_cohort(tmp_path / "cohort").traits["name"]["levels"]


def test_a_wide_sheets_column_can_be_a_trait_and_is_then_no_task(tmp_path):
    sheet = pd.DataFrame({"subject": ["a", "b"], "age": [30, 41], "Waves": [3, 5], "Claps": [np.nan, 2]})
    store = ingest("counts", sheet, tmp_path / "cohort", traits=["age"])
    assert (store.columns["task"]["levels"], traits(store)) == (["Claps", "Waves"], {"age": [30, 41]})
