"""Cohorts and input on S3, against moto's server on loopback."""

import pandas as pd
import pytest

from bnp_storage.erasure import erase
from bnp_storage.errors import StoreError
from bnp_storage.io import files
from bnp_storage.stores import commits
from bnp_storage.stores.cohort import describe, open_cohort, prune
from bnp_storage.tables.csv_out import write_csv


def cells(*subjects):
    return pd.DataFrame({"subject": subjects, "task": "x", "count": 1})


def test_a_cohort_lives_on_s3(bucket, load):
    cohort = f"{bucket}/cohort"
    write_csv(f"{bucket}/in/1.csv", cells("a"))
    write_csv(f"{bucket}/in/2.csv", cells("b"))
    first = load("counts", f"{bucket}/in/*.csv", into=cohort)
    assert first.fingerprint == load("counts", cells("a", "b")).fingerprint
    assert load("counts", cells("a"), into=cohort).address == first.address
    load("counts", cells("c"), into=cohort)
    assert erase(cohort, "a") == 2
    prune(cohort, keep=1)
    assert len(files.names(f"{cohort}/versions")) == 1
    latest = load("counts", cells("a", "d"), into=cohort)
    assert latest.read(slice(0, latest.n_subjects)).subjects.tolist() == ["b", "c", "d"]


def test_a_late_writer_and_a_lost_chunk_are_errors(bucket, load):
    cohort = f"{bucket}/cohort"
    store = load("counts", cells("a"), into=cohort)
    with pytest.raises(commits.ConflictError):
        commits.append(cohort, {"cohort": "counts"}, after=None)
    assert open_cohort(cohort).fingerprint == store.fingerprint
    files.remove(f"{store.address}/count/c/0")
    with pytest.raises(StoreError, match="missing"):
        describe(cohort)


@pytest.mark.parametrize("markers", [[], ["gone/", "gone/inner/"]])
def test_a_folder_is_removed_whole_and_its_neighbour_stays(s3, bucket, markers):
    name = bucket.removeprefix("s3://")
    for key in ("gone/a", "gone/inner/b", "gone2/a", *markers):
        s3.call_s3("put_object", Bucket=name, Key=key, Body=b"")
    files.remove(f"{bucket}/gone")
    assert [entry["Key"] for entry in s3.call_s3("list_objects_v2", Bucket=name)["Contents"]] == ["gone2/a"]
