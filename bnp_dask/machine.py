"""What this process may use."""

import os

LOOPBACK = "127.0.0.1"
"""The only address on which our servers listen."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
