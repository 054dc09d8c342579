"""What SPSS, Stata, SAS, pandas and Parquet declare about a column is kept."""

import datetime as dt

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from bnp_storage.layout import Layout
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import RaggedWriter
from bnp_storage.stores.rewriting import rewrite, unused_levels
from bnp_storage.tables.rows import read_rows

OUTCOME = {0: "Well", 1: "Relapsed"}
GRADE = {1: "Mild", 2: "Moderate", 3: "Critical"}
WRITERS = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport}


@pytest.fixture
def saved(tmp_path):
    def saved(columns, labels=None, name="a.sav", **options):
        frame = pd.DataFrame(columns)
        if "subject" not in frame:
            frame.insert(0, "subject", [f"{name[0]}{row:02d}" for row in range(len(frame))])
        if labels:
            options["variable_value_labels"] = labels
        WRITERS[name[-3:]](frame, str(tmp_path / name), **options)
        return tmp_path / name

    return saved


def order(store, name="y"):
    return store.columns[name]["levels"] if store.columns[name].get("ordered") else None


@pytest.mark.parametrize("name", ["a.sav", "a.dta"])
def test_levels_keep_the_order_of_their_codes(name, saved, load, contents):
    store = load("visits", saved({"y": [1, 0, None, 1], "x": 1}, {"y": OUTCOME}, name))
    assert order(store) == ["Well", "Relapsed"]
    assert contents(store)["y"].cat.codes.tolist() == [1, 0, -1, 1]


COLUMNS = [
    ("time", [0, 6], {0: "Baseline", 6: "Month 6"}, None),
    ("Visit", [1, 2], {1: "Before", 2: "After"}, None),
    ("when", [0, 6, 12], {0: "Baseline", 6: "Month 6", 12: "12 months"}, None),
    ("pain", [1, 2, 3], {1: "none", 3: "worst"}, None),
    ("pain", [1, 2, 3, 4, 5], {1: "none", 3: "some", 5: "worst"}, None),
    ("pain", [1, 2, 3, 4, 5], {0: "not asked", 1: "none", 5: "worst", 9: "refused"}, None),
    ("pain", [0], {0: "none", 10: "worst"}, None),
    ("mean", [1, 1.5, 3], GRADE, None),
    ("falls", [0, 1, 2, 3], {0: "none", 8: "unsure", 9: "refused"}, None),
    ("arm", [1, 2, 3], {1: "Group 1", 2: "Group 2", 3: "Group 3"}, ["Group 1", "Group 2", "Group 3"]),
    ("age", [1, 2], {1: "Under 5 years", 2: "5 years or more"}, ["Under 5 years", "5 years or more"]),
    ("dx", [1, 2, 3], {1: "Rett", 2: "Autism"}, ["Rett", "Autism", "3"]),
    ("dx", [1, 2, 3, 4], {1: "Rett", 2: "Autism", 4: "Other"}, ["Rett", "Autism", "3", "Other"]),
    ("dx", [10, 20, 30], {10: "Rett", 20: "Autism"}, ["Rett", "Autism", "30"]),
    ("dx", [1, 2, 3], {1: "Other", 2: "Autism", 3: "Other"}, ["Other (1)", "Autism", "Other (3)"]),
    ("dx", ["a", "b", "c"], {"a": "Rett", "b": "Autism"}, ["Rett", "Autism", "c"]),
]


@pytest.mark.parametrize(("name", "codes", "labels", "levels"), COLUMNS)
def test_amounts_stay_numbers_and_categories_stay_categories(name, codes, labels, levels, saved):
    rows = read_rows(saved({name: codes}, {name: labels}), Layout(), values=[name])
    assert rows.parsed[name].tolist() == (levels or codes)
    assert rows.raw[name].tolist() == (levels or [str(code) for code in codes])


def test_labels_that_are_numbers_dates_or_answers_are_the_values(saved, load, contents):
    labels = {"dose": {1: "100", 2: "25"}, "seen": {1: "2025-01-02", 2: "2025-03-04"}, "ill": {1: "Yes", 2: "No"}}
    found = contents(load("visits", saved({name: [1, 2] for name in labels}, labels, "a.dta")))
    assert found[["dose", "ill"]].to_numpy().tolist() == [[100, 1], [25, 0]]
    assert found["seen"].tolist() == [pd.Timestamp("2025-01-02"), pd.Timestamp("2025-03-04")]


def test_the_user_or_the_cohort_can_ask_for_the_other_reading(saved, load, contents, tmp_path):
    path = saved({"time": [6, 12], "y": [0, 1]}, {"time": {6: "Month 6", 12: "Month 12"}, "y": OUTCOME})
    assert order(load("visits", path, text=("time",)), "time") == ["Month 6", "Month 12"]
    load("visits", "subject,time,y\nz,0,1\n", tmp_path / "c")
    assert contents(load("visits", path, tmp_path / "c"))["y"].tolist() == [0, 1, 1]


def test_codes_that_share_a_label_stay_apart(saved, load, contents):
    labels = {"subject": {1: "Ann", 2: "Ann", 3: "Bo"}, "site": {1: "N", 2: "N"}, "task": {1: "Sort", 2: "Sort"}}
    columns = {"subject": [1, 2, 3, 3], "site": [1, 1, 2, 2], "task": [1, 1, 1, 2], "count": [0, 1, 1, 0]}
    store = load("counts", saved(columns, labels | {"count": {0: "none", 1: "one"}}))
    assert contents(store)[["site", "subject", "task", "count"]].to_numpy().tolist() == [
        ["N (1)", "Ann (1)", "Sort (1)", 0],
        ["N (1)", "Ann (2)", "Sort (1)", 1],
        ["N (2)", "Bo", "Sort (1)", 1],
        ["N (2)", "Bo", "Sort (2)", 0],
    ]
    assert order(store, "task") is None


