"""Messages through Apprise. An address holds a secret, so no error and no log may show one."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bnp_storage.errors import InputError

VARIABLE = re.compile(r"\$\{(\w+)\}")


@contextmanager
def _unlogged() -> Iterator[None]:
    """Apprise, and the libraries beneath it, log the addresses that they call."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)


def _service(address: str, place: int) -> Any:
    from apprise import Apprise

    if unset := [name for name in VARIABLE.findall(address) if name not in os.environ]:
        raise InputError(f"Address {place} of `notify` needs the environment variable {unset[0]}, which is not set.")
    with _unlogged():
        service = Apprise()
        if not service.add(VARIABLE.sub(lambda found: os.environ[found[1]], address)):
            raise InputError(f"Address {place} of `notify` is not one that Apprise knows. Check how it is written.")
    return service


def check_addresses(addresses: Sequence[str]) -> None:
    for place, address in enumerate(addresses, 1):
        _service(address, place)


def tell(addresses: Sequence[str], title: str, body: str, is_bad: bool) -> list[str]:
    """Returns what went wrong. One address that fails does not keep the message from the others."""
    problems = []
    for place, address in enumerate(addresses, 1):
        try:
            service = _service(address, place)
        except InputError as error:
            problems.append(str(error))
            continue
        with _unlogged():
            if not service.notify(body, title, "failure" if is_bad else "success", body_format="text"):
                problems.append(f"Address {place} of `notify` did not take the message.")
    return problems
