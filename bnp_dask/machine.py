"""What this process may use."""

import gc
import os

LOOPBACK = "127.0.0.1"
"""The only address on which our servers listen."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def collect_garbage_seldom() -> None:
    """For a process of our own. Python's default spends a fifth of a short one searching modules for garbage."""
    gc.set_threshold(200_000)
