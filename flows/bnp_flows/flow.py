"""The night as a Prefect flow. Prefect stores what it is told, so it is told nothing about any subject."""

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from bnp_dask.engine.progress import Progress
from bnp_flows.faults import is_transient, public_words
from bnp_flows.night import Outcome, run_night
from bnp_flows.study import Study
from bnp_flows.wording import describe

at_terminal: ContextVar[list[tuple[str, Exception]]] = ContextVar("at_terminal")
"""A caller at a terminal sets this to receive each stage's error in full, and then prints the result itself."""


class StageError(Exception):
    """A failure in words that are safe to store."""


class TransientError(StageError):
    """Worth another try."""


def _guarded(name: str, work: Callable[[], Any]) -> Any:
    try:
        return work()
    except StageError:
        raise
    except Exception as error:
        at_terminal.get([]).append((name, error))
        clean = (TransientError if is_transient(error) else StageError)(f"Could not {name}. {public_words(error)}")
    raise clean  # Inside the `except`, it would carry the original with it.


def _worth_retrying(_task: Any, _run: Any, state: State) -> bool:
    return isinstance(state.result(raise_on_failure=False), TransientError)


def _night(study: Study, accept: bool) -> Outcome:
    progress = Progress()

    def stage(name: str, work: Callable[[], Any]) -> Any:
        # In a closure, the work and its result stay out of Prefect's sight.
        results = []

        @task(
            name=name,
            task_run_name=name,
            retries=study.file.retries,
            retry_delay_seconds=study.file.retry_seconds,
            retry_condition_fn=_worth_retrying,
            cache_policy=NO_CACHE,
            persist_result=False,
        )
        def attempt() -> None:
            progress.say(f"{study.name}: {name}")
            try:
                results.append(_guarded(name, work))
            except TransientError as error:
                progress.say(str(error))
                raise

        attempt()
        return results[0]

    return run_night(study, stage, progress, accept)


def _print_if_unattended(lines: list[str]) -> None:
    """Apart from the flow, which `serve` pickles with the globals that it names. A ContextVar cannot be."""
    if at_terminal.get(None) is None:
        Progress().say("\n".join(lines))


@flow(name="bnp-dask-study", persist_result=False)
def study_flow(study_file: str, accept: bool = False) -> State:
    """Ingest each site, fit, check, update the plans, report and publish.

    Args:
        study_file: The study's TOML file.
        accept: Publish even if a site's data has shrunk or the new model fits worse.
    """
    name = "study"
    try:
        study = _guarded("read the study file", lambda: Study(study_file))
        name = study.name
        outcome = _guarded("start", lambda: _night(study, accept))
    except StageError as error:
        lines, final = ["Nothing was published.", str(error)], Failed
    else:
        lines, final = ["Nothing has changed, so nothing was published."], Completed
        if outcome.publication:
            lines = [f"Published number {outcome.publication.number}.", *describe(outcome.publication)]
        lines += outcome.notes
    get_run_logger().info(" ".join(lines))
    _print_if_unattended(lines)
    key = "-".join(["study", *re.findall("[a-z0-9]+", name.lower())])
    create_markdown_artifact("\n\n".join([f"# {name}", *lines]), key=key, description=lines[0])
    return final(message="\n".join(lines))
