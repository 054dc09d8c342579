"""Erasing a subject: the one change that reaches into published versions."""

import uuid
from contextlib import suppress

import numpy as np

from bnp_storage.errors import InputError, StoreError
from bnp_storage.io import files
from bnp_storage.labels import clean_label, listed
from bnp_storage.stores import commits
from bnp_storage.stores.block import NO_SITE
from bnp_storage.stores.checked import CHECKSUMS
from bnp_storage.stores.cohort import (
    VERSIONS,
    check_writable,
    discard,
    latest_commit,
    new_version,
    open_store,
    open_stores,
    sweep,
    version_folders,
)
from bnp_storage.stores.ragged import Ragged
from bnp_storage.stores.rewriting import rewrite, unused_levels
from bnp_storage.stores.withdrawn import Withdrawn


def erase(cohort: files.Address, subject: str, site: str | None = None, *, missing_ok: bool = False) -> int:
    """Remove a subject from every version and keep them out of later ones. Returns the versions scrubbed.

    After an interruption, calling it again finishes the work.
    """
    subject, site = clean_label(subject), clean_label(site) if site else None
    if missing_ok:
        check_writable(cohort)
    else:
        latest_commit(cohort)
    withdrawn, begun = Withdrawn(cohort), version_folders(cohort)
    stores = open_stores(cohort)
    found = sorted({name for store in stores for name in sites_of(store, subject, site)})
    site = _one_site(found, subject) or site
    if found or not withdrawn.holds(subject, site):
        if not found and not missing_ok:
            at, remedy = f" at site '{site}'" if site else "", "Check the id: case and leading zeros matter."
            raise InputError(
                f"{cohort} has no subject '{subject}'{at}. {remedy}", f"{cohort} has no such subject. {remedy}"
            )
        withdrawn.add(subject, site)
    if begun and not stores:
        withdrawn.fence()
    if not commits.numbers(cohort):  # Looked at anew: a first ingest either shows here, or sees the changed list.
        for version in begun:
            discard(cohort, version)
        return 0
    fence = _fence(cohort)
    scrubbed: dict[str, dict] = {}
    for commit in commits.history(cohort):
        if commit["version"] not in scrubbed:
            scrubbed[commit["version"]] = _scrub(cohort, commit, subject, site, fence + 1)
        # With one file per child, a file's name is an id. A file's digest could confirm a guess at their rows.
        revised = commit | scrubbed[commit["version"]] | {"origin": None, "notes": commit["notes"] | {"files": []}}
        if revised != commit:
            if commits.numbers(cohort)[-1] != fence:
                raise commits.ConflictError(f"{cohort} changed during the erasure. Run it again to finish.")
            files.write_json(commits.address_of(cohort, commit["number"]), revised)
    sweep(cohort)
    verify_gone(cohort, subject, site)
    return sum(map(bool, scrubbed.values()))


def verify_gone(cohort: files.Address, subject: str, site: str | None) -> None:
    """Read back every whole store in the cohort's folder, whether or not a commit names it."""
    for version in files.names(files.join(cohort, VERSIONS)):
        folder = files.join(cohort, VERSIONS, version)
        for store in (files.join(folder, name) for name in files.names(folder)):
            if files.exists(files.join(store, CHECKSUMS)) and sites_of(Ragged(store), subject, site):
                raise StoreError(f"The subject is still in {folder}. If it is a copy, delete it. Then erase again.")
    if not Withdrawn(cohort).holds(subject, site):
        raise StoreError(f"{cohort} did not keep the note that keeps the subject out. Erase again.")


def sites_of(store: Ragged, subject: str, site: str | None = None) -> list[str]:
    """The sites at which the store has this id. A store without sites has it at NO_SITE or not at all."""
    names = [entry.name for entry in store.sites if not site or entry.name in (site, NO_SITE)]
    if not names:
        return []
    positions = store.find(np.array(names, dtype=object), np.full(len(names), subject, dtype=object))
    return [name for name, position in zip(names, positions, strict=True) if position >= 0]


def at_several_sites(subject: str, sites: list[str]) -> InputError:
    problem = f"is used at the sites {listed(sites)}. Choose one with --site."
    return InputError(f"The id '{subject}' {problem}", f"The id {problem}")


def _one_site(found: list[str], subject: str) -> str | None:
    if len(named := [name for name in found if name != NO_SITE]) > 1:
        raise at_several_sites(subject, named)
    return named[0] if named else None


def position_of(store: Ragged, subject: str, site: str | None) -> int:
    """Or -1."""
    found = sites_of(store, subject, site)
    if not found:
        return -1
    name = _one_site(found, subject) or NO_SITE
    return int(store.find(np.array([name], dtype=object), np.array([subject], dtype=object))[0])


def _fence(cohort: files.Address) -> int:
    """Commit the latest version again, so that an ingest that began before the erasure cannot publish."""
    while True:
        latest = latest_commit(cohort)
        with suppress(commits.ConflictError):
            # Its own mark, or two erasures would take one commit for their own.
            number = commits.append(cohort, latest | {"fence": uuid.uuid4().hex}, latest)["number"]
            kept = files.access_of(commits.address_of(cohort, latest["number"]))
            files.give_access(commits.address_of(cohort, number), kept)
            return number


def _scrub(cohort: files.Address, commit: commits.Commit, subject: str, site: str | None, number: int) -> dict:
    """Write a clean copy of a version, and return what its commit must now say; nothing if it is clean."""
    version, fingerprints = new_version(number), {}
    stores = {name: open_store(cohort, commit, name) for name in commit["stores"]}
    if not any(sites_of(store, subject, site) for store in stores.values()):
        return {}
    for name, store in stores.items():
        position = position_of(store, subject, site)
        target = files.join(cohort, VERSIONS, version, name)
        # A level that only this subject held, such as a note, is their data too.
        fingerprints[name] = rewrite(store, target, position, unused_levels(store, position)).fingerprint
    old, new = (files.join(cohort, VERSIONS, name) for name in (commit["version"], version))
    files.give_access(new, files.access_of(old))
    return {"version": version, "stores": fingerprints}
