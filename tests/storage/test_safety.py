"""Who may read a store, and what becomes of it on awkward disks and networks."""

import errno
import os
import shutil
import socket
import stat
from pathlib import Path

import fsspec
import pytest

from bnp_storage.erasure import erase
from bnp_storage.errors import InputError, StoreError
from bnp_storage.io import files
from bnp_storage.io.s3 import S3
from bnp_storage.stores import commits
from bnp_storage.stores.cohort import open_cohort, prune

COUNTS = "subject,task,count\na,x,1\nb,x,2\n"


def modes(root):
    return {stat.S_IMODE(path.stat().st_mode) for path in (root, *root.rglob("*"))}


@pytest.mark.parametrize(("umask", "folder", "expected"), [(0, 0o777, {0o700, 0o600}), (0o77, 0o2770, {0o2770, 0o660})])
def test_a_store_is_its_owners_unless_its_folder_is_shared(umask, folder, expected, tmp_path, load):
    tmp_path.chmod(folder)
    before = os.umask(umask)
    try:
        load("counts", COUNTS, into=tmp_path / "new" / "c")
        erase(tmp_path / "new" / "c", "a")
    finally:
        os.umask(before)
    assert modes(tmp_path / "new") == expected


def test_an_erasure_keeps_modes(tmp_path, load):
    load("counts", COUNTS, into=tmp_path / "c")
    for path in (tmp_path / "c").rglob("*"):
        path.chmod(0o750 if path.is_dir() else 0o640)
    erase(tmp_path / "c", "a")
    assert modes(tmp_path / "c" / "versions") == modes(tmp_path / "c" / "commits") == {0o750, 0o640}


def test_stray_files_are_left_alone_and_a_copy_fails_the_erasure(tmp_path, load, save):
    version = Path(load("counts", COUNTS, into=tmp_path / "c").address).parent
    names = ["commits/._000001.json", "commits/000001 (copy).json", "versions/1-mine/notes", "erased/to-do"]
    strays = [save("mine", f"c/{name}") for name in names]
    copy = shutil.copytree(version, f"{version} copy")
    with pytest.raises(StoreError, match="still in"):
        erase(tmp_path / "c", "a")
    shutil.rmtree(copy)
    erase(tmp_path / "c", "a")
    prune(tmp_path / "c", keep=1)
    assert all(path.exists() for path in strays)
    with pytest.raises(InputError, match="not a cohort"):
        load("counts", COUNTS, into=save("mine", "other/versions/notes.txt").parents[1])


def test_a_disk_without_hard_links(tmp_path, load, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)
    assert load("counts", COUNTS, into=tmp_path / "c").n_subjects == 2
    with pytest.raises(commits.ConflictError):
        commits.append(tmp_path / "c", {"cohort": "counts"}, None)


def test_a_first_ingest_loses_to_an_erasure(tmp_path, load, monkeypatch):
    append = commits.append

    def erase_first(*arguments):
        monkeypatch.undo()
        erase(tmp_path / "c", "a", missing_ok=True)
        return append(*arguments)

    monkeypatch.setattr(commits, "append", erase_first)
    with pytest.raises(commits.ConflictError):
        load("counts", COUNTS, into=tmp_path / "c")
    assert not files.names(tmp_path / "c" / "versions")
    assert load("counts", COUNTS, into=tmp_path / "c").n_subjects == 1


def test_a_lost_reply_and_a_refused_delete_on_s3(bucket, load, monkeypatch):
    call = S3._call_s3

    async def unreliable(self, method, *args, **options):
        if method == "delete_objects":
            return {"Errors": [{"Code": "AccessDenied"}]}
        if "IfNoneMatch" in options:
            await call(self, method, *args, **options)
        return await call(self, method, *args, **options)

    monkeypatch.setattr(S3, "_call_s3", unreliable)
    load("counts", COUNTS, into=f"{bucket}/c")
    assert open_cohort(f"{bucket}/c").n_subjects == 2
    with pytest.raises(PermissionError, match="could not be deleted"):
        erase(f"{bucket}/c", "a")


def test_an_s3_outage_is_a_connection_error(monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        settings = {"endpoint_url": f"http://127.0.0.1:{silent.getsockname()[1]}", "key": "test", "secret": "test"}
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setitem(fsspec.config.conf, "s3", settings)
        with pytest.raises(ConnectionError, match="S3 could not be reached"):
            open_cohort("s3://bucket/c")


def test_a_synchronous_file_system_is_read_and_not_written(tmp_path, load, monkeypatch):
    class Strict(fsspec.implementations.local.LocalFileSystem):
        """Like SFTP's, it takes no option that it does not know."""

        def __init__(self):
            super().__init__()

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("strict://")

    fsspec.register_implementation("strict", Strict, clobber=True)
    load("counts", COUNTS, into=tmp_path / "c")
    assert open_cohort(f"strict://{tmp_path}/c").n_subjects == 2
    assert load("counts", f"strict://{tmp_path}/data.csv").n_subjects == 2
    with pytest.raises(InputError, match="read but not written"):
        load("counts", COUNTS, into=f"strict://{tmp_path}/d")


def test_a_path_of_another_system_is_kept(monkeypatch):
    assert files.join("D:\\study", "runs") == "D:\\study/runs"
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "abspath", lambda path: f"C:{path}")
        joined = files.join("/srv/study", "runs")
    assert joined == "/srv/study/runs"
