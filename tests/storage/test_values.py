"""Numbers, dates and categories are read by the evidence in the file, or not at all."""

import numpy as np
import pandas as pd
import pytest

from bnp_storage.errors import InputError


@pytest.fixture
def column(load, contents):
    def column(cells, name="y", **options):
        lines = "".join(f"s{row:03d};{cell};1\n" for row, cell in enumerate(cells))
        return contents(load("visits", f"subject;{name};other\n{lines}", **options))[name]

    return column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "12,5"], [1234, 12.5]),
        (["1.234", "0.5"], [1.234, 0.5]),
        (["1,234", "1,234.5"], [1234, 1234.5]),
        (["1\u00a0234,5", "−2", "3-", "1,5e2"], [1234.5, -2, -3, 150]),
        (["45%", "12,5 %"], [45, 12.5]),
        (["Yes", "no", "TRUE", "0", ""], [1, 0, 1, 0, np.nan]),
        (["1", "n/a", ".", "NULL", "#N/A", "-", "NaN"], [1] + [np.nan] * 6),
    ],
)
def test_numbers(cells, expected, column):
    np.testing.assert_array_equal(column(cells), expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-03"],
        ["31/01/2024", "03/02/2024"],
        ["1/31/24", "2/3/24"],
        ["31.01.2024 00:00", "3.2.2024"],
        ["31 Jan 2024", "February 3rd, 2024"],
        ["31JAN2024", "03-Feb-24"],
        ["45322", "45325"],
        ["20240131", "2024/02/03"],
        ["2024-01-31T10:00:00+10:00", "2024-02-03T00:00:00Z"],
    ],
)
def test_dates(cells, column):
    assert column(cells, "date").tolist() == [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-03")]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["1.234", "2.500"], "line 2.*--decimal"),
        (["0.5", "12,5"], "line 3.*decimal mark"),
        (["03/04/2025", "05/06/2025"], "line 2.*--date-order"),
        (["31/01/2024", "01/31/2024"], "line 3.*day first"),
        (["2024-01-31", "2024-13-01"], "line 3.*not a date"),
        (["1", "2", "None"], "line 4.*'None' is not a number"),
        (["12 kg", "13 kg"], "line 2.*--text"),
        (["0.4", "45%"], "line 3.*not a number"),
        (["1", "-inf"], "line 3.*infinite"),
    ],
)
def test_doubtful_cells_are_refused(cells, words, column):
    with pytest.raises(InputError, match=words):
        column(cells)


def test_flags_settle_what_the_file_leaves_open(column):
    assert column(["1.234"], decimal=",").tolist() == [1234]
    assert column(["1.234"], decimal=".").tolist() == [1.234]
    assert column(["03/04/2025"], date_order="mdy").tolist() == [pd.Timestamp("2025-03-04")]
    assert column(["01", "2", "K"], text=("Y",)).tolist() == ["01", "2", "K"]
    assert column(["1", "999.0", "refused"], missing=("999", "refused")).isna().tolist() == [False, True, True]


def test_a_minus_beside_a_plus_is_a_level(column):
    assert column(["+", "-", "NA"]).cat.categories.tolist() == ["+", "-"]


def test_a_file_without_evidence_follows_the_others_only_if_they_agree(save, load, refusal, contents):
    unsure = save("subject,date\na,03/04/2025\n", "a.csv")
    british = save("subject,date\nb,30/04/2025\n", "b.csv")
    american = save("subject,date\nc,04/30/2025\n", "c.csv")
    assert contents(load("visits", [unsure, british]))["date"].dt.month.tolist() == [4, 4]
    assert contents(load("visits", [british, american]))["date"].dt.day.tolist() == [30, 30]
    assert "--date-order" in str(refusal("visits", [unsure, british, american]))


def test_evidence_at_the_end_of_a_long_file_counts(monkeypatch, load, contents):
    monkeypatch.setattr("bnp_storage.tables.delimited.BLOCK_BYTES", 2**12)
    lines = "".join(f"s{row};1.234\n" for row in range(2000))
    assert set(contents(load("visits", f"subject;y\n{lines}z;0,5\n"))["y"]) == {1234, 0.5}


def test_a_frame_keeps_its_types(load, contents):
    frame = pd.DataFrame(
        {
            "subject": [9007199254740993, 9007199254740992],
            "dose": pd.Categorical([10, 20]),
            "seen": pd.to_datetime(["2024-01-31 10:00", None]).tz_localize("Etc/GMT-10"),
            "verbal": pd.array([True, None], dtype="boolean"),
        }
    )
    first = contents(load("visits", frame)).iloc[1].tolist()
    assert first == ["", "9007199254740993", "10", pd.Timestamp("2024-01-31"), 1.0]
