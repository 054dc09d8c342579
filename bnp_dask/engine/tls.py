"""Keeps one broken TLS connection from closing the others of its process.

After a failed system call, Python 3.15 leaves the error in OpenSSL's queue, and the thread's next read of any
connection raises it again. A nanny's first, short connection would so cut off workers as they register.
"""

import ssl
from contextlib import suppress
from functools import cache
from typing import Any

from tornado.iostream import SSLIOStream


def clear_errors() -> None:
    """Python empties the queue whenever it reports an error of OpenSSL's own."""
    with suppress(ssl.SSLError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")


@cache
def isolate_failures() -> None:
    close = SSLIOStream.close

    def close_and_clear(stream: SSLIOStream, exc_info: Any = False) -> None:
        if exc_info:
            clear_errors()
        close(stream, exc_info)

    setattr(SSLIOStream, "close", close_and_clear)  # noqa: B010 (a method, for the type checker)
