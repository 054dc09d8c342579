import numpy as np
import pandas as pd
import pytest

from bnp_storage.erasure import erase
from bnp_storage.errors import InputError
from bnp_storage.io import files
from bnp_storage.stores import commits
from bnp_storage.stores.block import Block
from bnp_storage.stores.cohort import describe, open_cohort
from bnp_storage.stores.ragged import Ragged, RaggedWriter
from bnp_storage.stores.rewriting import rewrite

LOG = "subject,task,order,correct\nwithdrawn,withdrawn's own task,1,1\nstays,x,1,1\n"


@pytest.fixture
def cohort(tmp_path, save, load):
    address = tmp_path / "cohort"
    load("events", save(LOG, "withdrawn.csv"), into=address)
    load("events", f"{LOG}new,x,1,0\n", into=address)
    return address


def traces(cohort):
    """Where the id still occurs: in any store's subjects, or in the plain text of any file."""
    stores = [Ragged(path.parent) for path in cohort.rglob("checksums.json")]
    found = [store for store in stores if "withdrawn" in store.read(slice(0, store.n_subjects)).subjects]
    return found + [path for path in cohort.rglob("*") if path.is_file() and b"withdrawn" in path.read_bytes()]


def test_a_subject_leaves_every_version_and_stays_out(cohort, load):
    abandoned = cohort / "versions" / "000003-killed"
    files.copy_tree(open_cohort(cohort).address, abandoned / "rows.zarr", last="checksums.json")
    assert erase(cohort, "withdrawn") == 2
    assert not traces(cohort)
    assert erase(cohort, "withdrawn") == 0
    scrubbed = open_cohort(cohort)
    assert load("events", LOG, into=cohort).address == scrubbed.address
    assert load("events", f"{LOG}z,x,1,1\n", into=cohort, replace=True).n_subjects == 2
    assert describe(cohort)["dropped"] == {"erased subjects": 1}
    assert not traces(cohort)


@pytest.mark.parametrize("writes", range(8))
def test_an_interrupted_erasure_can_be_finished(writes, cohort, monkeypatch):
    write_json, allowed = files.write_json, iter(range(writes))

    def write_or_die(*arguments, **options):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        write_json(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(files, "write_json", write_or_die)
        with pytest.raises(KeyboardInterrupt):
            erase(cohort, "withdrawn")
    assert open_cohort(cohort).n_subjects in (2, 3)
    erase(cohort, "withdrawn")
    assert not traces(cohort)
    assert open_cohort(cohort).n_subjects == 2


def test_an_ingest_that_began_earlier_cannot_bring_the_subject_back(cohort, load, monkeypatch):
    append = commits.append

    def erase_first(*arguments):
        monkeypatch.undo()
        erase(cohort, "withdrawn")
        return append(*arguments)

    monkeypatch.setattr(commits, "append", erase_first)
    with pytest.raises(commits.ConflictError):
        load("events", f"{LOG}z,x,1,1\n", into=cohort)
    assert not traces(cohort)


def test_an_id_at_two_sites_needs_the_site(tmp_path, load):
    text, cohort = "subject,site,y\n1,north,5\n1,south,6\n", tmp_path / "c"
    load("visits", text, into=cohort)
    with pytest.raises(InputError, match="north, south"):
        erase(cohort, "1")
    with pytest.raises(InputError, match="no subject '01'"):
        erase(cohort, "01", "north")
    erase(cohort, "1", "north")
    assert [site.name for site in load("visits", text, into=cohort).sites] == ["south"]
    erase(cohort, "1", "south")
    assert describe(cohort)["subjects"] == 0
    assert load("visits", f"{text}2,north,7\n", into=cohort).n_subjects == 1


def test_a_subject_can_be_barred_before_any_ingest(tmp_path, load):
    assert erase(tmp_path / "c", "withdrawn", missing_ok=True) == 0
    assert load("events", LOG, into=tmp_path / "c").n_subjects == 1
    assert not traces(tmp_path / "c")


def test_a_copy_without_a_subject_keeps_everything_else(tmp_path):
    rows = pd.DataFrame({"task": pd.Categorical(["x", "y", "y"])})
    ids, sites = np.array(["a", "b"], dtype=object), np.array(["n", "n"], dtype=object)
    writer = RaggedWriter(tmp_path / "run")
    writer.append(Block(ids, sites, np.array([1, 2]), rows, {"membership": np.eye(2)}))
    copy = rewrite(writer.close(model="patterns"), tmp_path / "copy", 0, {})
    block = copy.read(slice(0, 1))
    assert (copy.n_subjects, copy.attrs["model"], copy.columns["task"]["levels"]) == (1, "patterns", ["x", "y"])
    assert (block.subjects.tolist(), block.per_subject["membership"].tolist()) == (["b"], [[0, 1]])
