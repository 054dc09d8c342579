"""Room on disk for the shards that memory cannot hold between rounds."""

import os
import pickle
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np


@dataclass(frozen=True)
class Parked:
    """A value's pickle, and where its arrays lie."""

    shell: bytes
    start: int
    room: int
    sizes: list[int]


def _transfer(move: Callable[..., int], file: int, parts: list[memoryview], at: int) -> None:
    """One call may move only some of a part."""
    for part in parts:
        while part:
            if not (done := move(file, [part], at)):
                raise OSError("The temporary file that holds the shards was cut short")
            part, at = part[done:], at + done


class Parking:
    """One file with no name, so that nobody else can open it and a kill leaves nothing behind."""

    def __init__(self) -> None:
        self._end, self._lock = 0, threading.Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile(prefix="bnp-dask-", buffering=0)

    def park(self, value: Any, over: Parked | None = None) -> Parked:
        """It takes the room of what it replaces, if it fits there."""
        buffers: list[pickle.PickleBuffer] = []
        shell = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        parts = [buffer.raw() for buffer in buffers]
        size = sum(map(len, parts))
        with self._lock:
            start, room = (over.start, over.room) if over and size <= over.room else (self._end, size + size // 4)
            self._end, file = max(self._end, start + room), self._file.fileno()
        _transfer(os.pwritev, file, parts, start)
        return Parked(shell, start, room, [len(part) for part in parts])

    def fetch(self, parked: Parked) -> Any:
        parts = [np.empty(size, np.uint8).data for size in parked.sizes]
        _transfer(os.preadv, self._file.fileno(), parts, parked.start)
        return pickle.loads(parked.shell, buffers=parts)

    def close(self) -> None:
        if file := vars(self).pop("_file", None):
            file.close()
