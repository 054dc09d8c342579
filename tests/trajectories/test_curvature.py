"""Cohorts that bands with one covariance of a level and a slope would tile with false classes."""

import numpy as np
import pytest
from growth import TWO, fit, growth, table
from sklearn.metrics import adjusted_rand_score

import bnp_dask as bnp


def bent(count):
    """Long, precise series. Subjects differ in their bend, and classes only in that."""
    cohort, rng = growth(150, [(10, 1)] * count, noise=0.3, visits=16), np.random.default_rng(1)
    bends = rng.normal(size=150) + 7 * cohort.classes.to_numpy()
    shape = ((cohort.visits["time"] - 7.5) / 5) ** 2
    return cohort.visits.assign(y=cohort.visits["y"] + cohort.by_row(bends) * shape), cohort.classes


@pytest.mark.parametrize(("count", "terms"), [(1, "bs(time, df=4)"), (2, "time + I(time**2)")])
def test_differences_in_curvature_are_random_effects_and_not_classes(count, terms):
    visits, classes = bent(count)
    model = fit(visits, f"y ~ {terms}")
    assert (model.n_components_, model.summary_["random"]) == (count, {"y": f"1 + {terms}"})
    assert adjusted_rand_score(classes, model.members_["component"]) > 0.95
    forecasts = bnp.load(model.run_.address).predict(visits)
    assert (forecasts["y_mean"] - forecasts["y"]).std() < 0.3
    again = fit(visits, f"y ~ {terms}", warm=model)
    assert (again.n_components_, again.summary_["random"]) == (count, model.summary_["random"])


def test_straight_lines_get_no_curve_of_their_own():
    model = fit(growth(200, TWO).visits, "y ~ time + I(time**2)")
    assert (model.n_components_, model.summary_["random"]) == (2, {"y": "1 + time"})


def test_a_wide_class_beside_a_narrow_one_is_one_class():
    cohort = growth(600, [(10, 1), (45, 1)], effects=[(0.5, 0.1), (7, 0.1)], noise=0.5)
    model = fit(cohort.visits)
    assert table(model, "classes")["bands"].max() > 2
    assert adjusted_rand_score(cohort.classes, model.members_["component"]) > 0.98
