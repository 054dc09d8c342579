"""Progress on standard error, in the model's own numbers."""

import sys
import time

from rich.console import Console
from rich.text import Text

LOG_SECONDS = 10


class Progress:
    """A line that is rewritten on a terminal. In a log: a line for each stage, and one now and then."""

    def __init__(self, shown: bool = True) -> None:
        self._console = Console(file=sys.stderr, quiet=not shown, highlight=False, soft_wrap=True)
        self._status = self._console.status("") if shown and self._console.is_terminal else None
        self._stage, self._logged = "", 0.0

    def say(self, message: str) -> None:
        self._console.print(Text(message))

    def update(self, stage: str, detail: str) -> None:
        line, now = f"{stage}: {detail}", time.monotonic()
        if self._status:
            self._status.update(Text(line))
            self._status.start()
        elif stage != self._stage or now - self._logged > LOG_SECONDS:
            self.say(line)
            self._stage, self._logged = stage, now

    def close(self) -> None:
        if self._status:
            self._status.stop()
