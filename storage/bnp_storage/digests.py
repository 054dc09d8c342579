"""Short names for content."""

import hashlib
import json
from typing import Any


def digest(content: Any) -> str:
    """Of bytes, or anything with their buffer."""
    return hashlib.sha256(content).hexdigest()[:24]


def digest_json(value: Any) -> str:
    return digest(json.dumps(value, sort_keys=True).encode())
