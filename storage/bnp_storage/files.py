"""Files by address: a local path or any fsspec URL."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from bnp_storage.errors import StoreError

FORMAT = 1
"""The version of every stored format: cohorts, runs, checkpoints and studies."""

Address = str | os.PathLike[str]


def is_local(address: Address) -> bool:
    return "://" not in str(address) or str(address).startswith("file://")


def absolute(address: Address) -> str:
    """The address as another process, in another folder, would need it."""
    if is_local(address):
        return os.path.abspath(os.path.expanduser(str(address).removeprefix("file://")))
    return str(address).rstrip("/")


def join(address: Address, *parts: str) -> str:
    return "/".join([absolute(address), *parts])


def locate(address: Address) -> tuple[fsspec.AbstractFileSystem, str]:
    # Another process may have committed since the last look, so listings are never cached.
    return fsspec.url_to_fs(absolute(address), use_listings_cache=False)


def exists(address: Address) -> bool:
    system, path = locate(address)
    return system.exists(path)


def names(address: Address) -> list[str]:
    """What a folder holds, sorted; nothing if it does not exist."""
    system, path = locate(address)
    if not system.isdir(path):
        return []
    return sorted(entry.rstrip("/").rsplit("/", 1)[-1] for entry in system.ls(path, detail=False))


def remove(address: Address) -> None:
    system, path = locate(address)
    if system.exists(path):
        system.rm(system.find(path) if "s3" in system.protocol else path, recursive=True)


def read_bytes(address: Address) -> bytes:
    system, path = locate(address)
    return system.cat_file(path)


@contextmanager
def writing(address: Address, *, exclusive: bool = False) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all. If `exclusive`, an existing one is a FileExistsError."""
    system, path = locate(address)
    if not isinstance(system, LocalFileSystem):
        file = system.open(path, "xb" if exclusive else "wb")
        try:
            yield file
        except BaseException:
            file.discard()
            file.closed = True
            raise
        file.close()
        return
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.link if exclusive else os.replace)(draft, target)
    finally:
        draft.unlink(missing_ok=True)
    _sync(target.parent)


def write_bytes(address: Address, content: bytes, *, exclusive: bool = False) -> None:
    with writing(address, exclusive=exclusive) as file:
        file.write(content)


def read_json(address: Address) -> Any:
    try:
        return json.loads(read_bytes(address))
    except ValueError:
        raise StoreError(f"{address} is damaged. Restore it from a backup.") from None


def write_json(address: Address, value: Any, *, exclusive: bool = False) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    write_bytes(address, f"{text}\n".encode(), exclusive=exclusive)


def copy_tree(source: Address, target: Address, last: str) -> None:
    """`last` is the file whose presence says that the folder is whole."""
    system, root = locate(source)
    for path in sorted(system.find(root), key=lambda path: path == f"{root}/{last}"):
        write_bytes(join(target, path.removeprefix(root).lstrip("/")), system.cat_file(path))


def sync_tree(address: Address) -> None:
    """Force a local folder to disk. Zarr never does, and a commit must not outlive its chunks."""
    if is_local(address):
        for path in [*Path(absolute(address)).rglob("*"), Path(absolute(address))]:
            _sync(path)


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def check_format(found: int, address: Address) -> None:
    if found > FORMAT:
        raise StoreError(f"{address} has format {found}, and this bnp-dask reads up to {FORMAT}. Upgrade bnp-dask.")
