"""Everything around a fit, through the command, Python and the flow, on a small cohort and a large one."""

import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import followed
import pandas as pd
from cohorts import CURVES, FLAGS, VARIANTS, before_growth, cohort_of, wanted
from measure import Rows, command, fit, saved
from sklearn.metrics import adjusted_rand_score

import bnp_dask as bnp
from bnp_dask.models import MODELS
from bnp_dask.trajectories.families import FAMILIES
from bnp_storage.ingest import ingest
from bnp_storage.io.files import read_json

SMALL, LARGE = 500, 50_000


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _times(model: str, size: int, work: Path) -> dict[str, tuple[float, float]]:
    """By feature, the command's seconds and Python's. Python has made its imports, and starts from data frames."""
    table, run, out = cohort_of(model, size), work / model, work / "out.csv"
    one, tenth = table[table["subject"].cat.codes == 0], table.iloc[::10]
    data, single, rows = (saved(part, work / f"{len(part)}.csv") for part in (table, one, tenth))
    fitted = bnp.PatternModel(verbose=False) if model == "patterns" else bnp.TrajectoryModel(CURVES, verbose=False)
    cases: dict[str, tuple[list[object], Callable[[], object]]] = {
        "`ingest`": (
            ["ingest", MODELS[model].kind, data, "--out", work / f"cohort-{model}-{size}"],
            lambda: ingest(MODELS[model].kind, table, work / f"frame-{model}-{size}"),
        ),
        "`fit`": (["fit", model, data, "--out", run, "--overwrite", *FLAGS[model]], lambda: fitted.fit(table)),
        "`assign` everyone": (["assign", run, data, "--out", out], lambda: fitted.assign(table)),
        "`assign` one subject": (["assign", run, single, "--out", out], lambda: fitted.assign(one)),
        "`predict` a tenth of the rows": (["predict", run, rows, "--out", out], lambda: fitted.predict(tenth)),
        "`predict` one subject": (["predict", run, single, "--out", out], lambda: fitted.predict(one)),
        "`report`": (["report", run], lambda: fitted.report(work / "report.html")),
    }
    if isinstance(fitted, bnp.PatternModel):
        cases["`plan` everyone"] = (["plan", run, "--out", out], fitted.plan)
        cases["`plan` one child"] = (["plan", run, "--given", single, "--out", out], lambda: fitted.plan(given=one))
    return {name: (command(*words).seconds, _seconds(call)) for name, (words, call) in cases.items()}


def features(work: Path, scale: float) -> Rows:
    sizes = [max(least, int(size * scale)) for least, size in ((60, SMALL), (120, LARGE))]
    for model in wanted(FLAGS):
        _times(model, 50, work)
        by_size = {size: _times(model, size, work) for size in sizes}
        for name in by_size[sizes[0]]:
            yield {"Model": model, "Work": name} | {
                f"{way}, {size:,}": by_size[size][name][place]
                for place, way in enumerate(("Command", "Python"))
                for size in sizes
            }


def _fit_each_way(visits: pd.DataFrame, people: pd.DataFrame | None, work: Path, **keys: str) -> dict[str, float]:
    """The command's run stays in `work`. The flow is a new study's first night."""
    os.environ["PREFECT_HOME"], data = str(work / "prefect"), saved(visits, work / "visits.csv")
    table = {} if people is None else {"subjects": str(saved(people, work / "people.csv"))}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in (keys | table).items()]
    parts = {"sites.clinic": {"visits": str(data)} | table, "trajectories": keys}
    lines = [f"{part}.{key} = '{value}'" for part, entries in parts.items() for key, value in entries.items()]
    (study := work / "study.toml").write_text("\n".join(["name = 'benchmark'", "store = 'store'", *lines]))
    shutil.rmtree(work / "store", ignore_errors=True)
    if not (work / "prefect").exists():  # Its database is made once.
        command("study", "run", study)
        shutil.rmtree(work / "store")
    return {
        "Command": fit("trajectories", data, work / "run", *flags)[0].seconds,
        "Python": _seconds(partial(bnp.TrajectoryModel(subjects=people, verbose=False, **keys).fit, visits)),
        "Flow": command("study", "run", study).seconds,
    }


