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
    program: str | None = None
    """The column of programs, if tasks are targets within them. A task is then named `Program: target`."""
    alias: tuple[str, ...] = ()
    """OLD=NEW: a task that has been renamed."""
    count: str = "count"
    """The column of counts."""
    in_progress: str | None = None
    """A yes/no column that marks tasks not yet mastered, whose count is a lower bound."""
    wide: bool | None = None
    """A row per subject, with a column per task or per wave, such as score_t0 and score_t6."""

    visit: str | None = None
    """The column that tells a subject's visits apart, so that a later file can correct one."""
    text: tuple[str, ...] = ()
    """Columns to read as categories even if they hold numbers."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out, such as names or ages on a wide sheet."""

    rename: tuple[str, ...] = ()
    """OLD=NEW: read a column under another name."""
    where: tuple[str, ...] = ()
    """COLUMN=VALUE or COLUMN!=VALUE: keep only these rows. Repeat it for several values or columns."""
    correct: str = "correct"
    """An event log's column of outcomes: 1/0, yes/no, correct/incorrect or +/-. With --trials, how many were right."""
    correct_codes: tuple[str, ...] = ()
    """Your own codes for a correct trial."""
    incorrect_codes: tuple[str, ...] = ()
    """Your own codes for any other trial."""
    prompt: str | None = None
    """The column of prompt levels. Only an independent response is correct, and every trial is a learn unit."""
    independent: tuple[str, ...] = ()
    """The prompt levels that mean no prompt, if not the usual ones."""
    trials: str | None = None
    """Each row is a session. This is the column of its number of trials, or that number if it is always the same."""
    percent: str | None = None
    """With --trials, a column of each session's percentage correct, in place of --correct."""
    order: str | None = None
    """The column that orders trials. By default `order`, `trial` or `timestamp`; `rows` is file order."""
    session: str | None = None
    """An event log's column of sessions. By default `session` or `date`, if there is one."""
    mastery: str = "3 in a row"
    """When a task is mastered: "3 in a row", "80% over 2 sessions", or "80% over 2 sessions of at least 5 trials"."""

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

    @property
    def key_columns(self) -> list[str]:
        """That of the ids, and unless sites are not read, theirs."""
        return [self.subject] if (self.site or "").lower() == "none" else [self.subject, self.site or "site"]
