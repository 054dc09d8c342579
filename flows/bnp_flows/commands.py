"""The `demo` and `study` commands. `--help` loads this, so each imports what it needs when it runs."""

from importlib.resources import files as package_files

from cyclopts import App

from bnp_dask.cli.shared import JsonFlag, Switch, say, show, show_json
from bnp_storage.errors import InputError

study = App(name="study", help="Refit and publish a study of several sites, once or every night.")


def demo(*, out: str = "bnp-demo", exports_only: Switch = False) -> None:
    """Simulate a three-site therapy cohort, and run its study with Prefect on a Dask cluster.

    Args:
        out: The folder for the simulated exports, the study file and its results.
        exports_only: Write the exports and the study file, and run nothing.
    """
    from bnp_flows.demo import run_demo

    run_demo(out, exports_only)


@study.command
def init(file: str = "study.toml", /) -> None:
    """Write a commented study file to edit."""
    from bnp_storage.io import files

    try:
        files.write_bytes(file, (package_files("bnp_flows") / "template.toml").read_bytes(), exclusive=True)
    except FileExistsError:
        raise InputError(f"{file} exists already. Choose another name.") from None
    say(f"Wrote {file}. Edit its sites and models, then: bnp-dask study run {file}")


@study.command
def run(file: str, /, *, accept: Switch = False) -> None:
    """Ingest each site, fit what has changed, check it and publish it.

    Args:
        file: The study file.
        accept: Publish even if a gate fails, or these data were rolled back.
    """
    from bnp_flows.attempts import told_if_failing
    from bnp_flows.launch import run_once
    from bnp_flows.study import Study

    with told_if_failing(file):
        opened = Study(file)
    run_once(opened, accept)


@study.command
def caseloads(file: str, /) -> None:
    """Write each therapist's page and their children's, from the publication in force."""
    from bnp_flows.caseloads import write_caseloads
    from bnp_flows.ledger import exclusively
    from bnp_flows.study import Study

    opened = Study(file)
    with exclusively(opened.store):
        show("\n".join(write_caseloads(opened)))


@study.command
def serve(file: str, /, *, port: int = 4200) -> None:
    """Run the study on its schedule, until stopped.

    Args:
        file: The study file.
        port: Of Prefect's UI on 127.0.0.1, unless PREFECT_API_URL names a server. 0 takes any free one.
    """
    from bnp_flows import launch
    from bnp_flows.study import Study

    launch.serve(Study(file), port)


@study.command
def status(file: str, /, *, as_json: JsonFlag = False) -> None:
    """List what the study has published, and what is in force."""
    from bnp_flows.ledger import Ledger
    from bnp_flows.study import Study
    from bnp_flows.wording import describe

    opened = Study(file)
    ledger = Ledger(opened.store)
    models = {model: ledger.status(model) for model in opened.models}
    attempt = ledger.last_attempt
    if as_json:
        return show_json(models | {"last_attempt": attempt and attempt.model_dump()})
    last = [str(attempt)] if attempt else []
    if ledger.current is None:
        return show(" ".join([f"{opened.name} has published nothing yet.", *last]))
    lines = []
    for one in ledger.state.publications:
        lines.append(f"{one.number}: {one.time}{' (in force)' * (one == ledger.current)}")
        lines += [f"   {line}" for line in describe(one)]
    lines += [f"{model.capitalize()}: {about['latest'] or 'no run yet'}" for model, about in models.items()]
    return show("\n".join([*lines, f"Report: {ledger.report(ledger.current.name)}", *last]))


@study.command
def rollback(file: str, /, *, to: int | None = None) -> None:
    """Put an earlier publication back in force. It stands until the data or settings change again.

    Args:
        file: The study file.
        to: Its number in `study status`. By default the one that the current one was built on.
    """
    from bnp_flows.caseloads import write_caseloads
    from bnp_flows.ledger import exclusively
    from bnp_flows.locations import settle
    from bnp_flows.store import has_caseloads
    from bnp_flows.study import Study

    opened = Study(file)
    with exclusively(opened.store) as ledger:
        target = ledger.roll_back(to)
        notes = settle(opened, ledger)
        if opened.file.caseloads or has_caseloads(opened.store):
            notes += write_caseloads(opened)
    show("\n".join([f"Publication {target.number} of {target.time} is in force.", *notes]))
