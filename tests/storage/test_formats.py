"""However a table was saved, it gives the clean file's cohort."""

import gzip

import pandas as pd
import pyreadstat
import pytest
import xarray as xr

TABLE = pd.DataFrame(
    {
        "subject": ["Zoë Müller", "Zoë Müller", "007", "7", "NA"],
        "age": [3.5, 3.75, 4.25, 2.0, 5.125],
        "score": [1234.5, -12.25, None, 0.0, 7.0],
        "group": ["a, b", "a, b", "None", "c", "c"],
    }
)
TEXT = TABLE.to_csv(index=False)
HEADER, BODY = TEXT.split("\n", 1)
VARIABLES = ["age", "score", "group"]

SAVED = {
    "bom-crlf.csv": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr.csv": TEXT.replace("\n", "\r"),
    "german.csv": TABLE.to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
    "quoted-commas.csv": TABLE.to_csv(index=False, decimal=","),
    "unicode.txt": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "big-endian.txt": ("\ufeff" + TEXT).encode("utf-16-be"),
    "pipes.txt": TABLE.to_csv(index=False, sep="|"),
    "zipped.CSV.GZ": gzip.compress(TEXT.encode()),
    "titles.csv": f"Visit export,,,\n\n# by: someone\nSubject:,all\n{TEXT},,,\n  \n\n",
    "separator-line.csv": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "header-case.csv": f"{HEADER.upper().replace(',', ' , ')}\n{BODY}",
    "from-r.csv": TABLE.to_csv(na_rep="NA"),
    "units.csv": f"{HEADER}\n,years,points,\n{BODY}",
    "totals.csv": f"{TEXT}Total,18.625,1229.25,\n",
    "joined.csv": TABLE[:2].to_csv(index=False) + TABLE[2:].to_csv(index=False),
    "rows-end-in-separator.csv": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "header-ends-in-separator.csv": f"{HEADER},\n{BODY}",
    "space-before-quote.csv": TEXT.replace(',"', ', "'),
    "decomposed.csv": TEXT.replace("ë", "e\u0308", 1).replace("Zoë M", "Zoë\u00a0M"),
    "accountant.csv": TEXT.replace("-12.25", "(12.25)").replace("1234.5", '"1,234.5"').replace("3.5", "３.５"),
    "shuffled (copy) [2].csv": TABLE.iloc[::-1, ::-1].to_csv(index=False),
}

WRITERS = {
    "xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1),
    "parquet": lambda path: TABLE.to_parquet(path),
    "sav": lambda path: pyreadstat.write_sav(TABLE, path),
    "dta": lambda path: pyreadstat.write_dta(TABLE, path),
    "xpt": lambda path: pyreadstat.write_xport(TABLE, path),
}


@pytest.fixture
def clean(load):
    return load("visits", TABLE, columns=VARIABLES).fingerprint


def test_the_clean_file_is_read_as_typed(load, contents):
    found = contents(load("visits", TEXT))
    assert found["subject"].tolist() == ["007", "7", "NA", "Zoë Müller", "Zoë Müller"]
    assert found["score"].fillna(-1).tolist() == [-1, 0, 7, 1234.5, -12.25]
    assert found["group"].cat.categories.tolist() == ["None", "a, b", "c"]


@pytest.mark.parametrize("name", SAVED)
def test_text_as_people_save_it(name, save, load, clean):
    assert load("visits", save(SAVED[name], name), columns=VARIABLES).fingerprint == clean


@pytest.mark.parametrize("extension", WRITERS)
def test_other_formats(extension, tmp_path, load, clean):
    path = str(tmp_path / f"data.{extension}")
    WRITERS[extension](path)
    assert load("visits", path, columns=VARIABLES).fingerprint == clean


@pytest.mark.parametrize("name", ["é\x1b[0m", "👩‍🎨 ✅", "Зуно", "哭劲剁猾", "a\nb"])
def test_unusual_text_is_still_utf8(name, load, contents):
    assert contents(load("visits", f'subject,y\n"{name}",1\n'))["subject"].tolist() == [name]


def test_another_encoding_can_be_named(load, contents):
    store = load("visits", "subject,y\nЗуно,1\n".encode("cp1251"), encoding="cp1251")
    assert contents(store)["subject"].tolist() == ["Зуно"]


def test_spss_labels_make_categories_only_where_every_value_has_one(tmp_path, load, contents):
    frame = pd.DataFrame({"subject": [1.0, 2.0], "sex": [1.0, 2.0], "pain": [0.0, 4.0]})
    labels = {"sex": {1: "girl", 2: "boy"}, "pain": {0: "none", 10: "worst"}}
    pyreadstat.write_sav(frame, str(tmp_path / "a.sav"), variable_value_labels=labels)
    found = contents(load("visits", tmp_path / "a.sav"))
    assert found[["subject", "sex", "pain"]].to_numpy().tolist() == [["1", "girl", 0], ["2", "boy", 4]]


def test_a_workbook_gives_the_sheet_with_the_columns(tmp_path, load, refusal, clean):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["An export"]}).to_excel(book, sheet_name="Cover")
        TABLE.to_excel(book, sheet_name="2024", index=False)
    assert load("visits", path, columns=VARIABLES).fingerprint == clean
    with pd.ExcelWriter(path, mode="a") as book:
        TABLE[:2].to_excel(book, sheet_name="2025", index=False)
    assert "2024, 2025. Choose one with --sheet" in str(refusal("visits", path))
    assert load("visits", path, sheet="2025").n_rows == 2


def test_a_wide_sheet_a_frame_and_an_array_match_the_long_table(load):
    long = load("counts", "subject,task,count\na,x,0\na,y,3\nb,y,4\nb,x,\n").fingerprint
    frame = pd.DataFrame({"x": [0, None], "y": [3, 4]}, index=["a", "b"])
    array = xr.DataArray(frame, dims=["subject", "task"])
    sheet = "subject,name,x,y,Sum\na,Ann,0,3,3\nb,Ben,,4,4\nTotal,,0,7,7\n"
    for source in (sheet, frame, array, array.to_dataset(name="count")):
        assert load("counts", source).fingerprint == long


def test_one_file_per_child(save, tmp_path, load, refusal, contents):
    save("task,count\nx,1\n", "children/007.csv")
    save("Count;Task\n2;x\n", "children/ann.csv")
    save("left by Excel", "children/~$ann.csv")
    pattern = f"{tmp_path}/children/*.csv"
    found = contents(load("counts", pattern, subject_from_name=True))
    assert dict(zip(found["subject"], found["count"], strict=True)) == {"007": 1, "ann": 2}
    error = refusal("counts", pattern)
    assert "--subject-from-name" in str(error)
    assert "007" not in error.public


def test_the_same_id_at_two_sites_is_two_people(load, contents):
    text = "subject,Site,y\n1,2,5\n1,10,6\n"
    store = load("visits", text, columns=["y", "site"])
    assert [(site.name, site.stop) for site in store.sites] == [("10", 1), ("2", 2)]
    assert store.columns["site"]["levels"] == ["10", "2"]
    assert load("visits", text, site="none").n_subjects == 1
    assert contents(load("visits", text, columns=["y", "site"], site_name="n"))["site"].tolist() == ["n", "n"]
