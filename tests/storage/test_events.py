import numpy as np
import pandas as pd
import pytest


def first_mastery(sessions, length, percent):
    """The rule in plain words: (trials, in progress)."""
    trials = streak = 0
    for outcomes in sessions:
        trials += len(outcomes)
        streak = streak + 1 if 100 * sum(outcomes) >= percent * len(outcomes) else 0
        if streak == length:
            return trials, False
    return trials, True


@pytest.fixture(scope="module")
def log():
    random = np.random.default_rng(0)
    rows = [
        (f"s{subject:02d}", task, session, trial, int(random.random() < 0.7))
        for subject in range(40)
        for task in "xyz"
        for session in range(8, 8 + random.integers(1, 5))
        for trial in range(random.integers(1, 6))
    ]
    return pd.DataFrame(rows, columns=["subject", "task", "session", "trial", "correct"])


@pytest.mark.parametrize(
    ("rule", "step", "length", "percent", "floor"),
    [
        ("3 in a row", ["session", "trial"], 3, 100, 3),
        ("1 in a row", ["session", "trial"], 1, 100, 1),
        ("80% over 2 sessions", ["session"], 2, 80, None),
    ],
)
def test_learn_units_follow_the_rule(rule, step, length, percent, floor, log, load, contents):
    store = load("events", log.sample(frac=1, random_state=0), mastery=rule)
    expected = [
        first_mastery([list(outcomes) for _, outcomes in cell.groupby(step)["correct"]], length, percent)
        for _, cell in log.groupby(["subject", "task"])
    ]
    found = contents(store)
    assert list(zip(found["count"], found["in_progress"], strict=True)) == expected
    assert (store.attrs["kind"], store.attrs.get("floor")) == ("counts", floor)


def test_a_later_log_extends_an_earlier_one(log, load, tmp_path):
    load("events", log[log["session"] <= 9], into=tmp_path / "c")
    extended = load("events", log[log["session"] >= 9], into=tmp_path / "c")
    assert extended.fingerprint == load("events", log).fingerprint


def test_a_later_log_does_not_change_the_rule(log, load, refusal, tmp_path):
    load("events", log, into=tmp_path / "c", mastery="80% over 2 sessions")
    assert "'80% over 2 sessions'" in str(refusal("events", log, into=tmp_path / "c"))


def test_a_day_is_a_session(load, contents):
    times = ["2025-01-20 09:00", "2025-01-20 09:01", "2025-01-21 09:00"]
    log = pd.DataFrame({"subject": "a", "task": "x", "date": times, "correct": "+"})
    assert contents(load("events", log, order="date", mastery="80% over 2 sessions"))["count"].tolist() == [3]


def test_file_order_is_used_only_when_asked_for(load, refusal, contents, tmp_path):
    text = "subject,task,correct\na,x,+\na,x,-\na,x,+\na,x,yes\na,x,prompted\n"
    assert "--order rows" in str(refusal("events", text))
    store = load("events", text, order="rows", mastery="2 in a row", into=tmp_path / "c")
    assert contents(store)["count"].tolist() == [4]
    assert "--replace" in str(refusal("events", text, order="rows", into=tmp_path / "c"))


def test_unclear_logs_are_refused(refusal):
    start = "subject,task,order,correct\na,x,1,1\n"
    assert "two trials at one position" in str(refusal("events", f"{start}a,x,1,1\n"))
    assert "line 3, column 'correct'" in str(refusal("events", f"{start}a,x,2,0.5\n"))
    assert "--session" in str(refusal("events", start, mastery="80% over 2 sessions"))
    assert "not a rule" in str(refusal("events", start, mastery="mostly"))
