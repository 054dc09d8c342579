"""How many workers and threads a fit's memory leaves room for. `memory` is the bytes of all its shards."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from bnp_storage.errors import InputError

BASE_BYTES = 550e6
"""A process's libraries, and the arrays of the step in hand."""
THREAD_BYTES = 150e6
"""The arrays of each further thread's step."""
PROCESS_BYTES = 0.9e9
"""A fit that needs more memory than this is spread over worker processes, unless the user says otherwise."""
SMALL_BYTES = 0.2e9
"""Shards this small fit any machine, on any number of threads. Asking its size would cost an import of Dask."""
HELD_OF_SPARE = 0.6
"""The rest is for the shards that are being fetched."""
USABLE_MEMORY = 0.75
"""Dask pauses a worker at 80% of its limit."""


def machine_memory() -> int:
    """Within the container's quota."""
    from bnp_dask.engine.dask_internals import memory_limit

    return memory_limit()


def threads_within(room: float, memory: float, max_threads: int) -> int:
    """For one process that holds `memory` and may use `room`."""
    return max(1, min(max_threads, 1 + int((room - BASE_BYTES - memory) // THREAD_BYTES)))


class Room(NamedTuple):
    threads: int
    held: float
    """The share of its shards that a process keeps in memory. The others wait on disk between rounds."""


def room_within(room: float, memory: float, max_threads: int) -> Room:
    """Once shards must go to disk, threads get up to half the room, and each fetches one shard at a time."""
    if BASE_BYTES + memory <= room:
        return Room(threads_within(room, memory, max_threads), 1.0)
    threads = threads_within((room + BASE_BYTES) / 2, 0, max_threads)
    spare = room - BASE_BYTES - (threads - 1) * THREAD_BYTES
    return Room(threads, max(0.0, HELD_OF_SPARE * spare / memory))


def room_here(memory: int, max_threads: int) -> Room:
    """For a fit in this process, which is refused only if its libraries and one step would not fit."""
    if memory <= SMALL_BYTES:
        return Room(max_threads, 1.0)
    if (machine := machine_memory()) < BASE_BYTES:
        raise InputError(
            f"A fit needs at least {BASE_BYTES / 1e9:.2f} GB of memory, and this machine or container has "
            f"{machine / 1e9:.2f} GB. Use a larger one, or a Dask cluster with --scheduler."
        )
    return room_within(machine, memory, max_threads)


def worker_limit(memory: int, workers: int) -> float:
    """The least memory limit that each of these workers needs."""
    return math.ceil((BASE_BYTES + memory / workers) / USABLE_MEMORY / 1e7) * 1e7


def workers_needed(memory: int, limit: float) -> int | None:
    """Of workers with this memory limit. None if no number of them would do."""
    room = limit // 1e7 * 1e7 * USABLE_MEMORY - BASE_BYTES
    return max(1, math.ceil(memory / room)) if room > 0 else None


@dataclass(frozen=True)
class Size:
    """A local cluster, whose workers share the machine's memory equally."""

    workers: int
    threads: int

    def spare(self, memory: int) -> float:
        """What the workers leave for the process that drives them."""
        return machine_memory() - memory - self.workers * (BASE_BYTES + (self.threads - 1) * THREAD_BYTES)

    def holds(self, memory: int) -> bool:
        limit = machine_memory() // self.workers
        return (
            worker_limit(memory, self.workers) <= limit
            and threads_within(limit * USABLE_MEMORY, memory / self.workers, self.threads) == self.threads
            and self.spare(memory) >= BASE_BYTES
        )


def cluster_size(memory: int, cores: int) -> Size | None:
    """Uses the most cores, and then the most workers, since threads share the GIL. None if no cluster fits."""
    sizes = [Size(workers, threads) for workers in range(2, cores + 1) for threads in range(1, cores // workers + 1)]
    fitting = [size for size in sizes if size.holds(memory)]
    return max(fitting, key=lambda size: (size.workers * size.threads, size.workers), default=None)
