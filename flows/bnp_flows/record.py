"""The record of forecasts: plans are kept beside their children until the tasks are finished, and then scored."""

import io
from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from bnp_dask.erasure.tables import OPEN_FORECASTS, PLAN
from bnp_dask.privacy import MIN_GROUP_SIZE
from bnp_dask.runs.run import SUBJECTS
from bnp_storage.io import files
from bnp_storage.io.formula_guard import unguard
from bnp_storage.stores.ragged import Ragged
from bnp_storage.tables.csv_out import write_csv

RECORD = "forecast-record.csv"
KEYS = ["subject", "site", "task"]
FORECAST = [*KEYS, "expected", "lower", "upper", "baseline"]


def _read(run: str | None, name: str) -> pd.DataFrame | None:
    if run is None or not files.exists(address := files.join(run, name)):
        return None
    content = io.BytesIO(files.read_bytes(address))
    table = pd.read_csv(content, dtype=dict.fromkeys(KEYS, str), keep_default_na=False, na_values=[""])
    return table.assign(**{key: unguard(pa.array(table[key], pa.string())).to_pandas() for key in KEYS if key in table})


def _finished(run: str) -> pd.DataFrame:
    parts = []
    for block in Ragged(files.join(run, SUBJECTS)).blocks(columns=["task", "count", "in_progress"]):
        rows = block.rows.assign(subject=block.subjects[block.owners], site=block.sites[block.owners])
        parts.append(rows.loc[~rows["in_progress"], [*KEYS, "count"]].astype(dict.fromkeys(KEYS, str)))
    return pd.concat(parts, ignore_index=True)


def task_sums(run: str, tasks: Sequence[str]) -> np.ndarray:
    """(task, [finished, their units])"""
    sums = _finished(run).groupby("task")["count"].agg(["size", "sum"])
    return sums.reindex(tasks, fill_value=0).to_numpy(float)


def score(run: str, earlier: str | None, means: Mapping[str, float], aliases: Mapping[str, str]) -> pd.DataFrame:
    """By site, how the forecasts fared whose tasks are now finished. Those that remain open are written to the run.

    A task's forecast is the last one from before it began. A site's wait until several children have one to score.
    """
    plan, before = _read(run, PLAN), _read(earlier, OPEN_FORECASTS)
    assert plan is not None
    plan = plan[plan["expected"].notna() & plan["task"].isin(means)]
    plan = plan.assign(baseline=np.fmax(plan["task"].map(means).astype(float), plan["so_far"].astype(float)).round(2))
    before = plan[FORECAST][:0] if before is None else before.replace({"task": dict(aliases)}).drop_duplicates(KEYS)
    due, begun = before.merge(_finished(run), on=KEYS), before.merge(plan.loc[plan["status"] != "next", KEYS])
    is_shown = due.groupby("site")["subject"].transform("nunique") >= MIN_GROUP_SIZE
    still_open = pd.concat([due[~is_shown], begun, plan])[FORECAST].drop_duplicates(KEYS)
    write_csv(files.join(run, OPEN_FORECASTS), still_open)
    due = due[is_shown].assign(
        error=lambda rows: (rows["expected"] - rows["count"]).abs(),
        baseline_error=lambda rows: (rows["baseline"] - rows["count"]).abs(),
        coverage=lambda rows: rows["count"].between(rows["lower"], rows["upper"]),
    )
    means_of = {name: (name, "mean") for name in ("expected", "error", "baseline_error", "coverage")}
    by_site = due.groupby("site").agg(tasks=("task", "size"), observed=("count", "mean"), **means_of)
    return by_site.round(4).reset_index()


def read_record(run: str | None) -> pd.DataFrame | None:
    return _read(run, RECORD)


def extend(run: str, earlier: str | None, scores: list[pd.DataFrame]) -> None:
    """Each run holds the whole record, which so outlives the runs that made it."""
    parts = [read_record(earlier), *(table.assign(date=str(date.today())) for table in scores)]
    if found := [table for table in parts if table is not None and len(table)]:
        record = pd.concat(found, ignore_index=True)
        write_csv(files.join(run, RECORD), record[["date", *record.columns.drop("date")]])
