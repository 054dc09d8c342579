"""The family that a target gets unasked, and what is said when a family or its settings cannot be used."""

import numpy as np
import pytest
from ascents import ascent_on, chosen_families
from clinic import SEVERITY, clinic
from flows.studies import cli
from growth import fit, growth

from bnp_dask.settings import as_texts
from bnp_flows.study import Study
from bnp_storage.errors import InputError

DEFAULTS = {
    "falls": "poisson",
    "visits": "negbin",
    "drinks": "zip",
    "rating": "ordinal",
    "severity": "ordinal",
    "wheeze": "binary",
    "pain": "censored",
    "memory": "censored",
    "crp": "monotone",
    "iq": "gaussian",
    "grams": "gaussian",
}
SMALL = clinic(40, 2).reset_index(drop=True)
ROW, SUBJECT = 37, "s00007"


def names(families):
    return {target: family.name for target, family in families.items()}


def with_cell(column, value):
    table = SMALL.astype({column: object if isinstance(value, str) else float})
    table.loc[ROW, column] = value
    return table


def test_each_kind_of_column_gets_its_family(tmp_path):
    families = chosen_families(clinic(250, 2), tmp_path, formula=f"{' + '.join(DEFAULTS)} ~ time")
    assert names(families) == DEFAULTS
    assert (families["pain"].bounds, families["memory"].bounds) == ((0, np.inf), (-np.inf, 100))
    assert (list(families["rating"].levels), list(families["severity"].levels)) == (list("12345"), SEVERITY)


def test_whole_measures_keep_their_own_units():
    table = clinic(100)
    found = fit(table, "iq + grams ~ time", components=1, random="1").components_
    lines = [np.polyfit(table["time"], table[target], 1)[::-1] for target in ("iq", "grams")]
    np.testing.assert_allclose(found["mean"], np.ravel(lines), rtol=1e-3)


def test_skew_from_distant_classes_or_a_wild_value_brings_no_link(tmp_path):
    cohort = growth(300, [(10, 1), (60, -1)])
    distant = cohort.of((cohort.classes == 1) | (np.arange(300) % 5 == 0))
    wild = growth(300).visits
    wild.loc[7, "y"] = 900
    for name, table in {"distant": distant, "wild": wild}.items():
        assert table["y"].skew() > 2
        assert names(chosen_families(table, tmp_path / name, formula="y ~ time")) == {"y": "gaussian"}


def test_an_offset_makes_no_count_of_the_targets_beside_it(tmp_path):
    table = clinic(100).assign(attacks=lambda rows: np.random.default_rng(0).poisson(rows["days"] / 150))
    table["steps"] = np.random.default_rng(1).poisson(20 * table["days"])
    formula = "seizures + attacks + steps + rating + wheeze + iq ~ time + offset(log(days))"
    expected = ["poisson", "poisson", "poisson", "ordinal", "binary", "gaussian"]
    assert list(names(chosen_families(table, tmp_path, formula=formula)).values()) == expected


def test_a_sparse_target_is_judged_on_enough_of_its_values(tmp_path):
    table = clinic(7000, visits=3)
    table["visits"] = table["visits"].where(table.index % 50 == 0)
    assert names(chosen_families(table, tmp_path, formula="iq + visits ~ time"))["visits"] == "negbin"


def test_a_links_forecasts_pass_the_largest_value_seen(tmp_path):
    """The range is rounded outwards to just past that value, where a steep ramp could gain without end."""
    table = clinic(300)
    table["crp"] = (table["crp"] * 73.99 / table["crp"].max()).round(3)
    link = chosen_families(table, tmp_path, formula="crp ~ time")["crp"]
    near, beyond = np.diff(link.working(np.array([37.0, 74, 148])))
    assert beyond == pytest.approx(near, rel=1)


@pytest.mark.parametrize(
    ("formula", "days", "said"),
    [
        ("seizures ~ time + offset(log(days))", 0, r"days = 0: offset\(log\(days\)\) is infinite or undefined"),
        ("seizures ~ time + offset(log(days))", -2, r"offset\(log\(days\)\) is infinite or undefined"),
        ("seizures ~ time + offset(severity)", 30, "arguments are numbers"),
        ("seizures ~ time + offset()", 30, "too few or too many arguments"),
        ("seizures ~ time * offset(log(days))", 30, "An offset is a plain term"),
        ("crp + wheeze ~ time + offset(log(days))", 30, "An offset applies to counts"),
    ],
)
def test_a_bad_offset_is_a_clear_error(formula, days, said):
    with pytest.raises(InputError, match=said):
        fit(with_cell("days", days), formula)


SETTINGS = {
    "family": {"falls": "poisson", "visits": "zinb", "wheeze": "binary"},
    "bounds": {"pain": (0, None), "memory": (None, 100)},
    "levels": {"rating": range(1, 6), "severity": SEVERITY},
}
HELD = "falls + visits + wheeze + pain + memory + rating + severity ~ time"


