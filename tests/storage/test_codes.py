"""A value that repeats far outside its column is refused until it is declared missing or real."""

import numpy as np
import pandas as pd
import pytest

from bnp_storage.errors import InputError
from bnp_storage.layout import Layout
from bnp_storage.tables.extremes import KEPT, Extremes, codes_apart, is_code, remote_heaps
from bnp_storage.tables.rows import read_rows

MEASURES = {
    "normal": lambda rng, n: rng.normal(5, 2, n),
    "score": lambda rng, n: rng.normal(25, 4, n).round(),
    "likert": lambda rng, n: rng.integers(1, 6, n),
    "binary": lambda rng, n: rng.integers(0, 2, n),
    "waves": lambda rng, n: np.resize([0, 1, 3, 6, 12, 24], n),
    "counts": lambda rng, n: rng.negative_binomial(2, 0.3, n),
}
HONEST = MEASURES | {
    "ceiling": lambda rng, n: rng.normal(90, 15, n).round().clip(0, 99),
    "capped tail": lambda rng, n: rng.lognormal(5, 1.5, n).round().clip(0, 999),
    "floor": lambda rng, n: rng.normal(0, 1, n).clip(-1),
    "detection limit": lambda rng, n: np.where(rng.random(n) < 0.2, 0.05, rng.normal(40, 2, n)),
    "cost": lambda rng, n: rng.normal(5000, 100, n) * (rng.random(n) < 0.7),
    "mostly zeros": lambda rng, n: rng.lognormal(5, 1, n) * (rng.random(n) < 0.1),
    "dose": lambda rng, n: rng.choice([0, 500], n),
    "contrast": lambda rng, n: rng.choice([-1, 1], n),
    "months": lambda rng, n: np.resize([0, 1, 3, 6, 12, 24, 60], n),
    "days": lambda rng, n: np.resize([0, 7, 14, 365], n),
    "screening": lambda rng, n: np.resize([-7, 0, 7, 14, 98], n),
    "centred": lambda rng, n: rng.integers(-9, 10, n),
    "heavy tail": lambda rng, n: np.floor(3 * rng.pareto(1.1, n)),
    "years": lambda rng, n: rng.integers(1990, 2026, n),
    "saturation": lambda rng, n: rng.choice([99, 100], n),
    "one wild value": lambda rng, n: np.r_[999, rng.normal(5, 2, n)],
}


def suspects(numbers):
    column = Extremes()
    for part in np.array_split(np.asarray(numbers, float), 3):
        column.add(part)
        column.settle()
    tally = column.tally()
    assert len(column.values) <= 2 * KEPT
    assert tally.counts.sum() == pytest.approx(len(numbers))
    return set(codes_apart(tally, is_code(tally.values)) or remote_heaps(tally, timed=False))


def planted(numbers, codes, share):
    numbers = np.array(numbers, float)
    size = max(2 * len(codes), round(share * len(numbers)))
    numbers[:size] = np.resize(codes, size)
    return numbers


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("codes", [[-99], [99], [888], [999], [9999], [97, 98, 99], [-99, 999, 9999], [100_000]])
def test_codes_are_found(measure, codes):
    for size, share in [(30, 0.01), (1000, 0.01), (1000, 0.3), (8000, 0.05)]:
        if (measure, codes) != ("waves", [100_000]):  # That could be one more wave.
            numbers = MEASURES[measure](np.random.default_rng(size), size)
            assert suspects(planted(numbers, codes, share)) == set(codes)


@pytest.mark.parametrize(
    ("measure", "code"), [("score", -1), ("score", -9), ("counts", -9), ("likert", -9), ("binary", 9), ("normal", -50)]
)
def test_small_codes_are_found(measure, code):
    assert suspects(planted(MEASURES[measure](np.random.default_rng(0), 500), [code], 0.02)) == {code}


def test_neither_a_long_tail_nor_a_typing_error_hides_a_code():
    rng = np.random.default_rng(0)
    assert suspects(planted(HONEST["heavy tail"](rng, 20_000), [999], 0.05)) == {999}
    assert suspects([*rng.normal(5, 2, 50), 999, 999, 123456]) == {999}


