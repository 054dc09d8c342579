"""Where steps run. The interface, and its implementation inside this process."""

from collections.abc import Callable
from typing import Any, Protocol

from bnp_dask.engine.resident import Answer, Order, Residence
from bnp_dask.engine.shards import Site


class WorkerLostError(Exception):
    """Resident state is gone, so the fit must go back to its last checkpoint."""


class Runner(Protocol):
    dashboard: str | None

    def open(self, sites: dict[str, Site], workspace: str, memory: int) -> None:
        """Start with no resident state, for a fit that needs about `memory` bytes."""

    def start(self, order: Order) -> Callable[[], Answer]:
        """Begin a round. The result waits for it."""

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run one function beside the data."""

    def announce(self, figures: dict[str, Any]) -> None:
        """Show the fit's progress on the dashboard, if there is one."""

    def close(self) -> None:
        """Free the resident state."""


class InProcess:
    dashboard: str | None = None

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self._residence: Residence | None = None

    def open(self, sites: dict[str, Site], workspace: str, memory: int) -> None:
        self.close()
        self._residence = Residence(sites, workspace, self._threads)

    def start(self, order: Order) -> Callable[[], Answer]:
        residence = self._residence
        assert residence is not None
        return lambda: residence.run(order)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    def announce(self, figures: dict[str, Any]) -> None:
        """There is no dashboard."""

    def close(self) -> None:
        if self._residence:
            self._residence.close()
            self._residence = None
