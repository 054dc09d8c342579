"""Zarr stores whose every object is checked against `checksums.json`.

Plain Zarr reads a missing chunk as fill values without a word. Every use of Zarr's internals is here.
"""

import asyncio
import warnings
from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING, Any, Self

import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store

from bnp_storage.errors import StoreError
from bnp_storage.io import access, files
from bnp_storage.io.digests import digest, digest_json
from bnp_storage.io.threads import in_order

if TYPE_CHECKING:
    import xarray as xr

CHECKSUMS = "checksums.json"
WRITERS = 8
"""Threads that write the metadata, since on an object store each file is a round trip."""

warnings.filterwarnings("ignore", message="Consolidated metadata is currently not part")


class CheckedStore(Store):
    """Records a checksum for each object written, and verifies it on each read.

    Objects pass through `files`, so that they have the access and the errors of any other file.
    Metadata is held until `seal`, since Zarr rewrites and rereads it at every change to an array.
    """

    supports_writes = supports_deletes = supports_listing = True

    def __init__(self, address: files.Address, checksums: dict[str, str], read_only: bool) -> None:
        super().__init__(read_only=read_only)
        self.address = files.absolute(address)
        self.checksums = checksums
        self._kept: access.Tree = {}
        self._metadata: dict[str, bytes] = {}

    @classmethod
    def create(cls, address: files.Address) -> Self:
        """A fresh store, in place of any that is there, whose access it keeps."""
        store = cls(address, {}, read_only=False)
        store._kept = files.access_of(address)
        files.remove(address)
        files.make_folder(address)
        files.give_access(address, store._kept)
        return store

    @classmethod
    def sealed(cls, address: files.Address) -> Self:
        try:
            record = files.read_json(files.join(address, CHECKSUMS))
        except FileNotFoundError:
            raise StoreError(f"{address} is missing or unfinished: it has no {CHECKSUMS}.") from None
        files.check_format(record["format"], address)
        return cls(address, record["objects"], read_only=True)

    def with_read_only(self, read_only: bool = False) -> Self:
        store = type(self)(self.address, self.checksums, read_only)
        store._metadata = self._metadata
        return store

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CheckedStore) and self.address == other.address

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()
        content = value.as_numpy_array().data
        self.checksums[key] = digest(content)
        if key.rpartition("/")[2] == "zarr.json":
            self._metadata[key] = bytes(content)
        else:
            await asyncio.to_thread(files.write_part, f"{self.address}/{key}", content)

    async def delete(self, key: str) -> None:
        self._check_writable()
        if self.checksums.pop(key, None) and self._metadata.pop(key, None) is None:
            await asyncio.to_thread(files.remove, f"{self.address}/{key}")

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        if key not in self.checksums:
            return None
        if key in self._metadata:
            return prototype.buffer.from_bytes(self._metadata[key])
        try:
            content = await asyncio.to_thread(files.read_bytes, f"{self.address}/{key}")
        except FileNotFoundError, IsADirectoryError, NotADirectoryError:
            content = None
        if content is None or digest(content) != self.checksums[key]:
            fault = "missing" if content is None else "damaged"
            raise StoreError(f"{self.address}: {key} is {fault}. Restore it from a backup, or make it again.")
        return prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        raise NotImplementedError  # Only a whole object can be checked.

    async def exists(self, key: str) -> bool:
        return key in self.checksums

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in sorted(self.checksums):
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = f"{prefix.rstrip('/')}/".lstrip("/")
        for name in sorted({key.removeprefix(folder).split("/")[0] async for key in self.list_prefix(folder)}):
            yield name

    def seal(self) -> None:
        """Finish writing. The store never changes after this."""
        held = self._metadata
        list(in_order(lambda key: files.write_part(f"{self.address}/{key}", held[key]), held, WRITERS))
        files.sync_tree(self.address)
        record = {"format": files.FORMAT, "objects": dict(sorted(self.checksums.items()))}
        files.write_json(files.join(self.address, CHECKSUMS), record)
        files.give_access(self.address, self._kept)

    @property
    def fingerprint(self) -> str:
        return digest_json(self.checksums)


def verify(address: files.Address) -> None:
    """Read every object of a sealed store."""
    for key, checksum in CheckedStore.sealed(address).checksums.items():
        path = files.join(address, key)
        if not files.exists(path) or digest(files.read_bytes(path)) != checksum:
            raise StoreError(f"{address}: {key} is missing or damaged. Make it again.")


def write_tree(address: files.Address, tree: xr.DataTree) -> None:
    store = CheckedStore.create(address)
    tree.attrs["format"] = files.FORMAT
    tree.to_zarr(store, mode="w", consolidated=False, write_empty_chunks=True)
    zarr.consolidate_metadata(store)
    store.seal()


def read_tree(address: files.Address) -> xr.DataTree:
    import xarray as xr

    store: Any = CheckedStore.sealed(address)
    return xr.open_datatree(store, engine="zarr", chunks=None, consolidated=True).load()