@pytest.mark.parametrize("measure", HONEST)
def test_honest_columns_pass(measure):
    # Ten values cannot show that a tail reaches its cap.
    for size in (40 if measure == "capped tail" else 12, 40, 300, 8000):
        for seed in range(5):
            assert not suspects(HONEST[measure](np.random.default_rng(seed), size))


@pytest.fixture
def visits():
    rng = np.random.default_rng(1)
    columns = {"y": rng.normal(5, 1, 120).round(2), "pulse": rng.integers(85, 110, 120), "time": np.arange(120) % 4}
    return pd.DataFrame({"subject": [f"s{row // 4:02d}" for row in range(120)], **columns})


def test_the_refusal_gives_the_place_and_both_ways_out(visits, load, refusal, contents, tmp_path):
    visits.loc[[7, 50], ["y", "pulse"]] = 99
    text = visits.to_csv(index=False)
    error = refusal("visits", text)
    assert "data.csv, line 9, column 'y': 99 repeats" in str(error)
    assert all(words in str(error) for words in ["--missing 99", "--real 99", "y=99"])
    assert "99" not in error.public.replace(str(tmp_path), "")
    assert "--real" in error.public
    for real in ("99", "Y=99.0", "y=all", "all"):
        assert contents(load("visits", text, real=(real,)))["y"].max() == 99
    assert "column 'y'" in str(refusal("visits", text, real=("pulse=99",)))
    assert contents(load("visits", text, missing=("y=99",)))[["y", "pulse"]].isna().sum().tolist() == [2, 0]
    with pytest.raises(InputError, match="row 8, column 'y'"):
        read_rows(visits, Layout(), values=["y"])


def test_a_word_can_be_missing_in_one_column(load, contents):
    table = contents(load("visits", "subject,y,why\na,refused,refused\nb,refused,x\nc,1,x\n", missing=("y=refused",)))
    assert (table["y"].sum(), table["why"][0]) == (1, "refused")


def test_a_code_repeats_across_files_and_versions(visits, save, load, refusal, tmp_path):
    visits.loc[[7, 119], "time"] = 999
    first, second = save(visits[:116].to_csv(index=False), "a.csv"), save(visits[116:].to_csv(index=False), "b.csv")
    assert "a.csv, line 9, column 'time'" in str(refusal("visits", [first, second]))
    load("visits", first, into=tmp_path / "cohort")
    assert "b.csv, line 5, column 'time'" in str(refusal("visits", second, into=tmp_path / "cohort"))
    load("visits", second, into=tmp_path / "cohort", real=("999",))
    assert load("visits", "subject,y,pulse,time\nnew,5,90,0\n", into=tmp_path / "cohort").n_subjects == 31


def test_one_subjects_wild_covariate_is_a_single_value(visits, load, refusal):
    visits.loc[:3, "y"] = 12345
    assert load("visits", visits).n_rows == 120
    visits.loc[4, "y"] = 12345
    assert "--missing 12345" in str(refusal("visits", visits))


def test_counts_long_and_wide(load, refusal):
    wide = pd.DataFrame(np.random.default_rng(2).poisson(8, (30, 5)), columns=list("abcde")).rename_axis("subject")
    wide.iloc[3, 1] = wide.iloc[9, 4] = 999
    long = wide.reset_index().melt("subject", var_name="task", value_name="count")
    assert "row 4, column 'b': 999" in str(refusal("counts", wide))
    assert "row 34, column 'count': 999" in str(refusal("counts", long))
    assert (
        load("counts", wide, missing=("999",)).fingerprint == load("counts", long, missing=("count=999",)).fingerprint
    )
    assert load("counts", wide, real=("999",)).n_rows == 150
    assert "--missing" in str(refusal("counts", long.replace(999, -99)))


@pytest.mark.parametrize("code", ["999", "1900-01-01", "9999-12-31"])
def test_codes_among_dates(code, load, refusal, contents):
    days = [*pd.date_range("2024-01-01", periods=40, freq="5D").strftime("%Y-%m-%d"), code, code]
    table = pd.DataFrame({"subject": range(42), "date": days, "y": 1})
    assert f"--missing {code}" in str(refusal("visits", table))
    assert contents(load("visits", table, missing=(code,)))["date"].isna().sum() == 2
    assert contents(load("visits", table, real=(code,)))["date"].notna().all()
