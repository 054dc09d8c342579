import html
import re

import numpy as np
import pandas as pd
import pytest

import bnp_dask as bnp
from bnp_dask.cli.app import app
from bnp_dask.report.page import run_page
from bnp_dask.report.study import render_study
from bnp_dask.runs.changes import Changes

SCRIPT = "</script><script>console.error('ran')</script><img src=x>"
NAMES = {"task01": SCRIPT, "task02": "=1+1", "task03": r"$\frac{1$ 数える", "task04": "_counts to 10"}


@pytest.fixture(scope="session")
def counts():
    table = bnp.simulate_patterns(150, 24, 2, sites=3, seed=1).counts
    going = np.random.default_rng(0).random(len(table)) < 0.05
    return table.assign(task=table["task"].astype(str).replace(NAMES), going=going)


@pytest.fixture(scope="session")
def visits():
    table = bnp.simulate_trajectories(150, components=2, targets=1, binary=1, separation=5, sites=3).visits
    numbers = table["subject"].cat.codes.to_numpy()
    table = table.assign(
        subject=table["subject"].astype(str).str.replace("subject", "child"),
        arm=np.where(numbers % 4, "usual", "<b>new</b>"),
        age=3.0 + numbers % 5,
    )
    return table[(table["subject"] != "child007") | (table["time"] < 2)]


@pytest.fixture(scope="session")
def syllabus(counts, tmp_path_factory):
    tasks = sorted(set(counts["task"]) - {"task24"}, reverse=True)
    path = tmp_path_factory.mktemp("syllabus") / "syllabus.csv"
    pd.DataFrame({"task": tasks, "area": np.resize(["Play", "<i>Words</i>"], len(tasks))}).to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def patterns(counts, tmp_path_factory):
    model = bnp.PatternModel(max_sweeps=120, chains=2, in_progress="going", workers=1, verbose=False)
    return model.fit(counts, out=tmp_path_factory.mktemp("patterns"))


@pytest.fixture(scope="session")
def classes(visits, tmp_path_factory):
    model = bnp.TrajectoryModel("y1 + b1 ~ time + age", random="1", shared="arm", workers=1, verbose=False)
    return model.fit(visits, out=tmp_path_factory.mktemp("classes"))


@pytest.fixture(scope="session")
def one_group():
    """Visits of one group, with one departure from the normal mixed model."""

    def simulate(departure, n=600):
        rng = np.random.default_rng(0)
        time, noise = np.tile(np.arange(6.0), (n, 1)), rng.normal(size=(n, 6))
        level = 2 * rng.gamma(1.5, size=(n, 1)) if departure == "levels" else rng.normal(size=(n, 1))
        slope = rng.gamma(2, 0.4, size=(n, 1)) if departure == "slopes" else rng.normal(0, 0.3, size=(n, 1))
        noise = {
            "tails": rng.standard_t(3, (n, 6)),
            "spread": noise * rng.lognormal(0, 0.5, (n, 1)),
            "skew": rng.exponential(size=(n, 6)),
            "growth": noise * np.exp(0.45 * time - 1),
        }.get(departure, noise)
        score = level + slope * time + 0.7 * noise
        ids = np.repeat([f"child{i:03}" for i in range(n)], 6)
        return pd.DataFrame({"subject": ids, "time": time.ravel(), "score": score.ravel()})

    return simulate


@pytest.fixture(scope="session")
def continuum(one_group, tmp_path_factory):
    data = one_group("levels").assign(site=lambda rows: np.where(rows.index < 1800, "north", "south"))
    return bnp.TrajectoryModel("score ~ time", workers=1, verbose=False).fit(data, out=tmp_path_factory.mktemp("one"))


@pytest.fixture(scope="session")
def words():
    """What a reader sees of a page."""
    return lambda page: " ".join(html.unescape(re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


@pytest.fixture(scope="session")
def command():
    return lambda *words: app([str(word) for word in words], result_action="return_value", exit_on_error=False)


@pytest.fixture(scope="session")
def study_page():
    def render(name, models, changes, *more):
        trees = {model.run_.model: model.run_.tree for model in models}
        return render_study(name, trees, {model: run_page(tree) for model, tree in trees.items()}, changes, *more)

    return render


@pytest.fixture(scope="session")
def first_run():
    return Changes(first=True, refitted=True)
