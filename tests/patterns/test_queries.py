import numpy as np
import pandas as pd
import pytest

import bnp_dask as bnp
from bnp_dask.patterns.evaluation.checks import _hold_out
from bnp_dask.patterns.evaluation.subgroups import Subgroups, count_combinations
from bnp_dask.patterns.predictive.forecasts import Forecaster
from bnp_dask.patterns.results import schema
from bnp_dask.patterns.results.draws import read_posterior
from bnp_dask.runs.schema import Attribute, Variable


@pytest.fixture(scope="module")
def cohort():
    return bnp.simulate_patterns(500, 24, 3, missing=0.1, scale=4, seed=7)


@pytest.fixture(scope="module")
def held(cohort):
    """A fifth of the cells, and every cell of the last hundred children."""
    return (np.random.default_rng(0).random(len(cohort.counts)) < 0.2, cohort.counts["subject"].cat.codes >= 400)


@pytest.fixture(scope="module")
def model(cohort, held):
    return bnp.PatternModel(max_sweeps=240, verbose=False).fit(cohort.counts[~held[0] & ~held[1]])


def test_assigning_the_fitted_children_gives_the_members_from_the_model_alone(model, cohort, held):
    alone = bnp.load(model.run_.path("model.zarr"))
    pd.testing.assert_frame_equal(alone.assign(cohort.counts[~held[0] & ~held[1]]), model.members_)


def test_intervals_are_calibrated_for_known_and_new_children(model, cohort, held):
    given = cohort.counts[~held[0] & held[1]]
    rows = model.predict(cohort.counts[held[0]], given=given)
    covered = rows["count"].between(rows["count_lower"], rows["count_upper"])
    nobody = model.predict(cohort.counts[held[0]].drop(columns="subject"))
    for group in (held[1][held[0]], ~held[1][held[0]]):
        assert 0.89 < covered[group].mean() < 0.96
        assert rows["count_log_density"][group].mean() > nobody["count_log_density"][group].mean() + 0.1


def test_a_forecast_depends_neither_on_the_answer_nor_on_the_other_rows(model, cohort, held):
    rows = cohort.counts[held[0]].sample(frac=1, random_state=0)
    together, apart = model.predict(rows), model.predict(rows.head(7).drop(columns="count"))
    assert together.index.equals(rows.index)
    pd.testing.assert_frame_equal(together.head(7)[apart.columns], apart)


def test_an_unknown_child_gets_the_populations_mean(model, cohort):
    rows = model.predict(pd.DataFrame({"subject": "stranger", "task": cohort.loadings.index}))
    plan = model.plan().groupby("task", observed=True)["typical"].first()
    np.testing.assert_allclose(rows["count_mean"], plan[rows["task"]], rtol=0.08)


def test_an_unknown_child_or_task_is_marked_and_told_without_its_name(model, capsys):
    rows = pd.DataFrame({"subject": ["child001", "chidl001", "child001"], "task": ["task01", "task01", "juggling"]})
    found = bnp.load(model.run_.address).predict(rows)
    assert found["basis"].tolist() == ["own counts", "unknown child", "unknown task"]
    assert found["count_mean"].notna().tolist() == [True, True, False]
    notes = capsys.readouterr().err
    assert notes.count("1 row with") == 2
    assert "chidl" not in notes


def test_a_new_task_is_forecast_as_any_of_its_area(model):
    syllabus = pd.DataFrame({"task": ["task01", "task02", "task03", "juggling"], "area": ["a", "a", "b", "a"]})
    found = model.predict(syllabus.assign(subject="child001"), syllabus=syllabus).set_index("task")
    assert found.loc["juggling", "count_mean"] == pytest.approx(found["count_mean"][:2].mean(), rel=0.1)
    assert found.loc["juggling", "basis"] == "unknown task"