def families(work: Path, scale: float) -> Rows:
    """Default fits of three classes with a level and a slope, and the forecast of a tenth of their rows."""
    for size, name in product((max(60, int(SMALL * scale)), max(120, int(20_000 * scale))), FAMILIES):
        visits = bnp.simulate_trajectories(size, 5, 3, family=name, separation=4, random_sd=0.5, seed=6).visits
        times = _fit_each_way(visits, None, work, formula=f"{name}1 ~ time + I(time**2)")
        summary, rows = read_json(work / "run" / "summary.json"), saved(visits.iloc[::10], work / "rows.csv")
        times["`predict`"] = command("predict", work / "run", rows, "--out", work / "out.csv").seconds
        found = f"{summary['families'][f'{name}1']}, K = {summary['n_components']}"
        yield {"Subjects": f"{size:,}", "Simulated": name, "Found": found} | times


def explanations(work: Path, scale: float) -> Rows:
    """A fit with each way of explaining its classes, beside one with none."""
    ways = {
        "None": {},
        "`--membership`": {"membership": "age + sex"},
        "`--weights`": {"weights": "weight"},
        "`--event`": {"event": "status", "event_time": "ended", "hazard": "treated"},
        "`--compare`": {"compare": "later", "adjust": "age"},
    }
    for size in (max(150, int(SMALL * scale)), max(150, int(LARGE * scale))):
        cohort = followed.with_events(size, 7, False)
        people = cohort.subjects.assign(weight=1 + cohort.subjects["treated"])
        for name, keys in ways.items():
            times = _fit_each_way(cohort.visits, people, work, formula="y ~ time", **keys)
            yield {"Subjects": f"{size:,}", "Flag": name} | times


def _groups(run: Path) -> pd.Series:
    members = pd.read_csv(run / "members.csv")
    return (
        members["component"] if "component" in members else (members.filter(regex="^p_") > 0.5).astype(str).sum(axis=1)
    )


def refits(work: Path, scale: float) -> Rows:
    """A warm fit after 5% growth, against a cold one of the same data."""
    size = max(120, int(LARGE * scale))
    for name, flags in wanted(VARIANTS).items():
        table = cohort_of(model := name.split()[0], size)
        fit(model, saved(before_growth(table), work / "earlier.csv"), work / "earlier", *flags)
        data = saved(table, work / "data.csv")
        row: dict[str, object] = {"Model": name}
        for start, more in (("cold", []), ("warm", ["--warm", work / "earlier"])):
            timing, summary = fit(model, data, work / start, *flags, *more)
            row[f"{start.title()}: command, fit and rounds, s"] = ", ".join(
                f"{seconds:.1f}" for seconds in (timing.seconds, *summary["seconds"].values())
            )
        yield row | {"Agreement, ARI": f"{adjusted_rand_score(_groups(work / 'cold'), _groups(work / 'warm')):.3f}"}


def _night(tables: dict[str, pd.DataFrame], folder: Path) -> float:
    for kind, table in tables.items():
        for site, rows in table.groupby("site"):
            saved(rows, folder / "exports" / str(site) / f"{kind}.csv")
    sites = "".join(
        f'[sites.{site}]\ncounts = "exports/{site}/counts.csv"\nvisits = "exports/{site}/visits.csv"\n'
        for site in sorted(os.listdir(folder / "exports"))
    )
    models = f'[patterns]\n[trajectories]\nformula = "{CURVES}"\n[plan]\nlimit = 10\n'
    (folder / "study.toml").write_text(f'name = "benchmark"\nstore = "store"\n{sites}{models}')
    return command("study", "run", folder / "study.toml").seconds


def nights(work: Path, scale: float) -> Rows:
    """`study run` with both models and the plans, on its embedded Prefect server, once that has a database."""
    os.environ["PREFECT_HOME"] = str(work / "prefect")
    _night({MODELS[model].kind: cohort_of(model, 60, 2) for model in FLAGS}, work / "warm-up")
    for full_size, sites in ((SMALL, 3), (LARGE, 3), (LARGE, 100)):
        size, folder = max(20 * sites, int(full_size * scale)), work / f"{full_size}-{sites}"
        grown = {MODELS[model].kind: cohort_of(model, size, sites) for model in FLAGS}
        grown["visits"]["subject"] = grown["visits"]["subject"].cat.rename_categories(
            lambda s: s.replace("subject", "child")
        )
        untaught = grown | {"counts": grown["counts"][grown["counts"].index % 20 > 0]}
        first = {kind: before_growth(table) for kind, table in untaught.items()}
        exports = {"First night, s": first, "Quiet night, s": first, "5% more children, s": untaught}
        exports["5% more tasks, scored, s"] = grown
        row = {"Children": f"{size:,}", "Sites": sites} | {name: _night(t, folder) for name, t in exports.items()}
        yield row | {
            "Caseloads, s": command("study", "caseloads", folder / "study.toml").seconds if sites == 3 else "–"
        }
