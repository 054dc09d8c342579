"""What a table's columns mean and how its cells are written. The defaults suit most files."""

from dataclasses import dataclass
from typing import Literal

ALL = "all"
"""In `real`, every value."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    subject: str = "subject"
    """The column of subject ids."""
    subject_from_name: bool = False
    """Each file holds one subject, whose id is the file's name without its extension."""
    site: str | None = None
    """The column of sites. By default `site`, if there is one; `none` reads no sites."""

    subjects: str | None = None
    """A table with a row per subject, such as their demographics. It is joined by id and site."""
    task: str = "task"
    """The column of task names."""
    count: str = "count"
    """The column of counts."""
    in_progress: str | None = None
    """A yes/no column that marks tasks not yet mastered, whose count is a lower bound."""
    wide: bool | None = None
    """A row per subject and a column per task. Assumed if there is no task or count column."""

    visit: str | None = None
    """The column that tells a subject's visits apart, so that a later file can correct one."""
    text: tuple[str, ...] = ()
    """Columns to read as categories even if they hold numbers."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out, such as names or ages on a wide sheet."""

    correct: str = "correct"
    """An event log's column of outcomes: 1/0, yes/no, correct/incorrect or +/-."""
    order: str | None = None
    """The column that orders trials. By default `order`, `trial` or `timestamp`; `rows` is file order."""
    session: str | None = None
    """An event log's column of sessions. By default `session` or `date`, if there is one."""
    mastery: str = "3 in a row"
    """When a task is mastered: "3 in a row", or "80% over 2 sessions"."""

    sheet: str | None = None
    """A workbook's sheet. By default the one that has the columns."""
    encoding: str | None = None
    """A text file's encoding, if it is not UTF-8, UTF-16 or Windows-1252."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file leaves it open."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether 03/04/2025 has the day or the month first, where the file leaves it open."""
    missing: tuple[str, ...] = ()
    """Further spellings of a missing value, such as 999. COLUMN=VALUE holds for one column."""
    real: tuple[str, ...] = ()
    """Values that look like a code for missing, such as 999, and are real. Also COLUMN=VALUE, or `all`."""
    distinct_labels: bool = False
    """Keep labels apart that differ only in case, spacing or a final full stop."""
