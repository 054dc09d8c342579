"""Who was erased from a cohort, as keyed hashes: enough to keep them out, without listing their ids."""

import hashlib
import re
import secrets
from contextlib import suppress

import numpy as np

from bnp_storage.errors import StoreError
from bnp_storage.io import files

FOLDER = "erased"
_KEY, _ANY_SITE = "key", "any"
NAME = re.compile(r"(key|fence)(\.[0-9a-f]+)?|(?P<subject>[0-9a-f]{32})-(?P<site>any|[0-9a-f]{32})")

Lists = dict[bytes, set[str]]
"""Hashed ids, under each key that may have hashed them."""


def _hash(text: str, key: bytes) -> str:
    return hashlib.blake2b(text.encode(), key=key, digest_size=16).hexdigest()


class Withdrawn:
    """One empty file per subject, so that writers never overwrite each other."""

    def __init__(self, cohort: files.Address) -> None:
        self.folder = files.join(cohort, FOLDER)
        found = [match for name in files.names(self.folder) if (match := NAME.fullmatch(name))]
        self.names = [match[0] for match in found]
        self.sites: dict[str, set[str]] = {}
        for match in found:
            if match["subject"]:
                self.sites.setdefault(match["subject"], set()).add(match["site"])
        self.keys = {files.read_bytes(files.join(self.folder, name)) for name in self.names if name.startswith(_KEY)}
        if self.sites and not self.keys:
            raise StoreError(f"{self.folder} has lost its `{_KEY}`, which keeps erased subjects out. Restore it.")

    def add(self, subject: str, site: str | None) -> None:
        """Without a site, the id stays out at every site."""
        with suppress(FileExistsError):
            files.write_bytes(files.join(self.folder, _KEY), secrets.token_bytes(32), exclusive=True)
        self.keys.add(key := files.read_bytes(files.join(self.folder, _KEY)))
        self._bar(_hash(subject, key), _hash(site, key) if site else _ANY_SITE)

    def _bar(self, subject: str, place: str) -> None:
        if place not in self.sites.setdefault(subject, set()):
            files.write_bytes(files.join(self.folder, f"{subject}-{place}"), b"")
            self.sites[subject].add(place)

    def fence(self) -> None:
        """Change the list, so that a first ingest that has read it cannot publish."""
        files.write_bytes(files.join(self.folder, f"fence.{secrets.token_hex(8)}"), b"")

    def lists(self) -> Lists:
        return {key: set(self.sites) for key in self.keys}

    def adopt(self, lists: Lists) -> None:
        """Keep out those who were erased from another cohort, whatever their site is called here."""
        for key, subjects in lists.items():
            if key not in self.keys:
                files.write_bytes(files.join(self.folder, f"{_KEY}.{_hash(_KEY, key)}"), key)
                self.keys.add(key)
            for subject in subjects:
                self._bar(subject, _ANY_SITE)

    def holds(self, subject: str, site: str | None) -> bool:
        """Without a site, whether the id was erased at any."""
        for key in self.keys:
            places = self.sites.get(_hash(subject, key))
            if places and (not site or _ANY_SITE in places or _hash(site, key) in places):
                return True
        return False

    def among(self, subjects: np.ndarray, sites: np.ndarray) -> np.ndarray:
        if not self.sites:
            return np.zeros(len(subjects), dtype=bool)
        return np.fromiter(map(self.holds, subjects, sites, strict=True), dtype=bool, count=len(subjects))
