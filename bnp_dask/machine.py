"""How our own processes are set up."""

import gc

LOOPBACK = "127.0.0.1"
"""The only address on which our servers listen."""


def collect_garbage_seldom() -> None:
    """For a process of our own. Python's default spends a fifth of a short one searching modules for garbage."""
    gc.set_threshold(200_000)
