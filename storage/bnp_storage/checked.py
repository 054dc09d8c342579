"""Zarr stores whose every object is checked against `checksums.json`.

Plain Zarr reads a missing chunk as fill values without a word.
"""

import warnings
from typing import TYPE_CHECKING, Any, Self

import zarr
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from bnp_storage import files
from bnp_storage.digests import digest, digest_json
from bnp_storage.errors import StoreError

if TYPE_CHECKING:
    import xarray as xr

CHECKSUMS = "checksums.json"

warnings.filterwarnings("ignore", message="Consolidated metadata is currently not part")


class CheckedStore(WrapperStore[Store]):
    """Records a checksum for each object written, and verifies it on each read."""

    def __init__(self, store: Store, address: str, checksums: dict[str, str]) -> None:
        super().__init__(store)
        self.address = address
        self.checksums = checksums

    @classmethod
    def create(cls, address: files.Address) -> Self:
        """A fresh store, in place of any unfinished one."""
        files.remove(address)
        return cls(_plain(address, read_only=False), files.absolute(address), {})

    @classmethod
    def sealed(cls, address: files.Address) -> Self:
        try:
            record = files.read_json(files.join(address, CHECKSUMS))
        except FileNotFoundError:
            raise StoreError(f"{address} is missing or unfinished: it has no {CHECKSUMS}.") from None
        files.check_format(record["format"], address)
        return cls(_plain(address, read_only=True), files.absolute(address), record["objects"])

    def _with_store(self, store: Store) -> Self:
        return type(self)(store, self.address, self.checksums)

    async def set(self, key: str, value: Buffer) -> None:
        self.checksums[key] = digest(value.as_numpy_array())
        await self._store.set(key, value)

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        if key not in self.checksums:
            await self.set(key, value)

    async def delete(self, key: str) -> None:
        self.checksums.pop(key, None)
        await self._store.delete(key)

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        if key not in self.checksums:
            return None
        value = await self._store.get(key, prototype)
        if value is None or digest(value.as_numpy_array()) != self.checksums[key]:
            fault = "missing" if value is None else "damaged"
            raise StoreError(f"{self.address}: {key} is {fault}. Restore it from a backup, or make it again.")
        return value

    def seal(self) -> None:
        """Finish writing. The store never changes after this."""
        files.sync_tree(self.address)
        record = {"format": files.FORMAT, "objects": dict(sorted(self.checksums.items()))}
        files.write_json(files.join(self.address, CHECKSUMS), record)

    @property
    def fingerprint(self) -> str:
        return digest_json(self.checksums)


def _plain(address: files.Address, read_only: bool) -> Store:
    if files.is_local(address):
        return LocalStore(files.absolute(address), read_only=read_only)
    options: dict[str, Any] = {"use_listings_cache": False}
    return FsspecStore.from_url(files.absolute(address), storage_options=options, read_only=read_only)


def verify(address: files.Address) -> None:
    """Read every object of a sealed store."""
    for key, checksum in CheckedStore.sealed(address).checksums.items():
        path = files.join(address, key)
        if not files.exists(path) or digest(files.read_bytes(path)) != checksum:
            raise StoreError(f"{address}: {key} is missing or damaged. Make it again.")


def write_tree(address: files.Address, tree: "xr.DataTree") -> None:
    store = CheckedStore.create(address)
    tree.attrs["format"] = files.FORMAT
    tree.to_zarr(store, mode="w", consolidated=False, write_empty_chunks=True)
    zarr.consolidate_metadata(store)
    store.seal()


def read_tree(address: files.Address) -> "xr.DataTree":
    import xarray as xr

    store: Any = CheckedStore.sealed(address)
    return xr.open_datatree(store, engine="zarr", chunks=None, consolidated=True).load()
