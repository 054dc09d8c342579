"""The `bnp-dask` command: parse, call, print. Each command imports what it needs when it runs."""

import gc
import os
import signal
import sys

from bnp_dask.machine import collect_garbage_seldom
from bnp_storage.errors import UserError


def main() -> None:
    from bnp_dask.cli.app import app  # Not at the top, since the added commands import this package.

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
