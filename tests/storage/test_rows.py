"""Tables read row by row, and CSV written for spreadsheets."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnp_storage.errors import InputError
from bnp_storage.labels import clean_label, match_column
from bnp_storage.layout import Layout
from bnp_storage.tables.csv_out import write_csv
from bnp_storage.tables.rows import read_rows


def test_rows_keep_their_order_text_and_place(save):
    path = save("Export\nSubject;Age ;count;note\n;3,50;;x\n\n 007;4;2;\n")
    wanted = {"text": ["subject"], "values": ["age", "sex"], "counts": ["count"], "optional": ["sex"]}
    rows = read_rows(path, Layout(), **wanted)
    assert rows.raw.to_dict("list") == {
        "Subject": ["", " 007"],
        "Age": ["3,50", "4"],
        "count": ["", "2"],
        "note": ["x", ""],
    }
    assert rows.parsed.fillna(-1).to_dict("list") == {"subject": ["", "007"], "age": [3.5, 4], "count": [-1, 2]}
    assert rows.where(1) == f"{path}, line 5"
    with pytest.raises(InputError, match=r"line 3, column 'Age'.*whole"):
        read_rows(path, Layout(), counts=["age"])


def test_a_frame_is_kept_as_it_is():
    frame = pd.DataFrame({"subject": [7, None], "grade": [1, None]}, index=[10, 5])
    rows = read_rows(frame, Layout(), text=["subject"], values=["grade"], categories=["grade"])
    pd.testing.assert_frame_equal(rows.raw, frame)
    assert rows.parsed["subject"].tolist() == ["7", ""]
    assert rows.parsed["grade"].cat.codes.tolist() == [0, -1]


def test_match_column():
    assert match_column("learn units", ["id", "Learn_Units "]) == "Learn_Units "
    assert match_column("T", ["t", "T"]) == "T"
    assert match_column("age", ["page"]) is None


def test_formulas_are_guarded_and_numbers_are_not(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "-3.5", "@x", "a,b", None], "y": [-1.5, 0.1, np.nan, 2, 1e-20]})
    write_csv(tmp_path / "out.csv", [frame[:2], frame[2:]])
    assert (tmp_path / "out.csv").read_text() == "'=name,y\n'=1+1,-1.5\n-3.5,0.1\n'@x,\n\"a,b\",2\n,1e-20\n"


def test_a_failed_write_leaves_the_old_file(save, tmp_path):
    def frames():
        yield pd.DataFrame({"a": [1]})
        raise InputError("A bad row")

    path = save("old")
    with pytest.raises(InputError):
        write_csv(path, frames())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


TEXT = st.text("ab'=+-@\t\n\",;| 1.é#", max_size=6)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(st.tuples(TEXT, FLOATS), min_size=1, max_size=5))
def test_what_is_written_is_read_back(tmp_path_factory, records):
    frame, path = pd.DataFrame(records, columns=["name", "y"]), tmp_path_factory.mktemp("csv") / "out.csv"
    write_csv(path, frame)
    rows = read_rows(path, Layout(), text=["name"], values=["y"])
    assert rows.raw["name"].tolist() == frame["name"].tolist()
    assert rows.parsed["name"].tolist() == frame["name"].map(clean_label).tolist()
    assert rows.parsed["y"].tolist() == frame["y"].tolist()
    with path.open(newline="", encoding="utf-8") as file:
        assert not any(cells[0].startswith(("=", "@", "\t")) for cells in csv.reader(file))
