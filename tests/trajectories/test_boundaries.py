"""Where one class ends: which of a fixed count's classes are one mode, and the doubt about a tail."""

from types import SimpleNamespace

import numpy as np
import pytest
from ascents import ascent_on
from growth import TWO, fit, growth

from bnp_dask.trajectories.evaluation.misfit import BOUNDARY_SD, allow_for_misfit
from bnp_dask.trajectories.evaluation.uncertainty import measure
from bnp_dask.trajectories.inference import global_step as centre
from bnp_dask.trajectories.inference.density import Density
from bnp_dask.trajectories.inference.grouping import Grouping, group
from bnp_dask.trajectories.results.evidence import Rung, modes_of


def rung(log_evidence, means, sds):
    """Bands of 500 subjects each, on one axis."""
    count, fits = len(means), SimpleNamespace(n_classes=len(means))
    if count == 1:
        return Rung(fits, {"log_evidence": log_evidence}, None, Grouping.one_each(1), np.zeros(1, bool))
    density = Density(
        (), np.full(count, 500.0), [np.array(means, float)[:, None]], [np.array(sds)[:, None, None] ** -2]
    )
    return Rung(fits, {"log_evidence": log_evidence}, density, group(density), np.zeros(count, bool))


@pytest.mark.parametrize(
    ("one", "two", "modes"), [(-20, 5, [1, 0, 0]), (-20, -5, [0, 1, 2]), (9, 5, [0, 0, 0])], ids=["two", "three", "one"]
)
def test_a_dip_counts_only_if_the_best_mixture_has_it(one, two, modes):
    chosen = rung(0, [10, -0.8, 0.8], [1.0, 0.4, 0.4])
    assert chosen.groups.n_classes == 3
    assert modes_of(chosen, [rung(one, [3], [5.0]), rung(two, [0, 10], [1.0, 1.0])]).tolist() == modes


def test_a_class_too_many_is_a_slice_of_another():
    model = fit(growth(300, TWO).visits, components=3)
    is_high = model.components_.query("term == 'Intercept'").set_index("component")["mean"] > 18
    pairs = model.separation_
    apart = is_high[pairs["component"]].to_numpy() != is_high[pairs["neighbour"]].to_numpy()
    assert set(apart) == {True, False}
    assert pairs["distinct"].tolist() == apart.tolist()


def test_the_boundary_term_is_how_the_estimates_follow_a_tilt_of_the_odds(tmp_path):
    """Refitted with each subject's odds between the classes raised and lowered. The first class has two bands."""
    levels = np.array([0.0, 4, 7])
    visits = growth(1000, [(level, 0) for level in levels], effects=(0, 0), noise=1.7, visits=3).visits
    ascent, grouping = ascent_on(visits, tmp_path, formula="y ~ 1"), Grouping(np.array([0, 0, 1]))
    start = ascent.prior_start().with_classes([0] * 3)
    change = np.zeros((1, 3, start.layout.size))
    change[0, :, 0], change[0, :, 1] = (levels - visits["y"].mean()) / visits["y"].std(), -1
    change[0, :, 0] *= np.sign(ascent.design.outcomes[0].units.fixed.to_user.item())
    fits = ascent.climb(ascent.start(start.moved(change)), 100, 1e-8)

    def refitted(tilt):
        model = fits.expected
        for _ in range(150):
            totals = ascent.local_step(model.replace(log_shares=model.log_shares + tilt * (grouping.classes == 0)))
            model = centre.expectations(centre.global_step(totals, model, ascent.design, ascent.prior), ascent.prior)
        return model

    bands, information = measure(ascent, fits)
    followed = refitted(-0.02).change_to(refitted(0.02))[0] / 0.04
    column = allow_for_misfit(bands, information, grouping).root[..., -1] / BOUNDARY_SD
    for moves in (followed, column):  # Only the differences between log shares mean anything.
        moves[:, -1] -= moves[:, -1].mean()
    assert np.abs(followed).max() > 0.2
    np.testing.assert_allclose(column, followed, rtol=0.1, atol=0.01)
    assert allow_for_misfit(bands, information, Grouping.one_each(3)).root.shape == bands.root.shape
