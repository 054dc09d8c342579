"""A search that is choosing random effects can stop anywhere, and go on to the same answer."""

from unittest.mock import patch

import pytest
from growth import TWO, fit, growth

from bnp_dask.trajectories.inference.search import Search

VISITS = growth(120, TWO, effects=(1.5, 0)).visits


def tables(run):
    return {path.name: path.read_text() for path in run.glob("*.csv")}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    assert fit(VISITS, out=out).summary_["random"] == {"y": "1"}
    return tables(out)


@pytest.mark.parametrize(
    "has_come",
    [
        lambda state: state.choosing and state.effects == (2,) and state.tried,
        lambda state: state.choosing and state.effects == (1,),
        lambda state: not state.choosing,
    ],
    ids=["before the choice", "after an effect is dropped", "once it is settled"],
)
def test_a_resumed_fit_is_the_uninterrupted_one(whole, tmp_path, has_come):
    advance = Search.advance

    def interrupted(search, state):
        if has_come(state):
            raise KeyboardInterrupt
        return advance(search, state)

    with patch.object(Search, "advance", interrupted), pytest.raises(KeyboardInterrupt):
        fit(VISITS, out=tmp_path, checkpoint_seconds=0)
    assert fit(VISITS, out=tmp_path).summary_["resumed_from_round"] > 0
    assert tables(tmp_path) == whole
