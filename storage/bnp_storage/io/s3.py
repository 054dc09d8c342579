"""S3, with its faults as the OSErrors that a disk would raise. botocore has retried each by then."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import ClientError as TransferError
from botocore.exceptions import BotoCoreError, HTTPClientError, IncompleteReadError
from botocore.exceptions import ConnectionError as NoConnectionError
from botocore.parsers import ResponseParserError
from s3fs import S3FileSystem

_OUTAGES = (NoConnectionError, HTTPClientError, IncompleteReadError, ResponseParserError, TransferError, TimeoutError)


def _outage(reason: str) -> OSError:
    advice = "Check the network and the endpoint, and repeat the command"
    return ConnectionError(errno.EHOSTUNREACH, f"S3 could not be reached after several tries ({reason}). {advice}")


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except _OUTAGES as error:
        raise _outage(type(error).__name__) from None
    except BotoCoreError as error:
        raise PermissionError(errno.EACCES, f"S3 cannot be used with these settings: {error}") from None
    except OSError as error:
        status = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        if status >= 500:
            raise _outage(f"HTTP {status}") from None
        raise


class S3(S3FileSystem):
    retries = 3  # Each is five of botocore's.

    async def _call_s3(self, *args: Any, **options: Any) -> Any:
        with _as_os_errors():
            return await super()._call_s3(*args, **options)

    async def _cat_file(self, *args: Any, **options: Any) -> bytes:
        with _as_os_errors():  # A reply can break off in its body.
            return await super()._cat_file(*args, **options)
