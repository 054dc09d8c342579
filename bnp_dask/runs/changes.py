"""How a model's run differs from the one that a study published before it."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Changes:
    """By default, none. These fields are stored in a study's commits."""

    first: bool = False
    refitted: bool = False
    born: list[int] = field(default_factory=list)
    retired: list[int] = field(default_factory=list)
    """The ids of the components that are new, and of those that are gone."""
    added: int = 0
    removed: int = 0
    """Subjects."""
    moved: int = 0
    """The subjects who are in another group than before."""
    compared: int = 0
    """The subjects who are in both runs."""
