"""Logs and assessments as clinics keep them."""

import pandas as pd
import pytest

TRIALS = "subject,program,task,date,trial,phase,prompt,correct\n" + "".join(
    f"A,{program},Ball,2026-03-0{day},{trial},{phase},{prompt},{mark}\n"
    for program, day, phase, prompt, marks in (
        ("Naming", 1, "Baseline", "Independent", "+++"),
        ("Naming", 2, "Teaching", "Gesture", "++++"),
        ("Naming", 3, "Teaching", "Independent", "-+++-"),
        ("Giving", 4, "Teaching", "Independent", "+-"),
    )
    for trial, mark in enumerate(marks, 1)
)
NAMED = {"program": "program", "prompt": "prompt", "where": ("phase=Teaching",)}


@pytest.fixture
def units(load, contents):
    def units(*arguments, **flags):
        rows = contents(load("events", *arguments, **flags))
        return {row.task: (row.count, row.in_progress) for row in rows.itertuples()}

    return units


def sessions(*rows, header="subject,task,date,correct,trials"):
    return "\n".join([header, *(f"A,Clap,2026-03-{day:02d},{right},{total}" for day, right, total in rows)]) + "\n"


def test_prompted_trials_are_learn_units_and_no_mastery(units):
    assert units(TRIALS, **NAMED) == {"Giving: Ball": (2, True), "Naming: Ball": (8, False)}
    assert units(TRIALS, **NAMED | {"where": ("phase!=Baseline",)}) == units(TRIALS, **NAMED)


@pytest.mark.parametrize("flag", NAMED)
def test_an_unnamed_column_that_would_change_the_answer_names_its_flag(refusal, flag):
    assert f"--{flag}" in str(refusal("events", TRIALS, **{k: v for k, v in NAMED.items() if k != flag}))


def test_a_column_that_means_nothing_can_be_ignored(units):
    assert units(TRIALS, program="program", ignore=("prompt", "phase"))["Naming: Ball"] == (3, False)


def test_a_condition_that_keeps_nothing_is_refused(refusal):
    assert "--where" in str(refusal("events", TRIALS, **NAMED | {"where": ("phase=Teachnig",)}))
    assert "stage" in str(refusal("events", TRIALS, **NAMED | {"where": ("phase=Teaching", "stage=1")}))


def test_a_sites_own_codes(units, refusal):
    log = "subject,task,trial,correct\n" + "".join(f"A,Clap,{n},{code}\n" for n, code in enumerate("EGGQGGG"))
    assert units(log, correct_codes=("G",), incorrect_codes=("E", "Q")) == {"Clap": (7, False)}
    assert "line 5" in str(refusal("events", log, correct_codes=("G",), incorrect_codes=("E",)))


@pytest.mark.parametrize(
    ("rows", "mastery", "expected"),
    [
        ([(1, 1, 10), (2, 9, 10), (3, 8, 10), (4, 2, 10)], "80% over 2 sessions", (30, False)),
        ([(1, 9, 10), (2, 7, 10), (3, 9, 10)], "80% over 2 sessions", (30, True)),
        ([(1, 2, 2), (2, 3, 3), (3, 5, 5), (4, 4, 5)], "80% over 2 sessions of at least 5 trials", (15, False)),
        ([(1, 0, 10), (2, 9, 10), (2, 9, 10), (3, 9, 10)], "80% over 2 sessions", (30, False)),
    ],
    ids=["mastered", "not in a row", "short sessions", "two in a day"],
)
def test_session_summaries(units, rows, mastery, expected):
    assert units(sessions(*rows), trials="trials", mastery=mastery) == {"Clap": expected}


def test_a_percentage_gives_what_its_counts_give(units):
    log = sessions((1, "40%", 10), (2, "80%", 5), (3, "83%", 6), header="subject,task,date,score,n")
    assert units(log, trials="n", percent="score", mastery="80% over 2 sessions") == {"Clap": (21, False)}


def test_summaries_that_cannot_be_right_are_refused(refusal):
    rule = {"trials": "trials", "mastery": "80% over 2 sessions"}
    assert "line 3" in str(refusal("events", sessions((1, 1, 10), (2, 11, 10)), **rule))
    assert "--mastery" in str(refusal("events", sessions((1, 1, 10)), trials="trials"))
    assert "--trials" in str(refusal("events", sessions((1, 1, 10), (2, 0, 10))))


def test_sessions_are_not_taken_for_one_count(refusal):
    log = "subject,task,date,count\n" + "".join(f"A,Clap,2026-03-0{day},10\n" for day in range(1, 5))
    assert "--trials" in str(refusal("counts", log))


def test_a_renamed_tasks_trials_are_one_history(units):
    log = "subject,task,trial,correct\nA,Claps,1,0\nA,Claps,2,1\nA,Clapping,3,1\nA,Clapping,4,1\n"
    assert units(log, alias=("clapping=Claps",)) == {"Claps": (4, False)}


@pytest.mark.parametrize("names", ["y_t0,y_t6", "y.0,y.6", "y baseline,y 6m", "T0_y,T6_y"])
def test_a_column_per_wave_gives_the_long_table(load, contents, names):
    long = contents(load("visits", "subject,sex,y,time\nA,f,1.5,0\nA,f,2.5,6\nB,m,3.5,0\n"))
    wide = contents(load("visits", f"subject,sex,{names}\nA,f,1.5,2.5\nB,m,3.5,\n", wide=True))
    pd.testing.assert_frame_equal(wide[list(long)], long, check_dtype=False)


@pytest.mark.parametrize(
    ("names", "words"), [("y,z", "a column for each wave"), ("y_m1,y_w6", "units"), ("y_t0,y_t6,y_post", "y_post")]
)
def test_waves_that_are_unclear_are_refused(refusal, names, words):
    assert words in str(refusal("visits", f"subject,{names}\nA{',1' * len(names.split(','))}\n", wide=True))
