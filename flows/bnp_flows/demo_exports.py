"""The demo's simulated cohort as three clinics would export it, each in its own way."""

import numpy as np
import pandas as pd

from bnp_flows.demo_cohort import FLOOR, DemoCohort

TRIALS_IN_A_SESSION, CASELOAD = 10, 20
FIRST_DAY = pd.Timestamp("2026-01-05")


def _trials(counts: pd.DataFrame) -> pd.DataFrame:
    """A baseline probe, and then teaching in which only the last trials of a mastered task are right in a row."""
    log = counts.loc[counts.index.repeat(counts["learn_units"] + 1)]
    trial = log.groupby(level=0).cumcount()
    is_last = (log["in_progress"] == "no") & (trial > log["learn_units"] - FLOOR)
    is_prompted = ~is_last & (trial % 2 == 1)
    return log.assign(trial=trial, is_last=is_last, is_prompted=is_prompted).reset_index(names="cell")


def _day(sessions: pd.Series, style: str) -> np.ndarray:
    codes, days = pd.factorize(sessions)
    return (FIRST_DAY + pd.to_timedelta(days, "D")).strftime(style).to_numpy()[codes]


def _log(counts: pd.DataFrame) -> pd.DataFrame:
    log = _trials(counts)
    return pd.DataFrame(
        {
            "Client": log["subject"],
            "Target": log["task"],
            "Date": _day(log["trial"] // TRIALS_IN_A_SESSION, "%Y-%m-%d"),
            "Trial": log["trial"] % TRIALS_IN_A_SESSION + 1,
            "Phase": np.where(log["trial"] == 0, "Baseline", "Teaching"),
            "Prompt": np.where(log["is_prompted"], "Gesture", "Independent"),
            "Response": np.where(log["is_last"] | log["is_prompted"], "correct", "incorrect"),
        }
    )


def _sessions(counts: pd.DataFrame) -> pd.DataFrame:
    log = _trials(counts).query("trial > 0")
    session = np.where(log["is_last"], log["learn_units"], log["trial"] - 1) // TRIALS_IN_A_SESSION + log["is_last"]
    rows = log.assign(session=session).groupby(["subject", "task", "session"], sort=False)["is_last"]
    rows = rows.agg(Correct="sum", Trials="size").reset_index()
    rows = rows.assign(session=_day(rows["session"], "%d/%m/%Y"))
    return rows.rename(columns={"subject": "Child ID", "task": "Skill", "session": "Date"})


def exports_of(cohort: DemoCohort) -> dict[str, pd.DataFrame]:
    """By file."""
    sites = cohort.truth["site"]
    teams = sites.groupby(sites).cumcount() // CASELOAD + 1
    children = ("Therapist " + teams.astype(str)).rename("therapist").reset_index()
    north, central, south = (
        [table[table["subject"].map(sites) == site] for table in (cohort.counts, cohort.visits, children)]
        for site in ("north", "central", "south")
    )
    waves = central[1].astype({"months": int}).pivot(index="subject", columns="months", values="score")
    return {
        **dict(zip(("north/counts.csv", "north/visits.csv", "north/children.csv"), north, strict=True)),
        "central/trials.csv": _log(central[0]),
        "central/assessments.csv": waves.add_prefix("score_t").rename_axis("Client").reset_index(),
        "central/clients.csv": central[2].set_axis(["Client", "Tutor"], axis=1),
        "south/sessions.csv": _sessions(south[0]),
        "south/scores.csv": south[1].set_axis(["Child ID", "Month", "Total"], axis=1),
        "south/children.csv": south[2].set_axis(["Child ID", "therapist"], axis=1),
    }
