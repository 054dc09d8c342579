import html
import re

import numpy as np
import pandas as pd
import pytest

import bnp_dask as bnp
from bnp_dask.cli.app import app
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
def words():
    """What a reader sees of a page."""
    return lambda page: " ".join(html.unescape(re.sub(r"<style.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


@pytest.fixture(scope="session")
def command():
    return lambda *words: app([str(word) for word in words], result_action="return_value", exit_on_error=False)


@pytest.fixture(scope="session")
def first_run():
    return Changes(first=True, refitted=True)
