"""Who was erased from a cohort, as keyed hashes: enough to keep them out, without listing their ids."""

import hashlib
import secrets
from contextlib import suppress

import numpy as np

from bnp_storage import files

FOLDER = "erased"
_KEY, _ANY_SITE = "key", "any"


class Withdrawn:
    """One empty file per subject, so that writers never overwrite each other."""

    def __init__(self, cohort: files.Address) -> None:
        self.folder = files.join(cohort, FOLDER)
        self.sites: dict[str, set[str]] = {}
        for name in files.names(self.folder):
            subject, dash, site = name.partition("-")
            if dash:
                self.sites.setdefault(subject, set()).add(site)
        self.key = files.read_bytes(files.join(self.folder, _KEY)) if self.sites else b""

    def _hash(self, text: str) -> str:
        return hashlib.blake2b(text.encode(), key=self.key, digest_size=16).hexdigest()

    def add(self, subject: str, site: str | None) -> None:
        """Without a site, the id stays out at every site."""
        with suppress(FileExistsError):
            files.write_bytes(files.join(self.folder, _KEY), secrets.token_bytes(32), exclusive=True)
        self.key = files.read_bytes(files.join(self.folder, _KEY))
        place = self._hash(site) if site else _ANY_SITE
        files.write_bytes(files.join(self.folder, f"{self._hash(subject)}-{place}"), b"")
        self.sites.setdefault(self._hash(subject), set()).add(place)

    def holds(self, subject: str, site: str | None) -> bool:
        """Without a site, whether the id was erased at any."""
        places = self.sites.get(self._hash(subject))
        return places is not None and (not site or _ANY_SITE in places or self._hash(site) in places)

    def among(self, subjects: np.ndarray, sites: np.ndarray) -> np.ndarray:
        if not self.sites:
            return np.zeros(len(subjects), dtype=bool)
        return np.fromiter(map(self.holds, subjects, sites), dtype=bool, count=len(subjects))
