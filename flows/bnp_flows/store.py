"""A study's folders. The coordinator's store and that of a site which keeps its rows share this layout.

owner.json                     which study, and which site
cohorts/<site>/<model>/        what was ingested
work/<model>-<key>/            the run being made, and its checkpoints
runs/<model>/<n>-<random>/     a published run
latest.json                    the runs in force
"""

import re
from collections.abc import Collection
from contextlib import suppress

from bnp_dask.runs import SUMMARY
from bnp_storage import checked, files
from bnp_storage import cohort as cohorts
from bnp_storage.errors import StoreError

MODELS = ("patterns", "trajectories")
OWNER, LATEST = "owner.json", "latest.json"
STAGED = ".whole"
"""Written last in a copy of a run. A site's part of a run has no summary to say so."""


def cohort_folder(store: str, site: str, model: str) -> str:
    return files.join(store, "cohorts", site, model)


def work_folder(store: str, model: str, key: str) -> str:
    return files.join(store, "work", f"{model}-{key}")


def run_folder(store: str, model: str, name: str) -> str:
    return files.join(store, "runs", model, name)


def numbered(folder: str) -> dict[str, int]:
    """The entries that are named after a commit, with its number."""
    return {name: int(name[:6]) for name in files.names(folder) if re.match(r"\d{6}-[0-9a-f]{12}", name)}


def claim(store: str, study: str, site: str) -> None:
    """Old runs are deleted from a store, so two studies or two sites must never share one."""
    address, owner = files.join(store, OWNER), {"study": study, "site": site}
    if not files.exists(address):
        with suppress(FileExistsError):
            files.write_json(address, owner, exclusive=True)
    if files.read_json(address) != owner:
        raise StoreError(
            f"{store} belongs to another study or site. Choose another `store`, "
            f"or delete its {OWNER} if you have only changed a name."
        )


def drop_work(store: str, models: Collection[str] = MODELS, but: str | None = None) -> None:
    for name in files.names(files.join(store, "work")):
        found = re.fullmatch(r"(\w+)-([0-9a-f]{24})", name)
        if found and found[1] in models and found[2] != but:
            files.remove(files.join(store, "work", name))


def stage_run(work: str, run: str) -> None:
    """Copy a finished run to a folder that nobody else writes, and read the copy back."""
    files.copy_tree(work, run, last=SUMMARY)
    for name in files.names(run):
        if name.endswith(".zarr"):
            checked.verify(files.join(run, name))
    files.write_bytes(files.join(run, STAGED), b"")


def remove_unnamed(folder: str, kept: Collection[str], number: int) -> None:
    """What a later commit than `number` would name may still be being written."""
    for name, made_for in numbered(folder).items():
        if name not in kept and made_for <= number:
            files.remove(files.join(folder, name))


def settle(store: str, latest: dict[str, str], kept: dict[str, list[str]], number: int) -> None:
    """Bring a store into line with commit `number`."""
    files.write_json(files.join(store, LATEST), {m: f"runs/{m}/{name}" for m, name in latest.items()})
    drop_work(store)
    for model in MODELS:
        remove_unnamed(files.join(store, "runs", model), kept.get(model, ()), number)
        for site in files.names(files.join(store, "cohorts")):
            if cohorts.is_cohort(cohort := cohort_folder(store, site, model)):
                cohorts.prune(cohort, keep=1)
