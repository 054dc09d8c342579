"""Bad input gets one located message, whose public form quotes nothing, and leaves nothing behind."""

import gzip

import pandas as pd
import pytest

from bnp_storage.limits import MAX_LEVELS, MAX_VARIABLES

# The blank line and the two-line cell keep line numbers apart from row numbers.
START = 'An export\nsubject,task,count\nkim,"sort\nshapes",3\n\nkim,match,4\n'


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("secret,x,-2", ["line 7, column 'count'", "'-2' is negative"]),
        ("secret,x,2.5", ["line 7", "whole"]),
        ("secret,x,secret", ["line 7", "'secret' is not a number"]),
        ("secret,x,1e12", ["line 7", "largest count"]),
        ("secret,x,1", ["line 7", "floor of 3"]),
        (",secret,3", ["line 7", "needs an id"]),
        ("secret,,3", ["line 7", "needs a task"]),
        ("secret,x", ["line 7", "this row has 2"]),
        ('secret,x,"3\nsecret,y,4', ["line 7", "quote"]),
        ("secret,x,3\nsecret,x,4", ["line 7 and", "line 8", "'secret', task 'x'"]),
        ("kim,secret,3\nkim,Secret.,4", ["line 8", "--distinct-labels"]),
    ],
)
def test_a_bad_row(line, words, refusal, tmp_path):
    error = refusal("counts", f"{START}{line}\n", floor=3)
    assert all(word in str(error) for word in ["data.csv", *words])
    assert "secret" not in error.public.replace(str(tmp_path), "").lower()
    assert error.__context__ is None
    assert [path.name for path in tmp_path.iterdir()] == ["data.csv"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "subject,task,learn_units\na,x,1\n", "no column 'count'. The columns are: subject, task, learn"),
        ("a.csv", "subject,skill,units\na,x,1\na,y,1\n", "no column 'task'"),
        ("a.csv", "subject,task,count,count\na,x,1,2\n", "both named 'count'"),
        ("a.csv", "subject,task,count", "no rows"),
        ("a.csv", "subject,task,count\n,,\n\n", "no rows"),
        ("a.csv", "", "empty"),
        ("a.csv", "subject,age,x\na,4,1\n", "'age' may not be a task"),
        ("a.csv", "subject,Language,\n,name,ask\na,1,2\n", "column 3 has no name"),
        ("a.csv", "subject,task,count\na,x,1\n".encode("utf-16-le"), "--encoding"),
        ("a.csv.gz", gzip.compress(b"subject,task,count\na,x,1\n", mtime=0)[:-12], "cannot be read"),
        ("a.xlsx", "subject,task,count\n", "cannot be read"),
        ("a.parquet", "subject,task,count\n", "cannot be read"),
        ("a.sav", "subject,task,count\n", "cannot be read"),
    ],
)
def test_a_bad_file(name, content, words, save, refusal):
    message = str(refusal("counts", save(content, name)))
    assert name in message
    assert words in message


def test_a_late_byte_of_another_encoding_is_located(monkeypatch, refusal):
    monkeypatch.setattr("bnp_storage.tables.delimited.BLOCK_BYTES", 2**12)
    start = "subject,y\nRenée,1\n" + "ann,1\n" * 2000
    assert "line 2003: this is not utf" in str(refusal("visits", start.encode() + "Zoë,1\n".encode("cp1252")))


def test_sources_that_are_not_files(tmp_path, refusal):
    assert "does not exist" in str(refusal("counts", tmp_path / "absent.csv"))
    assert "No file matches" in str(refusal("counts", tmp_path / "*.csv"))
    assert "is a folder" in str(refusal("counts", tmp_path))
    assert "not a dict" in str(refusal("counts", {"subject": []}))


def test_limits(refusal):
    tasks = pd.DataFrame({"subject": "a", "task": range(MAX_LEVELS + 1), "count": 1})
    assert f"over {MAX_LEVELS:,}" in str(refusal("counts", tasks))
    names = ",".join(f"v{number}" for number in range(MAX_VARIABLES + 1))
    assert f"1 to {MAX_VARIABLES:,}" in str(refusal("visits", f"subject,{names}\n"))


def test_a_folder_of_other_things_is_not_written_to(save, refusal):
    folder = save("mine", "papers/thesis.txt").parent
    assert "not a cohort" in str(refusal("counts", START, into=folder))
    assert [path.name for path in folder.iterdir()] == ["thesis.txt"]


def test_what_the_flags_allow(load):
    assert load("counts", f"{START}kim,Match,1\n", distinct_labels=True).n_rows == 3
    assert load("counts", "subject,age,x\na,4,1\n", ignore=("Age",)).n_rows == 1
    assert load("counts", "subject,age,x\na,4,1\n", wide=True).n_rows == 2
    unfinished = load("counts", "subject,task,count,open\na,x,1,yes\na,y,3,\n", in_progress="open", floor=3)
    assert unfinished.read(slice(0, 1)).rows["in_progress"].tolist() == [True, False]
