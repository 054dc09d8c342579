"""Faults in words that are safe to store, and which of them are worth another try."""

import errno

from bnp_dask.engine.runner import WorkerLostError
from bnp_dask.engine.worker import without_values
from bnp_storage.errors import UserError

LASTING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT)


class StageError(Exception):
    """A failure in words that are safe to store."""


def public_words(error: Exception) -> str:
    if isinstance(error, StageError):
        return str(error)
    if isinstance(error, UserError):
        return error.public
    if isinstance(error, WorkerLostError):
        return "A Dask worker was lost."
    if isinstance(error, OSError):
        return f"{error.strerror or type(error).__name__}."
    return f"Unexpected {without_values(error)}."


def is_transient(error: Exception) -> bool:
    if isinstance(error, PermissionError | FileNotFoundError):  # s3fs gives these no errno.
        return False
    return isinstance(error, WorkerLostError) or (isinstance(error, OSError) and error.errno not in LASTING)
