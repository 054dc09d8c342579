"""Years, ids, rows and columns that could be taken for something that they are not."""

import numpy as np
import pandas as pd
import pytest

from bnp_storage.errors import InputError
from bnp_storage.layout import Layout
from bnp_storage.shapes.wide import may_not_be_a_task
from bnp_storage.tables.rows import read_rows

YEAR = pd.Timestamp.now("UTC").year


@pytest.mark.parametrize("form", ["4/30/{}", "30.04.{} 00:00", "30-Apr-{}", "30APR{}", "April 30, {}"])
@pytest.mark.parametrize(("name", "year"), [("born", 1955), ("dob", YEAR - 98), ("seen", 1965), ("seen", YEAR + 2)])
def test_two_digit_years(form, name, year):
    frame = pd.DataFrame({name: [form.format(f"{year % 100:02d}"), form.format("05")]})
    parsed = read_rows(frame, Layout(), values=[name]).parsed[name]
    assert parsed.tolist() == [pd.Timestamp(year, 4, 30), pd.Timestamp(2005, 4, 30)]


def test_a_century_in_doubt_is_refused(refusal):
    straddling = f"subject,born\na,4/30/{YEAR - 1 - 2000}\nb,4/30/{YEAR + 1 - 2000}\n"
    assert "four-digit" in str(refusal("visits", straddling))
    assert "line 2, column 'born'" in str(refusal("visits", "subject,born,date\na,4/30/15,4/30/1995\n"))


@pytest.mark.parametrize(
    "ids",
    [
        ["2.02500E+11"],
        ["2,025E+11"],
        ["2E+11"],
        ["1.2E+08"],
        ["2.025e+17"],
        ["20250000000000012.0"],
        [f"20250000000012{digit}000" for digit in range(1, 7)],
        np.array([2.0**53]),
        np.array([202500001], np.float32),
    ],
)
def test_rounded_ids_are_refused(ids, refusal):
    frame = pd.DataFrame({"subject": ids, "y": 1})
    error = refusal("visits", frame)
    assert "rounded" in error.public
    assert "202" not in error.public
    with pytest.raises(InputError, match="rounded"):
        read_rows(frame, Layout(), text=["subject"])


def test_whole_ids_pass(load, contents):
    ids = ["1e3", "1000", "1e+05", "4E12", "2.02500000123E+11", *(str(2**53 + step) for step in range(9))]
    assert set(contents(load("visits", pd.DataFrame({"subject": ids, "y": 1})))["subject"]) == set(ids)


def sheet(last):
    counts = np.random.default_rng(3).poisson(9, (20, 4))
    return pd.DataFrame(counts, pd.Index([*(f"c{row}" for row in range(19)), last], name="subject"), list("abcd"))


def long(wide):
    return wide.reset_index().melt("subject", var_name="task", value_name="count")


@pytest.mark.parametrize("name", ["SUM", "Total", "Mean"])
def test_a_child_named_like_a_summary_is_kept(name, save, load, contents):
    wide = sheet(name)
    with_total = long(wide).to_csv(index=False) + f"{name},,{wide.sum().sum()}\n"
    for kind, table, rows in [("counts", wide, 4), ("counts", with_total, 4), ("visits", wide, 1)]:
        assert (contents(load(kind, table))["subject"] == name).sum() == rows
    assert load("counts", wide[-1:]).n_subjects == 1
    assert len(read_rows(save(with_total), Layout(), text=["subject", "task"], counts=["count"])) == 80


@pytest.mark.parametrize("name", ["SUM", "Total", "Mean"])
def test_a_true_summary_is_dropped(name, load):
    wide = sheet("c19")
    summary = wide.mean().round(2) if name == "Mean" else wide.sum()
    table = pd.concat([wide, summary.to_frame(name).T]).rename_axis("subject")
    assert [load("counts", one).n_subjects for one in (table, long(table))] == [20, 20]
    assert load("visits", table).n_subjects == 20


def test_a_stale_total_is_dropped_and_a_rounded_mean_refused(load, refusal):
    wide = sheet("c19")
    wide.loc["Total"] = wide[:15].sum()
    assert load("counts", wide).n_subjects == 20
    wide = sheet("c19")
    wide.loc["Mean"] = wide.mean().round()
    assert "a subject or a summary" in str(refusal("counts", wide))


def test_facts_about_the_child_are_not_tasks(load, refusal):
    wide = sheet("c19")
    wide = wide.assign(**{"Total learn units": wide.sum(axis=1), "IQ": 85, "Age at intake": 4})
    assert "'IQ' may not be a task, nor may Age at intake" in str(refusal("counts", wide))
    for table in (wide, wide.rename(columns={"Total learn units": "LU"})):
        assert load("counts", table, ignore=("IQ", "Age at intake")).columns["task"]["levels"] == list("abcd")


def test_which_names_are_doubted():
    facts = "age|Age (months)|AgeAtIntake|intake_age|Child's age|FSIQ|Verbal IQ|ADOS score|Client ID|birthdate|Sex"
    totals = "Total LUs|TotalTrials|Language total|Mean trials|Sum of units|Hours per week|Months in therapy"
    tasks = "States age|Sum to ten|Mean length of utterance|Receptive ID|Group instruction|Days of week|Median|Sum"
    assert [name for name in f"{facts}|{totals}".split("|") if not may_not_be_a_task(name)] == []
    assert [name for name in tasks.split("|") if may_not_be_a_task(name)] == []
