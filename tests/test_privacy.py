"""Nothing that is shared rests on fewer subjects than the least group size."""

import numpy as np
import pandas as pd
import pytest
from growth import fit, growth
from growth import table as table_of

import bnp_dask as bnp
from bnp_storage.stores import checked

GOAL = "Says own name: Jamie"


def shared_text(run):
    tree = checked.read_tree(run / "model.zarr")
    labels = [str(node.attrs) + str([v.to_numpy().tolist() for v in node.coords.values()]) for node in tree.subtree]
    files = [path for path in run.iterdir() if path.is_file() and path.name not in ("members.csv", "effects.csv")]
    return " ".join([*labels, *(path.read_text() for path in files)])


def test_one_childs_goal_is_in_their_plan_alone(tmp_path):
    counts = bnp.simulate_patterns(120, 15, 1).counts.astype({"subject": str, "task": str}).assign(open=False)
    own = pd.DataFrame({"subject": ["child007", "new"], "task": [GOAL, "Waves at Jamie"], "count": 60, "open": True})
    table = pd.concat([counts, own], ignore_index=True)
    model = bnp.PatternModel(max_sweeps=120, chains=2, in_progress="open", verbose=False)
    model.fit(table, out=tmp_path / "run")
    assert "Jamie" not in shared_text(tmp_path / "run")
    assert (model.summary_["n_tasks"], model.summary_["rare_tasks"]) == (15, 2)

    goals = model.plan().query("task.str.contains('Jamie')")
    assert goals[["subject", "task", "status", "so_far"]].to_numpy().tolist() == [
        ["child007", GOAL, "in progress", 60],
        ["new", "Waves at Jamie", "in progress", 60],
    ]
    assert goals["expected"].isna().all()
    assert model.predict(table)["count_mean"].isna().tolist() == [False] * len(counts) + [True] * 2
    assert model.members_.set_index("subject").loc["new"].isna().all()
    assert model.subgroups_["size"].sum() == 120


def with_diagnoses(rare):
    visits = bnp.simulate_trajectories(120, components=2, targets=1).visits
    number = visits["subject"].cat.codes
    return visits.assign(dx=np.where(number < len(rare), np.take(rare, number, mode="clip"), number % 2).astype(str))


@pytest.mark.parametrize(("rare", "terms"), [(["Rett"], 1), (["Rett", "Rett", "Noonan", "Apert", "Sotos"], 2)])
def test_a_rare_diagnosis_has_no_name_and_no_coefficient(tmp_path, rare, terms):
    table = with_diagnoses(rare).replace({"dx": {"0": "autism", "1": "delay"}})
    model = bnp.TrajectoryModel("y1 ~ time + I(time**2)", shared="dx", verbose=False).fit(table, out=tmp_path / "run")
    assert not any(name in shared_text(tmp_path / "run") for name in rare)
    assert model.components_["term"].nunique() == 3 + terms
    np.testing.assert_allclose(model.assign(table)["p_1"], model.members_["p_1"], atol=1e-9)


@pytest.mark.parametrize("codes", [(0, 1), (2, 1)])
def test_a_number_that_sets_one_child_apart_is_refused(codes):
    table = bnp.simulate_trajectories(60).visits
    table["dx"] = np.where(table["subject"] == "subject07", codes[1], codes[0])
    with pytest.raises(bnp.InputError, match="The term dx sets fewer than 5 subjects apart"):
        bnp.TrajectoryModel("y1 ~ time", shared="dx", verbose=False).fit(table)


@pytest.mark.parametrize("reference", ["a", "z"])
def test_a_level_that_one_child_of_a_class_has_keeps_its_prior_there(reference):
    cohort = bnp.simulate_trajectories(200, components=2, targets=1, separation=12, seed=1)
    number, true = cohort.visits["subject"].cat.codes, cohort.classes[cohort.visits["subject"]].to_numpy()
    alone = (number == number[true == 2].min()).to_numpy()
    table = cohort.visits.assign(dx=np.where(alone | ((true == 1) & (number % 2 == 0)), "m", reference))

    formula = "y1 ~ time + I(time**2) + dx"
    models = (fit(table.assign(y1=table["y1"] + shift * alone), formula, random="none") for shift in (-2, 2))
    low, high = (model.components_.query("component == 2").set_index("term") for model in models)
    assert (low["mean"] - high["mean"]).abs().max() < 0.2
    assert low["sd"].iloc[-1] > 5


def test_a_level_that_one_child_of_a_band_has_takes_the_value_of_the_classs_other_band():
    """The two bands differ only in noise. One child of the quiet band has the diagnosis, and half of the noisy one."""
    cohort = growth(240, [(10, 1)] * 2, effects=(0, 0), noise=[0.3, 3], visits=8)
    alone = cohort.by_row(cohort.classes.index == cohort.classes.idxmin())
    dx = alone | cohort.by_row((cohort.classes == 2) & (np.arange(240) % 2 == 0))
    rows = cohort.visits.assign(dx=np.where(dx, "m", "a"))
    low, high = (fit(rows.assign(y=rows["y"] + shift * alone), "y ~ time + dx", random="none") for shift in (-1, 1))
    assert (low.n_components_, low.summary_["n_bands"]) == (1, 2)
    quiet, noisy = table_of(low, "bands").query("term == 'dx[T.m]'")[["mean", "sd"]].to_numpy()
    np.testing.assert_allclose(quiet, noisy, rtol=1e-4)
    assert not any("keep their prior" in note for note in low.summary_["cautions"])
    for name in ("components", "bands", "curves", "evidence_curves"):
        np.testing.assert_allclose(*(table_of(model, name)["mean"] for model in (low, high)), atol=0.02)
    assert table_of(low, "evidence_curves").query("classes == 2")["class"].unique().tolist() == [2]


@pytest.mark.parametrize("components", [None, 3])
def test_no_class_has_fewer_than_five(components):
    cohort = bnp.simulate_trajectories(150, components=2, seed=3)
    table = cohort.visits.assign(y1=cohort.visits["y1"] + 20 * (cohort.visits["subject"].cat.codes < 3))
    model = fit(table, "y1 + y2 ~ time + I(time**2)", components=components)
    assert model.classes_["size"].min() >= 5
    assert model.n_components_ == (components or 2)


def test_a_cohort_of_four_is_refused():
    with pytest.raises(bnp.InputError, match="at least 5 subjects"):
        bnp.TrajectoryModel("y1 ~ time", verbose=False).fit(bnp.simulate_trajectories(4).visits)
    with pytest.raises(bnp.InputError, match="5 or more children"):
        bnp.PatternModel(verbose=False).fit(bnp.simulate_patterns(4, 6, 1).counts)
