import numpy as np
import pytest
from growth import TWO, fit, growth, skewed


@pytest.fixture(scope="session")
def lopsided():
    """Two classes whose skewed levels each take several bands. The second site has few of the first class."""
    cohort = growth(1200, TWO, effects=(2, 0.3), levels=skewed, seed=1)
    number = np.arange(1200)
    is_west = np.where(cohort.classes == 1, number % 5 == 0, number % 3 > 0)
    cohort.visits.insert(1, "site", cohort.by_row(np.where(is_west, "west", "east")))
    return cohort


@pytest.fixture(scope="session")
def banded(lopsided):
    model = fit(lopsided.visits)
    assert model.n_components_ == 2
    assert model.classes_["bands"].min() > 1
    return model
