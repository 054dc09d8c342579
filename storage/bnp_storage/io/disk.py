"""Local files that appear whole or not at all, and outlast a power cut."""

import errno
import os
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from bnp_storage.io import access

DRAFT = re.compile(r"\.[0-9a-f]{32}\.draft")
"""The name of a file while it is written, and so of what a killed process leaves."""
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.EINVAL, errno.ENAMETOOLONG, errno.ELOOP)
_NO_LINKS = (errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL, errno.EMLINK)


def exists(path: str) -> bool:
    """What may not be looked at is an error, since it may well exist."""
    try:
        os.stat(path)
    except OSError as error:
        if error.errno in _ABSENT:
            return False
        raise
    return True


@contextmanager
def writing(target: Path, exclusive: bool) -> Iterator[IO[bytes]]:
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with access.create(draft, access.of(target) if target.is_file() else None) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (_publish_once if exclusive else os.replace)(draft, target)
    finally:
        draft.unlink(missing_ok=True)
    sync(target.parent)


def _publish_once(draft: Path, target: Path) -> None:
    if sys.platform == "win32":
        return os.rename(draft, target)  # It never replaces there.
    try:
        return os.link(draft, target)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
    import fcntl

    # exFAT and many network and FUSE disks have no hard links, so their writers take turns.
    with _opened(target.parent) as folder:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
        return os.rename(draft, target)


def sync(path: Path) -> None:
    if os.name == "posix":
        with _opened(path) as descriptor:
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Those same disks cannot sync a folder.
                    raise


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