@pytest.fixture(scope="module")
def strict():
    return fit(SMALL, HELD, components=1, random="none", **SETTINGS)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("falls", -17),
        ("visits", 2.75),
        ("wheeze", 9),
        ("pain", -3.5),
        ("memory", 999),
        ("rating", 77),
        ("severity", "awful"),
    ],
)
def test_a_value_that_the_family_cannot_hold_names_its_row(column, value, strict):
    table = with_cell(column, value)
    for ask in (lambda rows: fit(rows, HELD, **SETTINGS), strict.assign, strict.predict):
        with pytest.raises(InputError, match=f"subject {SUBJECT} with time = 2, {column} = {value}:") as caught:
            ask(table)
        assert f"The target {column} may hold only" in caught.value.public
        assert SUBJECT not in caught.value.public
        assert str(value) not in caught.value.public


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"family": "gamma"}, "--family gamma is unknown. There are: binary, "),
        ({"family": 3}, "--family 3 is unknown"),
        ({"family": {"falls": "poisson"}}, "falls is not a target of the formula"),
        ({"family": ["poisson", "negbin"]}, "cannot be both poisson and negbin"),
        ({"family": {"grams": "poisson"}, "continuous": "grams"}, "cannot be both poisson and gaussian"),
        ({"family": "censored"}, "pile up at neither end"),
        ({"family": "ordinal"}, "more than 50 values"),
        ({"family": "binary"}, "needs a target with two values"),
        ({"bounds": (0, 100)}, "must be TARGET=LOW,HIGH"),
        ({"bounds": {"grams": 0}}, "must be TARGET=LOW,HIGH"),
        ({"bounds": {"grams": (5, 1)}}, "a number and a higher one"),
        ({"bounds": {"grams": (None, None)}}, "a number and a higher one"),
        ({"bounds": "grams=low,high"}, "a number and a higher one"),
        ({"bounds": "grams=0,", "family": "grams=poisson"}, "cannot be both poisson and censored"),
        ({"levels": "grams=1"}, "must be TARGET=A,B,C"),
        ({"levels": {"grams": [1, 1, 2]}}, "each value once"),
        ({"levels": "grams=1,2,3", "family": "grams=poisson"}, "--levels applies to ordinal and binary"),
    ],
)
def test_a_bad_setting_is_a_clear_error(flags, said):
    with pytest.raises(InputError, match=said):
        fit(SMALL, "grams ~ time", **flags)


@pytest.mark.parametrize(
    ("table", "flags", "said"),
    [
        (SMALL.assign(y=SMALL["severity"].astype(str)), {}, "--levels y=mild,moderate,severe"),
        (SMALL.assign(y=0), {"family": "y=poisson"}, "constant or empty"),
        (SMALL.assign(y=np.nan), {"levels": "y=1,2,3"}, "constant or empty"),
    ],
)
def test_a_column_that_no_family_can_fit_is_a_clear_error(table, flags, said):
    with pytest.raises(InputError, match=said):
        fit(table, "y + iq ~ time", **flags)


@pytest.mark.parametrize("levels", [np.arange(1, 3.5, 0.5), "1.0,1.50,2,2.5,3e0"])
def test_levels_that_are_numbers_match_however_they_are_written(levels, tmp_path):
    table = SMALL.assign(y=(SMALL["rating"] + 1) / 2)
    (outcome,) = ascent_on(table, tmp_path, formula="y ~ time", levels=as_texts({"y": levels})).design.outcomes
    assert outcome.family.levels == ("1", "1.5", "2", "2.5", "3")


@pytest.mark.parametrize(
    ("flag", "value", "said"),
    [("family", "iq=gamma", "gamma is unknown"), ("bounds", "iq=9,1", "a higher one"), ("levels", "iq=1", "A,B,C")],
)
def test_the_command_refuses_a_bad_setting(flag, value, said, tmp_path):
    SMALL.to_csv(data := tmp_path / "visits.csv", index=False)
    with pytest.raises(InputError, match=said):
        cli("fit", "trajectories", data, "--formula", "iq ~ time", f"--{flag}", value, "--out", tmp_path / "run")


def study_with(keys, folder):
    top = f'name = "trial"\nstore = "store"\n[sites.east]\nvisits = "visits.csv"\n[trajectories]\nformula = "{HELD}"\n'
    (folder / "study.toml").write_text(top + keys)
    return Study(folder / "study.toml")


def test_a_study_takes_the_settings_as_tables(tmp_path):
    keys = 'family = {falls = "zip"}\nbounds = {pain = [0, inf], memory = ",100"}\nlevels = {rating = [1, 2, 3]}'
    settings = study_with(keys, tmp_path).models["trajectories"].settings
    assert settings.families(["falls"]) == {"falls": "zip", "pain": "censored", "memory": "censored"}
    assert settings.given_bounds == {"pain": (0, None), "memory": (None, 100)}
    assert settings.given_levels == {"rating": ["1", "2", "3"]}


@pytest.mark.parametrize(
    ("keys", "said"),
    [("bounds = {pain = [9, 1]}", "a higher one"), ("bounds = [0, 9]", "LOW,HIGH"), ("levels = {rating = 5}", "A,B,C")],
)
def test_a_study_refuses_a_bad_setting(keys, said, tmp_path):
    with pytest.raises(InputError, match=said):
        study_with(keys, tmp_path)
