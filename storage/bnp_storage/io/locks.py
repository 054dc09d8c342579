"""One writer at a time in a folder."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from bnp_storage.errors import StoreError
from bnp_storage.io import access, files
from bnp_storage.io.digests import digest

LOCK = ".bnp-dask.lock"


@contextmanager
def locked(folder: files.Address) -> Iterator[None]:
    """Refuses at once if another holds the folder. The system frees the lock when its holder dies.

    A folder on S3 is locked on this machine alone.
    """
    address = files.absolute(folder)
    files.check_writable(address)
    if files.is_local(address):
        files.make_folder(address)
        path = files.join(address, LOCK)
    else:
        path = files.join(tempfile.gettempdir(), f"bnp-dask-{digest(address.encode())}.lock")
    lock = FileLock(path, mode=access.file_mode(Path(path).parent))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StoreError(f"Another process is working on {address}. Try again when it has ended.") from None
    try:
        yield
    finally:
        # While it is still held, so that it is never the next holder's. On Windows, releasing deletes it.
        with suppress(OSError):
            os.unlink(path)
        lock.release()
