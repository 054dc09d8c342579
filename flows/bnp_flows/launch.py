"""Starting the flow from a terminal: once, or on the study's schedule."""

import os
from contextlib import ExitStack

from bnp_dask.cli.shared import say, show
from bnp_flows.attempts import told_if_failing
from bnp_flows.faults import is_transient, public_words
from bnp_flows.notify import check_addresses
from bnp_flows.server import prefect_api
from bnp_flows.study import Study
from bnp_flows.wording import NOT_PUBLISHED
from bnp_storage.errors import InputError, UserError


def run_once(study: Study, accept: bool = False) -> None:
    with ExitStack() as stack:
        with told_if_failing(study.path):
            stack.enter_context(prefect_api())
        from bnp_flows import flow

        faults: list[tuple[str, Exception]] = []
        flow.at_terminal.set(faults)
        state = flow.study_flow(study.path, accept, return_state=True)
    if state.is_completed():
        return show(state.message or "")
    if not faults:
        raise UserError(f"The flow ended as {state.name}. {state.message}")
    stage, error = faults[-1]
    if not isinstance(error, UserError | OSError) and not is_transient(error):
        raise error
    reason = str(error) if isinstance(error, UserError) else public_words(error)
    raise UserError(f"{NOT_PUBLISHED} Could not {stage}. {reason}")


def serve(study: Study, port: int) -> None:
    schedule = study.file.schedule
    if schedule is None:
        raise InputError(f'{study.path}: `schedule` is missing. Add `[schedule]` with `cron = "0 2 * * *"`.')
    check_addresses(study.file.notify)
    chosen_login = "PREFECT_API_AUTH_STRING" in os.environ
    with prefect_api(ui_port=port) as embedded:
        from prefect.schedules import Cron
        from prefect.types.entrypoint import EntrypointType

        from bnp_flows.flow import study_flow

        try:
            cron = Cron(schedule.cron, timezone=schedule.timezone, active=True)
        except ValueError as error:
            raise InputError(f"{study.path}: `schedule.cron`: {error}.") from None
        say(f'Serving {study.name} at "{schedule.cron}", {schedule.timezone}. Ctrl-C stops it.')
        if embedded:
            login = "PREFECT_API_AUTH_STRING" if chosen_login else os.environ["PREFECT_API_AUTH_STRING"]
            say(f"Prefect's UI: {os.environ['PREFECT_API_URL'].removesuffix('/api')} (log in with {login})")
        study_flow.serve(
            study.name,
            schedule=cron,
            parameters={"study_file": study.path},
            limit=1,
            global_limit=1,
            print_starting_message=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
