"""Predictors of class, weights, survival and pace: their intervals, their peers, and a subject's risk on real data."""

import io
import os
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import followed
import installs
import numpy as np
import pandas as pd
from measure import Rows, saved
from scipy.stats import rankdata

import bnp_dask as bnp

SEEDS = int(os.environ.get("BENCH_SEEDS", 100))
TIMES = np.array([1.0, 2.5, 4.0])
EVENTS = {"membership": "age + hours + sex", "event": "status", "event_time": "ended", "hazard": "treated"}

Checks = Iterator[tuple[str, pd.DataFrame, object]]
"""A quantity's name, its rows with an estimate and bounds, and the truth."""


def _fit(cohort: followed.Followed, formula: str = "y ~ time", **flags: object) -> bnp.TrajectoryModel:
    with patch("bnp_dask.api.render_report", return_value=""):
        model = bnp.TrajectoryModel(formula, subjects=cohort.subjects, workers=1, verbose=False, **flags)
        return model.fit(cohort.visits)


def _steady_and_rising(model: bnp.TrajectoryModel) -> list[int]:
    return model.components_.query("term == 'time'").sort_values("mean")["component"].tolist()


def _signed(rows: pd.DataFrame, sign: int, column: str = "mean") -> pd.DataFrame:
    ends = np.sort(sign * rows[["lower", "upper"]].to_numpy(float))
    return pd.DataFrame({"mean": sign * rows[column].to_numpy(float), "lower": ends[:, 0], "upper": ends[:, 1]})


