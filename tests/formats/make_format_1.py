"""Writes format_1.tar.xz: small stores of simulated subjects, and the answers that their own release gives.

Run it with the Python of an environment that holds that release (commit 556ff20), and not today's code.
"""

import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import bnp_dask as bnp

ARCHIVE = Path(__file__).with_name("format_1.tar.xz").absolute()
FOLDER = Path("/tmp/format_1")
"""Stores record where they were written, so the place says nothing of the machine."""
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_API_URL": "",
    "PREFECT_HOME": str(FOLDER / "prefect"),
}
STUDY = """name = "trial"
store = "store"
[sites.north]
counts = "north-counts.csv"
visits = "north-visits.csv"
[sites.south]
counts = "south-counts.csv"
visits = "south-visits.csv"
[patterns]
chains = 2
max_sweeps = 120
[trajectories]
formula = "y1 ~ time"
[plan]
limit = 2
"""
COMMANDS = """
ingest counts counts.csv --out counts --in-progress open
ingest events events.csv --out events
ingest visits visits.csv --out visits --visit time
fit patterns counts --out patterns --chains 2 --max-sweeps 120
fit trajectories visits --out mixed --formula passed+y1+y2~time --random 1+time --shared group
fit trajectories visits.csv --out plain --formula y1~time --site none
erase visits s000
assign patterns new-counts.csv --out answers/patterns-assign.csv
predict patterns new-counts.csv --out answers/patterns-predict.csv --given new-counts.csv
plan patterns --out answers/patterns-plan.csv --given new-counts.csv
plan patterns --out answers/patterns-plan-fitted.csv
assign mixed new-visits.csv --out answers/mixed-assign.csv
predict mixed visit-rows.csv --out answers/mixed-predict.csv
assign plain new-visits.csv --out answers/plain-assign.csv
predict plain visit-rows.csv --out answers/plain-predict.csv
study run study/study.toml
"""


def labelled(table):
    number = table["subject"].cat.codes
    return table.assign(subject=number.map("s{:03d}".format), site=np.where(number % 2, "south", "north"))


def write_tables():
    random = np.random.default_rng(1)
    counts = labelled(bnp.simulate_patterns(110, 18, 2, missing=0.2, prevalence=[0.4, 0.4]).counts)[
        ["subject", "site", "task", "count"]
    ]
    counts["open"] = np.where((counts["subject"] < "s010") & ~counts["subject"].duplicated(), "yes", "no")
    visits = labelled(bnp.simulate_trajectories(110, 5, 2, separation=5).visits)
    number = visits["subject"].str[1:].astype(int)
    visits["group"] = np.array(["a", "b", "c"])[number % 3]
    visits["passed"] = np.where(visits["y1"] + random.logistic(0, 3, len(visits)) > visits["y1"].mean(), "yes", "no")
    visits["y2"] += number % 3 + random.normal(size=110)[number]
    for kind, table in {"counts": counts, "visits": visits.round(3)}.items():
        new = table["subject"] >= "s100"
        table[~new].to_csv(f"{kind}.csv", index=False)
        table[new].to_csv(f"new-{kind}.csv", index=False)
        for site, rows in table[~new].groupby("site"):
            rows.to_csv(f"study/{site}-{kind}.csv", index=False)
    visits[visits["subject"] >= "s090"].round(3).to_csv("visit-rows.csv", index=False)
    trials = pd.MultiIndex.from_product([["a", "b", "c"], ["point", "wave"], range(12)]).to_frame(False)
    trials.columns = ["subject", "task", "trial"]
    trials["correct"] = (random.random(len(trials)) < trials["trial"] / 12).astype(int)
    trials[trials["trial"] < 8].to_csv("events.csv", index=False)
    trials[trials["trial"] >= 8].to_csv("new-events.csv", index=False)


def anonymous(entry):
    """Without owners and times, and without the reports, which are large and never read back."""
    entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 0
    return None if entry.name.endswith((".html", "/prefect")) else entry


if __name__ == "__main__":
    FOLDER.mkdir()
    with chdir(FOLDER):
        Path("answers").mkdir()
        Path("study").mkdir()
        Path("study/study.toml").write_text(STUDY)
        write_tables()
        for line in COMMANDS.strip().splitlines():
            command = [Path(sys.executable).with_name("bnp-dask"), *line.split()]
            subprocess.run(command, check=True, env=os.environ | OFFLINE)
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add(".", filter=anonymous)
    shutil.rmtree(FOLDER)