def test_a_plan_follows_prerequisites_and_flags_an_overrun(model):
    syllabus = pd.DataFrame(
        [
            ("task01", "play", ""),
            ("task02", "play", ""),
            ("task03", "play", ""),
            ("task04", "talk", "task01"),
            ("task05", "talk", "task01; task02"),
            ("Brand new", "talk", "Task01"),
        ],
        columns=["task", "area", "prerequisites"],
    )
    child = pd.DataFrame(
        {"subject": "n", "task": ["task01", "task02", "task03"], "count": [5, 900, 1], "open": [0, 1, 1]}
    )
    plan = model.plan(syllabus, given=child, in_progress="open").set_index("task")
    assert plan["status"].to_dict() == {
        "task02": "in progress",
        "task03": "in progress",
        "task04": "next",
        "Brand new": "next",
    }
    assert plan["overdue"].tolist() == [True, False, False, False]
    assert plan.loc["task02", "overdue_after"] < 900 < plan.loc["task02", "lower"] < plan.loc["task02", "expected"]
    assert plan.loc["task02", "remaining"] == pytest.approx(plan.loc["task02", "expected"] - 900)
    assert plan.loc["task04", "lower"] <= plan.loc["task04", "expected"] <= plan.loc["task04", "upper"]
    assert plan.loc["Brand new", "basis"] == "unknown task"
    assert len(model.plan(syllabus, given=child, in_progress="open", limit=1)) == 3


@pytest.mark.parametrize(("needs", "words"), [("task02", "cycle.*task0"), ("task99", "task99.*not a task")])
def test_a_broken_syllabus_is_refused(model, needs, words):
    with pytest.raises(bnp.InputError, match=words):
        model.plan(pd.DataFrame({"task": ["task01", "task02"], "prerequisites": [needs, "task01"]}))


def test_a_rare_combination_joins_the_nearest_common_one():
    membership = np.array([[0.0, 0, 0]] * 50 + [[1, 1, 0]] * 30 + [[1, 1, 1], [0.9, 0.4, 0], [0.6, 0.1, 0]])
    subgroups = Subgroups.common(count_combinations(membership), np.array([1, 2, 3]), {}, set())
    assert subgroups(membership)[[0, 50, 80, 81, 82]].tolist() == [1, 2, 2, 2, 1]


def test_a_subgroup_keeps_its_id_when_it_shrinks_and_when_it_returns():
    names, earlier, nights = {}, set(), []
    for sizes in ([50, 30, 12], [20, 60, 6], [20, 60, 4], [20, 60, 6], [20, 60, 90]):
        membership = np.repeat([[0.0, 0], [1, 0], [1, 1]], sizes, axis=0)
        subgroups = Subgroups.common(count_combinations(membership), np.array([4, 7]), names, earlier)
        earlier = set(subgroups.ids.tolist())
        nights.append(subgroups(membership)[np.cumsum(sizes) - 1].tolist())
    assert nights == [[1, 2, 3], [1, 2, 3], [1, 2, 2], [1, 2, 2], [1, 2, 3]]
    assert names == {"none": 1, "4": 2, "4 + 7": 3}


def test_an_unfinished_count_is_scored_by_the_chance_of_more(model):
    rows = pd.DataFrame({"subject": "child001", "task": "task01", "count": range(12)})
    finished = np.exp(model.predict(rows)["count_log_density"])
    unfinished = np.exp(model.predict(rows.assign(in_progress="yes"))["count_log_density"])
    np.testing.assert_allclose(unfinished, 1 - finished.cumsum(), atol=1e-6)


def test_a_fit_owes_its_own_cells_about_one_nat_for_each_parameter(model, cohort, held):
    posterior, block = read_posterior(model.run_.tree), model.run_.subjects.read(slice(0, 400))
    hidden = np.random.default_rng(1).random(len(block.rows)) < 0.15
    _, optimism = Forecaster(posterior).waic(*_hold_out(block, posterior, hidden))
    parameters = (cohort.loadings > 0).sum(axis=None) + 2 * len(cohort.loadings)
    assert 0.5 * parameters < optimism.sum() / hidden.mean() < 3 * parameters


def test_all_that_is_stored_is_declared_and_all_that_is_declared_is_stored(model):
    tree, values = model.run_.tree, [*vars(schema).values(), *schema.DRAWN_HYPERPARAMETERS.values()]
    groups = {name: node for name, node in tree.children.items() if name != "tables"}
    variables = {(group, name, v.dims) for group, node in groups.items() for name, v in node.variables.items()}
    declared = {(v.group, v.name, v.dims) for v in values if isinstance(v, Variable)}
    assert variables == declared - {(v.group, v.name, v.dims) for v in schema.OF_THE_FACTORS}
    attributes = {(group, name) for group, node in groups.items() for name in node.attrs}
    assert attributes == {(a.group, a.name) for a in values if isinstance(a, Attribute)}
    assert model.summary_.keys() == schema.PatternSummary.__required_keys__
    assert model.summary_["diagnostics"].keys() == schema.DiagnosticsSummary.__required_keys__
