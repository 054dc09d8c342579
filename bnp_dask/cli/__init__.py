"""The `bnp-dask` command: parse, call, print. Each command imports what it needs when it runs."""

import gc
import os
import signal
import sys
from importlib.metadata import entry_points, version

from cyclopts import App, Parameter

from bnp_dask.cli import data, fit, report, results
from bnp_dask.machine import collect_garbage_seldom
from bnp_storage.errors import UserError

app = App(
    name="bnp-dask",
    help="Find subgroups in therapy and clinical cohorts.",
    version=lambda: version("bnp-dask"),
    suppress_keyboard_interrupt=False,
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)
for command in (
    fit.fit,
    data.simulate,
    data.ingest,
    data.inspect,
    data.erase,
    results.assign,
    results.predict,
    results.plan,
    results.relate,
    report.report,
    report.prior,
):
    app.command(command)
for plugin in entry_points(group="bnp_dask.commands"):
    app.command(plugin.load(), name=plugin.name)


def main() -> None:
    collect_garbage_seldom()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that clusters and scratch files are cleared up
    try:
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}.")
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes from the last checkpoint.", file=sys.stderr)
        sys.exit(130)
    finally:
        gc.freeze()  # Spares the search for garbage as Python exits.
