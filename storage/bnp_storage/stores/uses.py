"""What was made from a cohort or a run, so that erasing a subject can reach it, or at least name it.

A link holds an address twice, in full and from its store, since a project's folder may be moved or copied.
"""

import errno
import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from bnp_storage.io import files
from bnp_storage.io.digests import digest
from bnp_storage.stores.cohort import is_cohort

FOLDER, HIDDEN = "uses", ".uses"
"""In a cohort, and in any other store."""
RUN, FILE, COHORT = "run", "file", "cohort"
"""A run fitted from the store or saved from it, a file written from it, and the cohort that it was fitted from."""
SUBJECT = "{subject}"
"""Stands for an id in a file's name. A link outlives the erasure, so it must not hold the id."""


@dataclass(frozen=True)
class Link:
    record: str
    address: str
    """Where it was."""
    origin: str | None
    """Where the store was. The first release did not say."""
    beside: str | None
    """Where it is if it went along with the store."""
    fingerprint: str | None
    """Of a run's data."""

    @property
    def places(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.beside, self.address))))


def real(address: files.Address) -> str:
    """The one spelling of an address, whichever symbolic links lead to it."""
    full = files.absolute(address)
    return Path(os.path.realpath(full)).as_posix() if files.is_local(full) else full


def _split(address: str) -> tuple[str, str]:
    """The bucket or drive, and the path within it."""
    scheme, mark, rest = address.rpartition("://")
    root, _, path = rest.partition("/")
    return f"{scheme}{mark}{root}", f"/{path}"


def _from(store: str, relative: str) -> str:
    root, path = _split(store)
    return root + posixpath.normpath(posixpath.join(path, relative))


def _folder(store: files.Address, kind: str) -> str:
    return files.join(store, FOLDER if is_cohort(store) else HIDDEN, *([] if kind == RUN else [kind]))


def note(
    store: files.Address, kind: str, address: files.Address, fingerprint: str | None = None, subject: str | None = None
) -> str | None:
    """Returns the record, or None if the store is read-only: whoever may only read a store may still use it."""
    origin, target = real(store), real(address)
    (root, start), (target_root, path) = _split(origin), _split(target)
    if subject:
        shared = posixpath.commonpath([start, path]) if root == target_root else "/"
        path = shared + path.removeprefix(shared).replace(subject, SUBJECT)
    target, relative = target_root + path, posixpath.relpath(path, start) if root == target_root else None
    record = files.join(_folder(store, kind), f"{digest(target.encode())}.json")
    link = {"format": files.FORMAT, kind: target, "relative": relative, "store": origin, "fingerprint": fingerprint}
    try:
        files.write_json(record, link)
    except OSError as error:
        if isinstance(error, PermissionError) or error.errno == errno.EROFS:
            return None
        raise
    return record


def links(store: files.Address, kind: str) -> list[Link]:
    folder, found = _folder(store, kind), []
    for name in files.names(folder):
        if name.endswith(".json") and not name.startswith("."):
            stored = files.read_json(record := files.join(folder, name))
            beside = _from(real(store), stored["relative"]) if stored.get("relative") else None
            found.append(Link(record, stored[kind], stored.get("store"), beside, stored.get("fingerprint")))
    return found


def is_copy(store: files.Address, link: Link) -> bool:
    """Whether the store that made this link is another, which is still in its place."""
    if link.origin is None or real(link.origin) == real(store):
        return False
    return files.exists(files.join(_folder(link.origin, RUN), posixpath.basename(link.record)))


def guesses(store: files.Address, link: Link) -> Iterator[Link]:
    """For a link that does not say where the store was, each way in which a folder with both may have moved."""
    (root, here), (old_root, there) = _split(real(store)), _split(link.address)
    for project in PurePosixPath(here).parents:
        for former in PurePosixPath(there).parents:
            origin = old_root + str(former / PurePosixPath(here).relative_to(project))
            beside = root + str(project / PurePosixPath(there).relative_to(former))
            yield Link(link.record, link.address, origin, beside, None)
