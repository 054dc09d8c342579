"""Random streams by key, so that a draw does not depend on which worker makes it, or when."""

import zlib

import numpy as np


def stream(*key: int | str) -> np.random.Generator:
    """The random stream with this key."""
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in key]
    return np.random.Generator(np.random.SFC64(np.array([len(words), *words], np.uint32)))