def _at(table: pd.DataFrame, times: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({name: np.interp(times, table["time"], table[name]) for name in ("mean", "lower", "upper")})


def _events(delayed: bool, size: int, seed: int) -> Checks:
    model = _fit(followed.with_events(size, seed, delayed), **EVENTS, compare="later", adjust="age")
    if len(ids := _steady_and_rising(model)) != 2:
        return
    sign, incidence = 1 if ids[0] == 1 else -1, followed.true_incidence(TIMES)
    yield "Log odds of membership", _signed(model.membership_, sign), list(followed.LOG_ODDS.values())
    yield "Log hazard ratio of a treatment", model.hazards_.query("term == 'treated'"), followed.TREATED
    yield "Log hazard ratio of a class", _signed(model.hazards_.query("term == 'class 2'")[1:], sign), np.log(2)
    yield "Adjusted contrast", _signed(model.contrasts_, sign, "difference"), followed.GAIN
    for k, name in enumerate(ids):
        yield "Survival", _at(model.survival_.query(f"component == {name}"), TIMES), 1 - incidence[k].sum(axis=0)
        for c, (_, rows) in enumerate(model.incidence_.query(f"component == {name}").groupby("cause")):
            yield "Incidence", _at(rows, TIMES), incidence[k, c]


def _weights(size: int, seed: int) -> Checks:
    cohort, share = followed.with_weights(size, seed)
    model = _fit(cohort, weights="weight", membership=EVENTS["membership"], compare="later", adjust="age")
    if len(ids := _steady_and_rising(model)) != 2:
        return
    sign = 1 if ids[0] == 1 else -1
    yield "Share", _signed(model.classes_.query(f"component == {ids[1]}"), 1, "share"), share
    yield "Coefficients", model.components_.set_index("component").loc[ids], [0, 0, 4, 1.2]
    yield "Log odds of membership", _signed(model.membership_, sign), list(followed.LOG_ODDS.values())
    yield "Adjusted contrast", _signed(model.contrasts_, sign, "difference"), followed.GAIN


def _dropout(size: int, seed: int) -> Checks:
    cohort = followed.with_dropout(size, seed)
    for name, flags in (("visits alone", {}), ("with the event", {"event": "left", "event_time": "ended"})):
        model = _fit(cohort, components=2, **flags)
        rising = _steady_and_rising(model)[1]
        yield f"Share, {name}", _signed(model.classes_.query(f"component == {rising}"), 1, "share"), 0.5
        if flags:
            steps = np.arange(1, 4)
            yield (
                "Survival",
                _at(model.survival_.query(f"component == {rising}"), steps),
                (1 - followed.DROPOUT[1]) ** steps,
            )


def _pace(size: int, seed: int) -> Checks:
    rng, effects = np.random.default_rng(seed), np.array([-0.02, 0.0, 0.2])
    age, has = rng.uniform(24, 72, size), rng.random(size) < 0.3
    people = pd.DataFrame({"age": age, "hours": age / 3 + rng.normal(0, 5, size), "new": rng.integers(2, size=size)})
    pace = np.exp((people - people.mean()).to_numpy() @ effects + rng.normal(0, 0.25, size))
    rates = rng.uniform(6, 18, 16) + np.outer(has * rng.gamma(6, 1 / 6, size), 20 * (np.arange(16) < 5))
    counts = rng.poisson(pace[:, None] * rates * rng.gamma(6, 1 / 6, rates.shape))
    children, tasks = np.nonzero(rng.random(counts.shape) < 0.7)
    people = people.assign(subject=range(size), later=followed.GAIN * has + rng.normal(0, 3, size))
    model = bnp.PatternModel(covariates="age + hours + new", subjects=people, compare="later", chains=2, max_sweeps=240)
    with patch("bnp_dask.api.render_report", return_value=""):
        model.set_params(workers=1, verbose=False)
        model.fit(pd.DataFrame({"subject": children, "task": tasks, "count": counts[children, tasks]}))
    yield "Log ratio of pace", model.pace_, effects
    if model.n_components_ == 1:
        yield "Contrast of a pattern", _signed(model.contrasts_[:1], 1, "difference"), followed.GAIN


def _scored(checks: Callable[[int, int], Checks], size: int, seed: int) -> pd.DataFrame:
    parts = [
        rows[["mean", "lower", "upper"]].assign(name=name, truth=truth) for name, rows, truth in checks(size, seed)
    ]
    return pd.concat(parts).assign(seed=seed) if parts else pd.DataFrame()


def coverage(work: Path, scale: float) -> Rows:
    with ProcessPoolExecutor(2) as pool:
        for cohort, checks, size in (
            ("Competing causes", partial(_events, False), 600),
            ("The same, with delayed entry", partial(_events, True), 600),
            ("Sampling weights", _weights, 600),
            ("Dropout by class", _dropout, 1000),
            ("Learn units", _pace, 200),
        ):
            found = pd.concat(pool.map(partial(_scored, checks, max(150, int(size * scale))), range(SEEDS)))
            for name, rows in found.groupby("name", sort=False):
                yield {
                    "Cohort": cohort,
                    "Quantity": name,
                    "Fits": rows["seed"].nunique(),
                    "Mean error": f"{(rows['mean'] - rows['truth']).mean():+.3f}",
                    "Covered": f"{rows['truth'].between(rows['lower'], rows['upper']).mean():.0%} of {len(rows)}",
                }


def _in_r(script: str, *arguments: object) -> pd.DataFrame:
    words = [installs.rscript(), installs.SCRIPTS / script, *arguments]
    return pd.read_csv(io.BytesIO(subprocess.check_output(list(map(str, words)))))


def references(work: Path, scale: float) -> Rows:
    """flexmix fits the same model. `survival` and `survey` are told the classes, which lie far apart."""
    if not installs.rscript():
        return
    near, far = (followed.with_events(2000, 0, delayed, gap) for delayed, gap in ((False, 2.0), (True, 12.0)))
    weighted = followed.with_weights(2000, 0)[0]
    far.subjects["entry"] = far.subjects["subject"].map(far.visits.groupby("subject")["time"].min())
    tables = (near.visits.merge(near.subjects), far.subjects, weighted.subjects)
    theirs = _in_r("explaining.R", *(saved(table, work / f"{n}.csv") for n, table in enumerate(tables)))
    models = (
        _fit(near, membership=EVENTS["membership"], components=2, random="none"),
        _fit(far, event="status", event_time="ended"),
        _fit(far, event="status", event_time="ended", hazard="treated"),
        _fit(weighted, weights="weight"),
    )
    ids = [_steady_and_rising(model) for model in models]
    ours = [
        _signed(models[0].membership_, 1 if ids[0][0] == 1 else -1),
        *(_at(models[1].survival_.query(f"component == {k}"), TIMES[1:]) for k in ids[1]),
        *(_at(models[1].incidence_.query(f"component == {k} and cause == '1'"), TIMES[2:]) for k in ids[1]),
        _signed(models[2].hazards_.query("cause == '2' and term == 'class 2'"), 1 if ids[2][0] == 1 else -1),
        models[2].hazards_.query("cause == '2' and term == 'treated'"),
        _signed(models[3].classes_.query(f"component == {ids[3][1]}"), 1, "share"),
    ]
    for (_, peer), (_, row) in zip(theirs.iterrows(), pd.concat(ours).iterrows(), strict=True):
        yield {
            "Quantity": peer["quantity"],
            "Reference": peer["reference"],
            "Theirs (se)": f"{peer['mean']:.3f} ({peer['se']:.3f})",
            "Ours (se)": f"{row['mean']:.3f} ({(row['upper'] - row['lower']) / 3.92:.3f})",
        }


def _area_under_curve(risk: pd.Series, event: pd.Series) -> float:
    return (rankdata(risk)[event].mean() - (event.sum() + 1) / 2) / (~event).sum()


def risks(work: Path, scale: float) -> Rows:
    """Death or transplant within three years, in five folds of subjects. Those censored sooner are not scored."""
    if not (source := Path(os.environ.get("BENCH_DATA", work)) / "pbcseq.csv").exists():
        return
    visits = pd.read_csv(source).rename(columns={"id": "subject"})
    people = visits.groupby("subject").first().eval("ended = futime / 365.25").assign(event=lambda t: t["status"] > 0)
    visits, horizon, parts = visits[["subject", "years", "logbili"]], 3, []
    for fold in range(5):
        held, baseline = visits["subject"] % 5 == fold, visits["years"] == 0
        known = followed.Followed(visits[~held], people.reset_index()[["subject", "event", "ended"]])
        model = _fit(known, "logbili ~ years", event="event", event_time="ended")
        for at in (2, 4, 6):
            both = (
                model.risk(horizon, at, visits[rows]).set_index("subject")["risk"] for rows in (held, held & baseline)
            )
            parts.append(pd.concat(both, axis=1, keys=["Visits so far", "Baseline alone"]).assign(at=at))
    found = pd.concat(parts).join(people[["event", "ended"]]).reset_index()
    if installs.rscript():
        table = saved(people.reset_index()[["subject", "logbili", "event", "ended"]], work / "people.csv")
        found = found.merge(_in_r("baseline_risk.R", table, horizon).rename(columns={"risk": "Cox on baseline"}))
    for at, rows in found.query(f"ended > at and (event or ended > at + {horizon})").groupby("at"):
        event = rows["ended"] <= at + horizon
        yield {"At year": at, "Subjects (events)": f"{len(rows)} ({event.sum()})"} | {
            f"{name}: AUC, Brier": f"{_area_under_curve(risk, event):.2f}, {((risk - event) ** 2).mean():.3f}"
            for name, risk in rows.filter(regex="^[A-Z]").items()
        }
