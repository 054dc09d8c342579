"""Simulated visits follow the model that they claim to."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import bnp_dask as bnp
from bnp_dask.cli.app import app
from bnp_dask.trajectories.families import FAMILIES
from bnp_storage.errors import InputError


@pytest.fixture(scope="module")
def everything():
    """The visits, and each target's true linear predictor."""
    made = bnp.simulate_trajectories(4000, family=list(FAMILIES), exposure=True, seed=1)
    powers = np.vander(made.visits["time"], 3, increasing=True)
    own = made.coefficients[made.classes[made.visits["subject"]] - 1]
    return made.visits, dict(zip(FAMILIES, np.matvec(own, powers).T, strict=True))


@pytest.mark.parametrize("name", ["poisson", "negbin", "zip", "zinb"])
def test_counts_have_their_rate_their_spread_and_their_zeros(everything, name):
    visits, linear = everything
    rate, size = visits["exposure"] * np.exp(linear[name]), np.exp(1.5)
    count = stats.nbinom(size, size / (size + rate)) if name in ("negbin", "zinb") else stats.poisson(rate)
    extra = expit(-2) * name.startswith("z")
    assert visits[f"{name}1"].mean() == pytest.approx((1 - extra) * rate.mean(), rel=0.02)
    assert (visits[f"{name}1"] == 0).mean() == pytest.approx(extra + (1 - extra) * count.pmf(0).mean(), abs=0.008)


def test_the_other_families_follow_their_coefficients(everything):
    visits, linear = everything
    assert set(visits["ordinal1"]) == {1, 2, 3, 4, 5}
    assert (visits["ordinal1"] > 2).mean() == pytest.approx(expit(linear["ordinal"]).mean(), abs=0.012)
    assert visits["binary1"].mean() == pytest.approx(expit(linear["binary"]).mean(), abs=0.012)
    assert (visits["censored1"] == 0).mean() == pytest.approx(
        stats.norm.cdf(0, linear["censored"], 10).mean(), abs=0.01
    )
    assert visits["censored1"].between(0, 60).all()
    logged = 10 + 10 * np.log(visits["monotone1"] / 10)
    for residuals in ((logged - linear["monotone"]) / 4, visits["gaussian1"] - linear["gaussian"]):
        assert (residuals.mean(), residuals.std()) == pytest.approx((0, 1), abs=0.03)


def test_only_a_binary_family_has_random_effects():
    visits = bnp.simulate_trajectories(2000, 2, 1, binary=1, family="binary", random_sd=2).visits
    alike = {name: np.corrcoef(visits[name][::2], visits[name][1::2])[0, 1] for name in ("b1", "binary1")}
    assert abs(alike["b1"]) < 0.08 < 0.25 < alike["binary1"]


def test_a_seed_gives_the_cohort_that_it_always_gave():
    visits = bnp.simulate_trajectories(50, binary=1, random_sd=0.5, missing=0.1, seed=4).visits
    assert visits[["time", "y1", "y2", "b1"]].sum().tolist() == pytest.approx([509.407, -53.6852, -13.8086, 113.0])


def test_the_command_names_a_target_for_each_family(tmp_path, capsys):
    flags = ["--family", "zip", "--family", "ordinal", "--family", "zip", "--exposure", "--subjects", "20"]
    app(["simulate", "trajectories", *flags, "--out", str(tmp_path / "v.csv")], result_action="return_value")
    assert list(pd.read_csv(tmp_path / "v.csv")) == ["subject", "time", "exposure", "zip1", "ordinal1", "zip2"]
    assert '"zip1 + ordinal1 + zip2 ~ time + I(time**2) + offset(log(exposure))"' in capsys.readouterr().err


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"family": "gamma"}, "gamma is unknown"),
        ({"family": "ordinal", "exposure": True}, "applies to counts"),
        ({"family": "poisson", "separation": 200}, "too large"),
    ],
)
def test_what_cannot_be_simulated_is_refused(asked, said):
    with pytest.raises(InputError, match=said):
        bnp.simulate_trajectories(20, **asked)
