"""Files by address. Any fsspec URL can be read; a local path or an object store can be written."""

import errno
import json
import os
import posixpath
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import fsspec

from bnp_storage.errors import InputError, StoreError
from bnp_storage.io import access, disk

FORMAT = 2
"""The version of every stored format: cohorts, runs, checkpoints and studies."""

Address = str | os.PathLike[str]

_LITTER = re.compile(r"\._.*|\.DS_Store|Thumbs\.db|desktop\.ini")
"""What macOS and Windows leave in any folder that they see."""


def is_local(address: Address) -> bool:
    return "://" not in str(address) or str(address).startswith("file://")


def is_full(path: str) -> bool:
    """Whether a path is absolute on any system, since a site's need not be this one."""
    return bool(re.match(r"/|\\\\|[A-Za-z]:[/\\]", path))


def absolute(address: Address) -> str:
    """The address as another process, in another folder, would need it. Another system's full path is kept."""
    if not is_local(address):
        return str(address).rstrip("/")
    path = os.path.expanduser(str(address).removeprefix("file://"))
    if path.startswith("/"):
        return posixpath.normpath(path)
    return path if is_full(path) and not os.path.isabs(path) else os.path.abspath(path)


def join(address: Address, *parts: str) -> str:
    return "/".join([absolute(address), *parts])


def locate(address: Address) -> tuple[fsspec.AbstractFileSystem, str]:
    url = absolute(address)
    if is_local(url):
        return fsspec.url_to_fs(url)
    protocol = re.split("::|://", url)[0]
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except (ImportError, ValueError) as error:
        raise InputError(f"{protocol}:// addresses cannot be opened here. {error}.") from None
    # Another process may have committed since the last look, so listings are never cached.
    if protocol in ("s3", "s3a"):
        from bnp_storage.io.s3 import S3

        # Allowed concurrency, s3fs asks for an object's size before each read, and ours are small.
        return S3(use_listings_cache=False, max_concurrency=1), S3._strip_protocol(url)
    if kind.async_impl:
        return fsspec.url_to_fs(url, use_listings_cache=False)
    try:
        system, path = fsspec.url_to_fs(url)  # These log in at once, and hand any option to their client.
    except OSError:
        raise
    except Exception as error:
        raise ConnectionError(
            errno.ECONNREFUSED, f"The {protocol}:// address could not be opened ({type(error).__name__})"
        ) from error
    system.invalidate_cache()
    return system, path


def check_writable(address: Address) -> None:
    """Only on an object store does a remote file appear whole, and a commit exclude its rivals."""
    protocol = re.split("::|://", str(address))[0]
    if not is_local(address) and protocol not in ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "memory"):
        raise InputError(
            f"{protocol}:// addresses can be read but not written, since a file there could be left half written or "
            "open to others. Write to a folder, which may be a mounted one, or to s3://."
        )


def exists(address: Address) -> bool:
    if is_local(address):
        return disk.exists(absolute(address))
    system, path = locate(address)
    return system.exists(path)


def names(address: Address) -> list[str]:
    """What a folder holds, sorted; nothing if it does not exist."""
    if is_local(address):
        path = absolute(address)
        found = os.listdir(path) if disk.exists(path) and os.path.isdir(path) else []
    else:
        system, path = locate(address)
        found = system.ls(path, detail=False) if system.isdir(path) else []
    entries = (entry.rstrip("/").rsplit("/", 1)[-1] for entry in found)
    return sorted(name for name in entries if not _LITTER.fullmatch(name))


def remove(address: Address) -> None:
    """Delete a file or a folder, or fail."""
    check_writable(address)
    if not exists(address):
        return None
    if is_local(address):
        return (shutil.rmtree if os.path.isdir(path := absolute(address)) else os.remove)(path)
    system, path = locate(address)
    if found := system.find(path):
        if "s3" in system.protocol:
            # Recursion lists under every key, a request each. Only a folder's marker needs it.
            system.rm(found, recursive=any(key.endswith("/") for key in found))
        else:
            system.rm(path, recursive=True)
    if left := system.find(path):  # S3 answers a bulk delete with success even if it refused every key.
        problem = f"{len(left):,} of the files of {address} could not be deleted"
        raise PermissionError(errno.EACCES, f"{problem}. Allow deleting there, and repeat the command")
    return None


def read_bytes(address: Address) -> bytes:
    if is_local(address):
        return Path(absolute(address)).read_bytes()
    system, path = locate(address)
    return system.cat_file(path)


def make_folder(address: Address) -> None:
    """For its owner alone, unless it is in a shared one. An object store has no folders."""
    if is_local(address):
        access.make_folder(Path(absolute(address)))


def access_of(address: Address) -> access.Tree:
    """Who may open a file or all in a folder, to give to what replaces it. A bucket's policy decides that itself."""
    return access.of_tree(Path(absolute(address))) if is_local(address) else {}


def give_access(address: Address, kept: access.Tree) -> None:
    if is_local(address):
        access.give_tree(Path(absolute(address)), kept)


@contextmanager
def writing(address: Address, *, exclusive: bool = False) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all. If `exclusive`, an existing one is a FileExistsError."""
    if is_local(address):
        with disk.writing(Path(absolute(address)), exclusive) as file:
            yield file
        return
    check_writable(address)
    system, path = locate(address)
    upload = system.open(path, "xb" if exclusive else "wb")
    try:
        yield upload
    except BaseException:
        upload.discard()
        upload.closed = True
        raise
    upload.close()


def write_part(address: Address, content: bytes | memoryview) -> None:
    """A file of a folder that nobody reads before `sync_tree`, which is cheaper than syncing each."""
    with access.create(Path(absolute(address))) if is_local(address) else writing(address) as file:
        file.write(content)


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
        if not _LITTER.fullmatch(posixpath.basename(path)):
            write_bytes(join(target, path.removeprefix(root).lstrip("/")), system.cat_file(path))


def sync_tree(address: Address) -> None:
    """Force a local folder to disk, since a commit must not outlive its chunks."""
    if is_local(address):
        for path in [*Path(absolute(address)).rglob("*"), Path(absolute(address))]:
            disk.sync(path)


def check_format(found: int, address: Address) -> None:
    if found > FORMAT:
        raise StoreError(f"{address} has format {found}, and this bnp-dask reads up to {FORMAT}. Upgrade bnp-dask.")
