"""A small file that would fill the memory is refused first."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from bnp_storage.limits import MAX_LINE_BYTES, SMALL_UNPACKED_BYTES
from bnp_storage.tables import statistics


def workbook():
    book = openpyxl.Workbook()
    book.active.append(["subject", "y"])
    book.active.append(["a", 1])
    return book


def test_a_stray_cell_is_named(tmp_path, load, refusal):
    book, path = workbook(), tmp_path / "a.xlsx"
    book.active["XFD1048576"].number_format = "0.00"  # A format alone takes no room.
    book.active["H300"] = "checked"
    book.create_sheet("Ann")["GR100000"] = "x"
    book.save(path)
    error = refusal("visits", path)
    assert "'Ann' reaches row 100,000 and column 200" in str(error)
    assert "Ann" not in error.public
    assert load("visits", path, sheet="Sheet").n_rows == 1


def test_a_stray_cell_in_an_open_document(tmp_path, load, refusal):
    def saved(last):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
        blank = '<table:table-cell table:number-columns-repeated="199"/>'
        spaces = (f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
        with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr("META-INF/manifest.xml", "<manifest/>")
            archive.writestr(
                "content.xml",
                f'<office:document-content {" ".join(spaces)}><table:table table:name="S">'
                f"<table:table-row>{cell('subject')}{cell('y')}</table:table-row>"
                f"<table:table-row>{cell('a')}{cell(1)}</table:table-row>"
                f'<table:table-row table:number-rows-repeated="99997">{blank}</table:table-row>'
                f"<table:table-row>{blank}{last and cell(last)}</table:table-row>"
                "</table:table></office:document-content>",
            )
        return tmp_path / "a.ods"

    assert load("visits", saved("")).n_rows == 1
    assert "row 100,000 and column 200" in str(refusal("visits", saved("x")))


def test_a_workbook_that_unpacks_too_far(tmp_path, refusal):
    workbook().save(tmp_path / "a.xlsx")
    with zipfile.ZipFile(tmp_path / "a.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(SMALL_UNPACKED_BYTES))
    assert "100 times its size" in str(refusal("visits", tmp_path / "a.xlsx"))


@pytest.mark.parametrize("start", ["", "subject,y\na,1\n", "subject,y\né,1\n", 'subject,y\né, "1"\n'])
@pytest.mark.parametrize("extension", ["gz", "zst"])
def test_an_endless_line(start, extension, tmp_path, refusal):
    path = tmp_path / f"a.csv.{extension}"
    with pa.output_stream(path) as stream:
        stream.write(start.encode() + b"a" * 3 * MAX_LINE_BYTES)
    assert "longer than 4 MB" in str(refusal("visits", path))


def test_typed_files_that_unpack_too_far(tmp_path, refusal, monkeypatch):
    pd.DataFrame({"subject": ["a"], "y": "a" * 2 * MAX_LINE_BYTES}).to_parquet(tmp_path / "a.parquet")
    assert "over 4 MB" in str(refusal("visits", tmp_path / "a.parquet"))
    monkeypatch.setattr(statistics, "MAX_CELLS", 5)
    pyreadstat.write_sav(pd.DataFrame({"subject": [1] * 5_000, "y": 1}), str(tmp_path / "a.zsav"), compress=True)
    assert "over 5 cells" in str(refusal("visits", tmp_path / "a.zsav"))


def test_a_wide_table_of_many_blocks_keeps_its_rows_and_names_a_late_fault(load, refusal, contents):
    names = [f"v{n}" for n in range(120)]
    size = 5 * MAX_LINE_BYTES // (7 * len(names))
    table = pd.DataFrame(np.random.default_rng(0).integers(10**5, 10**6, (size, len(names))), columns=names)
    text = table.assign(subject=[f"s{n:06d}" for n in range(size)]).to_csv(index=False)
    np.testing.assert_array_equal(contents(load("visits", text))[names], table)
    assert f"line {size + 2}" in str(refusal("visits", text + "1,2\n"))


def test_a_very_wide_table_is_held_a_few_rows_at_a_time(load, monkeypatch):
    monkeypatch.setattr("bnp_storage.stores.ragged.HELD_CELLS", 20_000)
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 200))).add_prefix("y")
    table = values.assign(subject=[f"s{i // 3:03}" for i in range(300)], time=np.arange(300) % 3)
    blocks = list(load("visits", table.sample(frac=1, random_state=0)).blocks())
    assert max(len(block.rows) for block in blocks) <= 102
    np.testing.assert_array_equal(pd.concat([block.rows[values.columns] for block in blocks]), values)
