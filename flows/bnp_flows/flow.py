"""The night as a Prefect flow. Prefect stores what it is told, so it is told nothing about any subject."""

import re
import signal
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from bnp_dask.engine.progress import Progress
from bnp_flows.attempts import conclude, told_if_failing
from bnp_flows.faults import StageError, is_transient, public_words
from bnp_flows.night import Outcome, run_night
from bnp_flows.study import Study
from bnp_flows.wording import NOT_PUBLISHED

at_terminal: ContextVar[list[tuple[str, Exception]]] = ContextVar("at_terminal")
"""A caller at a terminal sets this to receive each stage's error in full, and then prints the result itself."""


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


def _crashed(flow: Any, flow_run: Any, state: State) -> None:
    conclude(flow_run.parameters["study_file"], "failed", "The run was interrupted, or its process was killed.")


def _leave_quietly(flow: Any, flow_run: Any, state: State) -> None:
    """A deployed run's process has only to exit now, and Ctrl-C would end that in Prefect's traceback."""
    if flow_run.deployment_id:
        signal.signal(signal.SIGINT, signal.SIG_IGN)


@flow(
    name="bnp-dask-study",
    persist_result=False,
    on_crashed=[_crashed],
    on_completion=[_leave_quietly],
    on_failure=[_leave_quietly],
)
def study_flow(study_file: str, accept: bool = False) -> State:
    """Ingest each site, fit, check, update the plans, report and publish.

    Args:
        study_file: The study's TOML file.
        accept: Publish even if a gate fails.
    """
    name = "study"
    try:
        with told_if_failing(study_file):
            study = _guarded("read the study file", lambda: Study(study_file))
        name = study.name
        outcome = _guarded("start", lambda: _night(study, accept))
    except StageError as error:
        lines, final = [NOT_PUBLISHED, str(error)], Failed
    else:
        lines, final = outcome.lines, Completed
    get_run_logger().info(" ".join(lines))
    _print_if_unattended(lines)
    key = "-".join(["study", *re.findall("[a-z0-9]+", name.lower())])
    create_markdown_artifact("\n\n".join([f"# {name}", *lines]), key=key, description=lines[0])
    return final(message="\n".join(lines))
