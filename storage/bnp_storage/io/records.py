"""Trees of dataclasses and arrays as one `.npz` file. Nothing is pickled, and the archive has checksums."""

import dataclasses
import io
import json
import zipfile
from typing import Any, ClassVar, Self

import numpy as np

from bnp_storage.errors import StoreError
from bnp_storage.io import files


class Record:
    """Base of the dataclasses that may be stored. Only these are ever built from a file."""

    kinds: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls) -> None:
        Record.kinds[f"{cls.__module__}.{cls.__name__}"] = cls

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def save(address: files.Address, value: Any) -> None:
    arrays: dict[str, Any] = {}

    def outline(node: Any) -> Any:
        if isinstance(node, np.ndarray):
            arrays[name := str(len(arrays))] = node
            return {"array": name}
        if isinstance(node, Record):
            return {"record": f"{type(node).__module__}.{type(node).__name__}", **outline(vars(node))}
        if isinstance(node, dict):
            return {"items": [[key, outline(item)] for key, item in node.items()]}
        if isinstance(node, tuple | list):
            return {type(node).__name__: [outline(item) for item in node]}
        return node.item() if isinstance(node, np.generic) else node

    text = json.dumps({"format": files.FORMAT, "value": outline(value)})
    archive = io.BytesIO()
    np.savez(archive, outline=np.frombuffer(text.encode(), np.uint8), **arrays)
    files.write_bytes(address, archive.getvalue())


def load(address: files.Address) -> Any:
    try:
        arrays = dict(np.load(io.BytesIO(files.read_bytes(address)), allow_pickle=False))
    except FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError:
        raise StoreError(f"{address} is missing or damaged. Delete the run's `checkpoints` folder.") from None

    def build(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return arrays[node["array"]]
        if "items" in node:
            items = {key: build(item) for key, item in node["items"]}
            return Record.kinds[node["record"]](**items) if "record" in node else items
        return tuple(map(build, node["tuple"])) if "tuple" in node else [build(n) for n in node["list"]]

    stored = json.loads(arrays["outline"].tobytes())
    files.check_format(stored["format"], address)
    return build(stored["value"])
