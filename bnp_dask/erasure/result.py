"""What an erasure did."""

from typing import TypedDict


class Erasure(TypedDict):
    """As `erase --json` prints it."""

    versions: int
    runs: int
    """The cohort versions and the runs that held the subject."""
    outside: list[str]
    """Files that may name the subject, and were not touched."""


def describe(result: Erasure) -> str:
    lines = [
        f"Erased from {result['versions']} cohort versions and {result['runs']} runs. "
        "Aggregates remain until the next fit."
    ]
    if outside := result["outside"]:
        lines += ["These files may name the subject, and were not touched:", *(f"  {name}" for name in outside)]
    return "\n".join(lines)
