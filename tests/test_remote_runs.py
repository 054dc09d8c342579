"""A cohort and its run on S3, against moto's server on loopback."""

import pandas as pd

import bnp_dask as bnp
from bnp_dask.erasure.everywhere import erase_subject
from bnp_storage.ingest import ingest
from bnp_storage.io import files


def test_a_fit_reads_and_writes_s3(bucket, blank_charts):
    visits = bnp.simulate_trajectories(80, components=2).visits
    ingest("visits", visits, f"{bucket}/cohort")
    model = bnp.TrajectoryModel("y1 + y2 ~ time", checkpoint_seconds=0, verbose=False)
    local = model.fit(visits).members_
    model.fit(f"{bucket}/cohort", out=f"{bucket}/run")
    stored = bnp.load(f"{bucket}/run")
    pd.testing.assert_frame_equal(stored.members_, local)
    assert stored.predict(visits.head(2))["y1_mean"].notna().all()
    assert not {".work", "checkpoints"} & set(files.names(f"{bucket}/run"))

    stored.save(f"{bucket}/saved")
    model.set_params(seed=1).fit(f"{bucket}/cohort", out=f"{bucket}/run", overwrite=True)
    assert erase_subject(f"{bucket}/cohort", visits["subject"][0], None)["runs"] == 2
    assert [len(bnp.load(f"{bucket}/{name}").members_) for name in ("run", "saved")] == [79, 79]
