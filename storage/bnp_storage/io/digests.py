"""Short names for content."""

import hashlib
import json
from typing import Any

from bnp_storage.io import files


def digest(content: Any) -> str:
    """Of bytes, or anything with their buffer."""
    return hashlib.sha256(content).hexdigest()[:24]


def digest_json(value: Any) -> str:
    return digest(json.dumps(value, sort_keys=True).encode())


def digest_file(address: files.Address) -> str:
    system, path = files.locate(address)
    with system.open(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
