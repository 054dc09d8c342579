"""A site that keeps its rows has a runner and a folder of its own. `flows/test_flow.py` has whole studies."""

from contextlib import closing

import numpy as np
from clinic import clinic
from growth import fit
from kept import assert_is_the_pooled_fit

from bnp_dask.engine.cluster import OnCluster
from bnp_dask.engine.local import local_cluster
from bnp_dask.engine.runner import InProcess


def test_classes_of_several_bands_are_the_pooled_ones_and_own_coefficients_stay(lopsided, banded, tmp_path):
    assert_is_the_pooled_fit(banded, lopsided.visits, InProcess(), tmp_path, formula="y ~ time")


def test_families_chosen_and_fitted_on_a_sites_cluster_are_the_pooled_ones(tmp_path, blank_charts):
    visits = clinic(140, 2).assign(site=lambda rows: np.where(rows.index < 70, "east", "west"))
    flags = {"formula": "seizures + severity + pain + crp ~ time + offset(log(days))", "random": "1", "components": 2}
    pooled = fit(visits, **flags)
    assert list(pooled.summary_["targets"].values()) == ["count", "ordinal", "bounded", "skewed"]
    assert (pooled.members_["component"] == 1 + (np.arange(140) % 3 == 0)).all()
    with local_cluster(1) as client, closing(OnCluster(client, private=True)) as runner:
        assert_is_the_pooled_fit(pooled, visits, runner, tmp_path, **flags)
