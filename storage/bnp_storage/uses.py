"""The runs that were fitted from a cohort, so that erasing a subject can reach them."""

from contextlib import suppress

from bnp_storage import files
from bnp_storage.digests import digest

FOLDER = "uses"


def note_use(cohort: files.Address, run: str) -> None:
    name = digest(run.encode())
    with suppress(OSError):  # Whoever may only read a cohort may still fit it.
        files.write_json(files.join(cohort, FOLDER, f"{name}.json"), {"format": files.FORMAT, "run": run})


def uses(cohort: files.Address) -> list[str]:
    names = [name for name in files.names(files.join(cohort, FOLDER)) if name.endswith(".json")]
    return [files.read_json(files.join(cohort, FOLDER, name))["run"] for name in names]
