"""How a night ended: kept in the store, shown on the report, and told to those who asked."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bnp_dask.engine.progress import Progress
from bnp_dask.engine.shards import POOLED
from bnp_flows import store
from bnp_flows.faults import public_words
from bnp_flows.ledger import Attempt, Ledger, Result
from bnp_flows.notify import tell
from bnp_flows.study import Contact, resolve
from bnp_flows.wording import NOT_PUBLISHED
from bnp_storage.errors import UserError
from bnp_storage.io import files

HEADLINES = {"failed": "the night failed", "published": "published", "unchanged": "nothing has changed"}


def _contact(study_file: str) -> Contact | None:
    """From the keys above the first table, so that a mistake further down can still be told."""
    with suppress(OSError, ValueError):
        top = re.split(r"^\s*\[\w", files.read_bytes(study_file).decode("utf-8-sig"), flags=re.M)[0]
        return Contact.model_validate({k: v for k, v in tomllib.loads(top).items() if k in Contact.model_fields})
    return None


def _keep(address: str, name: str, attempt: Attempt) -> Attempt | None:
    """Returns the attempt before it. A store that is not this study's is left alone."""
    owner = files.join(address, store.OWNER)
    if not files.exists(owner) or files.read_json(owner) != {"study": name, "site": POOLED}:
        return None
    ledger = Ledger(address)
    before = ledger.last_attempt
    ledger.note(attempt)
    return before


def conclude(study_file: str, outcome: Result, reason: str) -> list[str]:
    """`reason` holds nothing about any subject. Returns what could not be done."""
    if (contact := _contact(study_file)) is None:
        return []
    before, problems = None, []
    try:
        before = _keep(resolve(study_file, contact.store), contact.name, Attempt(outcome=outcome, reason=reason))
    except (UserError, OSError) as error:
        problems.append(f"The store could not note how the night ended. {public_words(error)}")
    recovered = outcome != "failed" and before is not None and before.outcome == "failed"
    if outcome == "failed" or recovered or (outcome == "published" and contact.notify_published):
        title = f"{contact.name}: {'working again, ' * recovered}{HEADLINES[outcome]}"
        problems += tell(contact.notify, title, reason, outcome == "failed")
    return problems


@contextmanager
def told_if_failing(study_file: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        for problem in conclude(study_file, "failed", f"{NOT_PUBLISHED} {public_words(error)}"):
            Progress().say(problem)
        raise
