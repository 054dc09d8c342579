"""Nothing that is shared rests on fewer subjects than the least group size."""

import numpy as np
import pandas as pd
import pytest

import bnp_dask as bnp
from bnp_storage.stores import checked

GOAL = "Says own name: Jamie"


def shared_text(run):
    tree = checked.read_tree(run / "model.zarr")
    labels = [str(node.attrs) + str([v.to_numpy().tolist() for v in node.coords.values()]) for node in tree.subtree]
    files = [path for path in run.iterdir() if path.is_file() and path.name != "members.csv"]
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

    def fit(shift):
        model = bnp.TrajectoryModel("y1 ~ time + I(time**2) + dx", verbose=False)
        return model.fit(table.assign(y1=table["y1"] + shift * alone))

    low, high = (model.components_.query("component == 2").set_index("term") for model in (fit(-2), fit(2)))
    assert (low["mean"] - high["mean"]).abs().max() < 0.2
    assert low["sd"].iloc[-1] > 5


@pytest.mark.parametrize("components", [None, 3])
def test_no_class_has_fewer_than_five(components):
    cohort = bnp.simulate_trajectories(150, components=2, seed=3)
    table = cohort.visits.assign(y1=cohort.visits["y1"] + 20 * (cohort.visits["subject"].cat.codes < 3))
    model = bnp.TrajectoryModel("y1 + y2 ~ time + I(time**2)", components=components, verbose=False).fit(table)
    assert model.classes_["size"].min() >= 5
    assert model.n_components_ == (components or 2)


def test_a_cohort_of_four_is_refused():
    with pytest.raises(bnp.InputError, match="at least 5 subjects"):
        bnp.TrajectoryModel("y1 ~ time", verbose=False).fit(bnp.simulate_trajectories(4).visits)
    with pytest.raises(bnp.InputError, match="5 or more children"):
        bnp.PatternModel(verbose=False).fit(bnp.simulate_patterns(4, 6, 1).counts)
