"""Near the end of a scale, a continuum must not pass for classes, and a class that stays there must still be found."""

import numpy as np
import pandas as pd
import pytest
from clinic import clinic
from growth import fit

MEASURES = {
    "poisson": lambda rng, linear: rng.poisson(np.exp(linear)),
    "censored": lambda rng, linear: np.maximum(rng.normal(linear), 0),
}


def found(family, levels):
    owners = np.arange(len(levels)).repeat(6)
    y = MEASURES[family](np.random.default_rng(1), levels[owners])
    table = pd.DataFrame({"subject": owners, "time": np.arange(len(y)) % 6, "y": y})
    summary = fit(table, family=family, random="1").summary_
    return summary["n_components"], summary["n_bands"]


@pytest.mark.parametrize("family", MEASURES)
def test_an_even_spread_down_to_the_floor_is_one_class(family):
    classes, bands = found(family, np.random.default_rng(0).uniform(-3, 2.5, 1500))
    assert (classes, bands > 1) == (1, True)


@pytest.mark.parametrize("family", MEASURES)
def test_those_who_never_leave_the_floor_are_a_class(family):
    assert found(family, np.where(np.arange(300) % 3, np.random.default_rng(0).normal(2, 0.4, 300), -9))[0] == 2


def test_a_class_at_the_floor_survives_a_new_start_beside_a_noisy_one():
    """Its likelihood is flat, so a full Newton step would follow the prior over the edge."""
    table = clinic(200, 2).assign(pain=lambda rows: rows["pain"].where(rows.index % 3 != 1, 0))
    cold = fit(table, "pain ~ time")
    for model in (cold, fit(table, "pain ~ time", warm=cold)):
        assert model.members_["component"].value_counts().tolist() == [133, 67]
