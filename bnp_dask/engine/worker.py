"""What runs on a Dask worker. No task raises: an exception's text would reach the dashboard and the logs."""

import importlib
import pickle
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bnp_dask.engine.resident import PartialSums, ResidentShards, RoundRequest, combine
from bnp_dask.engine.runner import WorkerLostError
from bnp_dask.engine.shards import Shard, Site
from bnp_storage.errors import InputError, StoreError, UserError

VERSION = version("bnp-dask")
INSTALL = "Install the same version of bnp-dask here, on the scheduler and on every worker."

_shards: dict[str, ResidentShards] = {}
_rounds_done: dict[str, int] = {}


@dataclass(frozen=True)
class Failure:
    kind: type[Exception]
    args: tuple

    def throw(self) -> None:
        raise self.kind(*self.args)


class Call:
    """A function and its arguments, opaque to Dask, which would otherwise search, display and copy them."""

    def __init__(self, function: Callable[..., Any], args: tuple, private: bool) -> None:
        self._work, self._private = pickle.dumps((function, args)), private
        self._version = VERSION

    def __call__(self, *inputs: Any) -> Any:
        try:
            if self._version != VERSION:
                raise InputError(f"A Dask worker has bnp-dask {VERSION}, not {self._version}. {INSTALL}")
            function, args = self._load()
            return function(*args, *inputs)
        except UserError as error:
            kind = InputError if isinstance(error, InputError) else StoreError
            return Failure(kind, (error.public,) if self._private else (str(error), error.public, error.subject))
        except WorkerLostError:
            return Failure(WorkerLostError, ())
        except OSError as error:
            return Failure(OSError, (error.errno, error.strerror or type(error).__name__))
        except Exception as error:
            return Failure(RuntimeError, (f"On a worker: {without_values(error)}",))

    def _load(self) -> tuple[Callable[..., Any], tuple]:
        try:
            return pickle.loads(self._work)
        except (ImportError, AttributeError) as error:
            raise cannot_load(error) from None


def cannot_load(error: BaseException) -> InputError:
    return InputError(f"The Dask cluster cannot load its task ({type(error).__name__}). {INSTALL}")


def without_values(error: BaseException) -> str:
    """An unexpected error's type and place. Its text may quote a subject's data."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"{type(error).__name__} at {places}"


def open_shards(token: str, sites: dict[str, Site], workspace: str, code: str, threads: int) -> None:
    from bnp_dask.engine.tls import isolate_failures  # Only a worker needs Tornado.

    isolate_failures()
    importlib.import_module(code)
    _shards[token] = ResidentShards(sites, workspace, threads)
    _rounds_done[token] = 0


def run_round(token: str, rounds_done: int, request: RoundRequest) -> PartialSums:
    if _rounds_done.get(token) != rounds_done:
        raise WorkerLostError
    _rounds_done[token] += 1
    return _shards[token].run(request)


def add_at_site(shards: list[Shard], *parts: PartialSums | Failure) -> PartialSums | Failure:
    failures = [part for part in parts if isinstance(part, Failure)]
    return failures[0] if failures else combine([a for a in parts if isinstance(a, PartialSums)], shards)


def close_shards(prefix: str) -> None:
    for token in [token for token in _shards if token.startswith(prefix)]:
        _shards.pop(token).close()
        del _rounds_done[token]