def test_missing_values_of_the_users_own(saved, load, contents):
    labels = {"y": OUTCOME | {9: "Refused"}}
    ranges = {"y": [9], "x": [{"lo": 90, "hi": 99}]}
    stata = {"missing_user_values": {"y": ["a"], "x": ["b"]}}
    for store in (
        load("visits", saved({"y": [0, 1, 9], "x": [97, 2, 3]}, labels, missing_ranges=ranges)),
        load("visits", saved({"y": [0, 1, "a"], "x": ["b", 2, 3]}, {"y": OUTCOME | {"a": "No"}}, "a.dta", **stata)),
        load("visits", saved({"y": [0, 1, 9], "x": [97, 2, 3]}, labels | {"x": {97: "Missing"}}), missing=("9",)),
    ):
        assert order(store) == ["Well", "Relapsed"]
        assert contents(store)["y"].cat.codes.tolist() == [0, 1, -1]
        np.testing.assert_equal(contents(store)["x"].to_numpy(), [np.nan, 2, 3])


def test_the_order_survives_extending_rewriting_and_joining(saved, load, tmp_path):
    cohort, levels = tmp_path / "c", ["Mild", "Moderate", "Critical", "Absent"]
    first = load("visits", saved({"y": [1, 3]}, {"y": GRADE}), cohort)
    assert order(first) == ["Mild", "Critical"]
    assert order(load("visits", saved({"y": [2]}, {"y": GRADE}, "b.sav"), cohort)) == levels[:3]
    assert order(load("visits", "subject,y\nz,Absent\n", cohort)) == levels
    store = load("visits", saved({"y": [1, 2]}, {"y": {1: "Critical", 2: "Mild"}}, "c.sav"), cohort)
    assert order(store) == levels
    assert order(rewrite(store, tmp_path / "less", 2, unused_levels(store, 2))) == ["Mild", "Critical", "Absent"]
    plain = load("visits", "subject,y\nz,Absent\n")
    writer = RaggedWriter(tmp_path / "joined")
    writer.append(Block.join([first.read(slice(0, 2)), plain.read(slice(0, 1))]))
    assert order(writer.close()) == ["Mild", "Critical", "Absent"]


def test_pandas_and_parquet_declare_orders_too(load, tmp_path):
    text = pd.DataFrame({"subject": list("abc"), "y": ["Relapsed", "Well", "Relapsed"]})
    assert load("visits", text).columns["y"].keys() == {"name", "array", "kind", "levels"}
    assert load("visits", text.astype("category")).fingerprint == load("visits", text).fingerprint
    for ordered in (False, True):
        frame = text.astype({"y": pd.CategoricalDtype(["Well", "Unused", "Relapsed"], ordered)})
        assert order(load("visits", frame)) == ["Well", "Relapsed"]
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=1)
    assert load("visits", tmp_path / "a.parquet").fingerprint == load("visits", frame).fingerprint


DATES = {
    "a.dta": [
        ("%tm", 663, "2015-04-01"),
        ("%tmMon_CCYY", -1, "1959-12-01"),
        ("%tq", 222, "2015-07-01"),
        ("%tw", 2862, "2015-01-15"),
        ("%th", 111, "2015-07-01"),
        ("%ty", 2015, "2015-01-01"),
        ("%-tdDD/NN/CCYY", 20089, "2015-01-01"),
        ("%tcDDmonCCYY_HH:MM", 20089.5 * 86_400_000, "2015-01-01 12:00"),
        ("%tcHH:MM", 60_000, 60),
    ],
    "a.sav": [("MOYR8", 13_639_449_600, "2015-01-01"), ("QYR8", 13_639_449_600, "2015-01-01"), ("TIME8", 9e4, 9e4)],
    "a.xpt": [("MONYY7", 20089, "2015-01-01"), ("DATETIME20", 20089.5 * 86_400, "2015-01-01 12:00"), ("BEST12", 7, 7)],
}


@pytest.mark.parametrize("name", DATES)
def test_a_display_format_makes_a_date(name, saved, load, contents):
    columns = {f"v{i}": [number, None] for i, (_, number, _) in enumerate(DATES[name])}
    formats = {f"v{i}": display for i, (display, _, _) in enumerate(DATES[name])}
    found = contents(load("visits", saved(columns | {"y": 1}, name=name, variable_format=formats)))[list(columns)]
    assert found.iloc[0].tolist() == [pd.Timestamp(at) if isinstance(at, str) else at for _, _, at in DATES[name]]
    assert found.iloc[1].isna().all()


@pytest.mark.parametrize("name", ["a.sav", "a.dta", "a.xpt"])
def test_dates_moments_and_times_of_day(name, saved, load, contents):
    moment = dt.datetime(2014, 9, 22, 12, 11, 10)
    found = contents(load("visits", saved({"date": [moment.date()], "at": moment, "time": moment.time()}, name=name)))
    assert found[["date", "at", "time"]].iloc[0].tolist() == [pd.Timestamp("2014-09-22"), moment, 43_870]


def test_an_impossible_date_is_missing(saved, load, contents):
    """Haven's `datetime.sav` has one in the year 201416."""
    path = saved({"at": [6.3e12, 1e300, 13_639_449_600], "y": 1}, variable_format={"at": "DATETIME20"})
    assert contents(load("visits", path))["at"].tolist() == [pd.NaT, pd.NaT, pd.Timestamp("2015-01-01")]
