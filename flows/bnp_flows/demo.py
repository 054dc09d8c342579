"""The demo: simulate a study's exports, run its flow, and set what it found beside what was planted."""

from importlib.resources import files as package_files
from pathlib import Path

import numpy as np
import pandas as pd

from bnp_dask import models
from bnp_dask.cli.shared import say, show
from bnp_dask.erasure.tables import PLAN
from bnp_dask.fit.matching import match
from bnp_dask.runs.run import Run
from bnp_flows.demo_cohort import CLASSES, PATTERNS, SITES, DemoCohort, simulate_cohort
from bnp_flows.demo_exports import exports_of
from bnp_flows.launch import run_once
from bnp_flows.ledger import Ledger
from bnp_flows.store import CASELOADS, REPORT, run_folder
from bnp_flows.study import Study
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.tables.csv_out import write_csv

STUDY, PLANTED = "study.toml", "planted.csv"


def run_demo(out: str, exports_only: bool = False) -> None:
    folder, cohort = Path(out).expanduser(), simulate_cohort()
    if (folder / STUDY).exists() and is_demo(folder, cohort):
        say(f"{folder} holds the demo already, which is left as it stands.")
    else:
        write_study(folder, cohort)
        say(f"Simulated {len(cohort.truth)} children at {len(SITES)} sites, on {len(cohort.syllabus)} skills.")
    if exports_only:
        return
    study = Study(folder / STUDY)
    run_once(study)
    ledger = Ledger(study.store)
    runs = {model: Run(run_folder(study.store, model, ledger.latest[model].name)) for model in study.models}
    for model, run in runs.items():
        planted = cohort.truth[list(PATTERNS)]
        if models.MODELS[model].exclusive:
            planted = pd.get_dummies(cohort.truth["trajectory"])[list(CLASSES)]
        show(f"\n{model.capitalize()}: {planted.shape[1]} planted, {len(run.ids)} found")
        show(beside_planted(run, planted).to_string(index=False))
    places = {"Report": files.join(study.store, REPORT), "Study file, to edit": study.path}
    if study.file.plan:
        places["Each child's plan"] = runs[models.PATTERNS.name].path(PLAN)
    if study.file.caseloads:
        places["Caseloads"] = files.join(study.store, CASELOADS, next(iter(study.sites)), "index.html")
    show("\n" + "\n".join(f"{name}: {path}" for name, path in places.items()))


def is_demo(folder: Path, cohort: DemoCohort) -> bool:
    """By what its first file says, since anyone may have a file of that name."""
    header = ",".join(cohort.truth.reset_index().columns).encode()
    return (folder / PLANTED).is_file() and files.read_bytes(folder / PLANTED).startswith(header + b"\n")


def write_study(folder: Path, cohort: DemoCohort) -> None:
    if folder.is_file() or (files.names(folder) and not is_demo(folder, cohort)):
        raise InputError(f"{folder} holds something that is not the demo. Choose another --out.")
    write_csv(folder / PLANTED, cohort.truth.reset_index())
    write_csv(folder / "syllabus.csv", cohort.syllabus)
    for name, table in exports_of(cohort).items():
        write_csv(folder / name, table)
    files.write_bytes(folder / STUDY, (package_files("bnp_flows") / "demo.toml").read_bytes())


def beside_planted(run: Run, planted: pd.DataFrame) -> pd.DataFrame:
    """`planted` says, by child, who has each component."""
    membership = run.members().set_index("subject").filter(regex="^p_")
    membership, planted = membership.align(planted, join="inner", axis=0)
    found, truth = membership.to_numpy() > 0.5, planted.to_numpy()
    overlap = truth.T.astype(float) @ found / np.sqrt(np.outer(truth.sum(axis=0), found.sum(axis=0)) + 1e-9)
    rows = []
    for name, has, column in zip(planted, truth.T, match(overlap, 0.5), strict=True):
        row = {"planted": f"{name} is hard" if name in PATTERNS else name, "children": has.sum()}
        if column >= 0:
            row |= {
                "found as": str(run.ids[column]),
                "children found": str(found[:, column].sum()),
                "placed rightly": f"{(found[:, column] == has).mean():.0%}",
            }
        rows.append(row)
    return pd.DataFrame(rows).fillna("-")
