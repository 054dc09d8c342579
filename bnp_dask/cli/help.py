"""Each command's `--help` lists only the reading flags that apply to its tables. It accepts them all."""

from dataclasses import dataclass
from typing import Any

from cyclopts.help import DefaultFormatter

OF_LOGS = {"correct", "correct_codes", "incorrect_codes", "prompt", "independent", "trials", "percent", "order"}
OF_LOGS |= {"session", "mastery"}
OF_COUNTS = {"task", "program", "alias", "count", "in_progress"}
OF_VISITS = {"visit"}


@dataclass(frozen=True)
class Without:
    flags: set[str]

    def __call__(self, console: Any, options: Any, panel: Any) -> None:
        hidden = {f"--{name.replace('_', '-')}" for name in self.flags}
        entries = [entry for entry in panel.entries if hidden.isdisjoint(entry.positive_names)]
        DefaultFormatter()(console, options, panel.copy(entries=entries))


FOR_COUNTS, FOR_VISITS = Without(OF_LOGS | OF_VISITS), Without(OF_LOGS | OF_COUNTS)
FOR_EITHER, FOR_SUBJECTS = Without(OF_LOGS), Without(OF_LOGS | OF_COUNTS | OF_VISITS | {"wide"})
