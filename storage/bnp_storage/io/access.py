"""Who may open what we write on a local disk.

What is new is for its owner alone, whatever the umask, unless its folder is setgid: then the folder's group
has the rights that it has on the folder. What replaces something keeps the access of that.
"""

import os
import stat
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

_making = threading.RLock()


class Access(NamedTuple):
    mode: int
    owner: int
    group: int


Tree = dict[str, Access]
"""The access of a file, or of a folder and all in it, by relative path. Empty if there is nothing there."""


def of(path: Path) -> Access:
    about = path.stat()
    return Access(about.st_mode, about.st_uid, about.st_gid)


def of_tree(root: Path) -> Tree:
    return {str(path.relative_to(root)): of(path) for path in (root, *sorted(root.rglob("*"))) if path.exists()}


def folder_mode(parent: Path) -> int:
    """Of a new folder in `parent`."""
    mode = parent.stat().st_mode
    return 0o700 | (mode & (stat.S_ISGID | stat.S_IRWXG) if mode & stat.S_ISGID else 0)


def file_mode(parent: Path) -> int:
    """Of a new file in `parent`."""
    return folder_mode(parent) & 0o660


def make_folder(path: Path) -> None:
    with _making:  # No other thread may inherit from a folder before it has its mode.
        if not path.is_dir():
            if path.parent != path:
                make_folder(path.parent)
            with suppress(FileExistsError):
                path.mkdir(mode := folder_mode(path.parent))
                _set_mode(path, mode)


def create(path: Path, like: Access | None = None) -> IO[bytes]:
    """A new file, which is never more open than it will end up."""
    make_folder(path.parent)
    file = open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    if like:
        give(path, like)
    else:
        _set_mode(path, file_mode(path.parent))
    return file


def give(path: Path, access: Access) -> None:
    mode, now = stat.S_IMODE(access.mode), of(path)
    if now.owner != access.owner:
        with suppress(OSError):  # Only root may.
            os.chown(path, access.owner, -1)
    if now.group != access.group:
        try:
            os.chown(path, -1, access.group)
        except OSError:  # One group's rights must not pass to another.
            mode &= ~(stat.S_ISGID | stat.S_IRWXG)
    _set_mode(path, mode)


def give_tree(root: Path, tree: Tree) -> None:
    """Each path gets the access of its namesake, or else that of the most private file or folder there was."""
    strictest = {
        stat.S_ISDIR(access.mode): access
        for access in sorted(tree.values(), key=lambda access: -(access.mode & 0o077).bit_count())
    }
    for path in (*root.rglob("*"), root) if tree and root.exists() else ():
        access = tree.get(str(path.relative_to(root)))
        if not access or stat.S_ISDIR(access.mode) != path.is_dir():
            access = strictest.get(path.is_dir())
        if access:
            give(path, access)


def _set_mode(path: Path, mode: int) -> None:
    with suppress(OSError):  # FAT and some network disks have no modes.
        path.chmod(mode)
