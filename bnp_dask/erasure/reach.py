"""Finding the runs that came from a cohort or a run, wherever the project's folder has gone since."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from operator import and_, eq

from bnp_dask.engine.shards import Cohort, sites_of
from bnp_dask.runs import folders
from bnp_dask.runs.run import Run, has_summary
from bnp_storage.errors import StoreError
from bnp_storage.io import files
from bnp_storage.stores import commits, uses
from bnp_storage.stores.cohort import is_cohort, open_store
from bnp_storage.stores.uses import Link

_TEMPORARY = re.compile(r"bnp-dask-[a-z0-9_]{8}")


@dataclass
class Reach:
    runs: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    doubtful: list[str] = field(default_factory=list)
    """Runs that belong to the store that this one is a copy of, or that now hold a fit of other data."""


def reach(store: str, forget: set[str]) -> Reach:
    """Follow the links from run to saved copy, and bring them up to date. Those to `forget` are dropped."""
    found, waiting = Reach(), [uses.real(store)]
    for source in waiting:
        links = uses.links(source, uses.RUN)
        known = _fingerprints(source, links) if links else set()
        for link in (link if link.origin else _guess(source, link, known) for link in links):
            if run := _follow(source, link, known):
                if (link.origin, link.address) != (source, run):
                    record = uses.note(source, uses.RUN, run, link.fingerprint or _fingerprint(run))
                    if record not in (None, link.record):
                        files.remove(link.record)
                if run not in waiting:
                    waiting.append(run)
            elif forget & set(link.places) or forget & set(map(uses.real, link.places)):
                files.remove(link.record)
            elif others := [place for place in link.places if _opens(place)]:
                found.doubtful += others
            elif _TEMPORARY.fullmatch(posixpath.basename(link.address)):  # It went with its estimator.
                files.remove(link.record)
            elif link.places[0] not in found.missing:
                found.missing.append(link.places[0])
    found.runs = waiting[1:]
    found.doubtful = sorted(set(found.doubtful) - set(waiting))
    return found


def _follow(store: str, link: Link, known: set[str | None]) -> str | None:
    for place in link.places:
        if not _opens(place) or (place == link.address and uses.is_copy(store, link)):
            continue
        as_noted = place == link.address and link.fingerprint is None
        if as_noted or folders.is_marked(place) or _fingerprint(place) in known:
            return uses.real(place)
    return None


def _guess(store: str, link: Link, known: set[str | None]) -> Link:
    """The first release noted only a run's full address. A move shows in what lies at the old and new places."""
    in_place = _opens(link.address)
    guesses = list(uses.guesses(store, link))
    beside = (guess for guess in guesses if guess.beside != link.address and _opens(str(guess.beside)))
    for guess in beside:
        if in_place:
            # Of two copies, the one that has the run close beside it is the original.
            if uses.is_copy(store, guess) and _shared(str(guess.origin), link.address) > _shared(store, link.address):
                return guess
        elif _fingerprint(str(guess.beside)) in known:
            return guess
    return link


def _shared(first: str, second: str) -> int:
    """How many leading parts two paths have in common."""
    return sum(accumulate(map(eq, first.split("/"), second.split("/"), strict=False), and_))


def _opens(run: str) -> bool:
    """One that may not be read, or whose server is down, is as good as missing."""
    with suppress(OSError):
        return folders.is_ours(run)
    return False


def _fingerprint(run: str) -> str | None:
    with suppress(StoreError):
        return Run(run).summary["fingerprint"] if has_summary(run) else None
    return None


def _fingerprints(store: str, links: list[Link]) -> set[str | None]:
    """Of the data that a run may have, if it came from this store."""
    known = {link.fingerprint for link in links}
    if is_cohort(store):
        versions = (open_store(store, commit) for commit in commits.history(store))
        known |= {Cohort(sites_of(rows)).fingerprint for rows in versions if rows.n_subjects}
    return known - {None}
