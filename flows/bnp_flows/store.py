"""A study's folders. The coordinator's store and that of a site which keeps its rows share this layout.

owner.json                     which study, and which site
cohorts/<site>/<model>/        what was ingested
work/<model>-<key>/            the run being made, and its checkpoints
runs/<model>/<n>-<random>/     a published run
linked/<model>/                the rows of sites between which children moved, while they are fitted
caseloads/<site>/              therapists' and children's pages
latest.json                    the runs in force
"""

import re
from collections.abc import Collection
from contextlib import suppress

from bnp_dask.engine.shards import POOLED
from bnp_dask.models import MODELS
from bnp_dask.runs.run import SUMMARY
from bnp_storage.errors import StoreError
from bnp_storage.io import files
from bnp_storage.io.disk import DRAFT
from bnp_storage.stores import checked, commits
from bnp_storage.stores.cohort import is_cohort, prune

OWNER, LATEST = "owner.json", "latest.json"
REPORTS, REPORT, SITE_NAMES = "reports", "report.html", "site-names.json"
CASELOADS, ATTEMPT, SYLLABUS = "caseloads", "last-attempt.json", "syllabus.csv"
FOLDERS = ("cohorts", "work", "runs", "commits", "linked", REPORTS)
OURS = ".bnp-dask"
"""Marks a folder of caseloads as written by a study."""
STAGED = ".whole"
"""Written last in a copy of a run. A site's part of a run has no summary to say so."""


def cohort_folder(store: str, site: str, model: str) -> str:
    return files.join(store, "cohorts", site, model)


def work_folder(store: str, model: str, key: str) -> str:
    return files.join(store, "work", f"{model}-{key}")


def linked_folder(store: str, model: str) -> str:
    return files.join(store, "linked", model)


def run_folder(store: str, model: str, name: str) -> str:
    return files.join(store, "runs", model, name)


def sites_in(store: str) -> list[str]:
    """Every name under which a site's rows were ever ingested here."""
    folder = files.join(store, "cohorts")
    return [name for name in files.names(folder) if set(files.names(files.join(folder, name))) & set(MODELS)]


def numbered(folder: str) -> dict[str, int]:
    """The entries that are named after a commit, with its number."""
    ours = re.compile(r"[0-9]{6}-[0-9a-f]{12}(\.html)?")
    return {name: int(name[:6]) for name in files.names(folder) if ours.fullmatch(name)}


def _has_our_pointer(store: str) -> bool:
    with suppress(StoreError, FileNotFoundError, IsADirectoryError):
        latest = files.read_json(files.join(store, LATEST))
        return isinstance(latest, dict) and all(str(run).startswith(f"runs/{m}/") for m, run in latest.items())
    return False


def check_ours(store: str, site: str) -> None:
    """Refuse a folder in which a study would replace or delete what it did not write."""
    files.check_writable(store)
    present, published, pointer = set(files.names(store)), bool(commits.numbers(store)), _has_our_pointer(store)
    taken = set() if pointer or published else present & {LATEST}
    if site == POOLED and not published:
        taken |= present & {REPORT}
    if not (OWNER in present or published or pointer):
        taken |= {name for name in FOLDERS if files.names(files.join(store, name))} | (present & {SITE_NAMES})
    if taken:
        raise StoreError(
            f"{store} holds {', '.join(sorted(taken))}, which no study is known to have written. "
            "Choose a new or empty folder as `store`."
        )


def claim(store: str, study: str, site: str) -> None:
    """Old runs are deleted from a store, so two studies or two sites must never share one."""
    address, owner = files.join(store, OWNER), {"study": study, "site": site}
    if not files.exists(address):
        check_ours(store, site)
        with suppress(FileExistsError):
            files.write_json(address, owner, exclusive=True)
    if files.read_json(address) != owner:
        raise StoreError(
            f"{store} belongs to another study or site. Choose another `store`, "
            f"or correct its {OWNER} if you have only changed a name."
        )


def drop_work(store: str, models: Collection[str] = MODELS, spared: str | None = None) -> None:
    for name in files.names(files.join(store, "work")):
        found = re.fullmatch(r"(\w+)-([0-9a-f]{24})", name)
        if found and found[1] in models and found[2] != spared:
            files.remove(files.join(store, "work", name))


def drop_linked(store: str) -> None:
    for model in MODELS:
        files.remove(linked_folder(store, model))


def has_caseloads(store: str) -> bool:
    return files.exists(files.join(store, CASELOADS, OURS))


def claim_caseloads(store: str) -> str:
    folder = files.join(store, CASELOADS)
    if files.names(folder) and not has_caseloads(store):
        raise StoreError(f"{folder} holds files that the study did not write. Move them away.")
    files.write_bytes(files.join(folder, OURS), b"")
    return folder


def drop_caseloads(store: str, spared: Collection[str] = ()) -> None:
    """The pages, whole or half written. Anything else that people have put beside them stays."""

    def clear(folder: str) -> None:
        system, _ = files.locate(folder)
        for name in files.names(folder):
            address = files.join(folder, name)
            if system.isdir(files.locate(address)[1]):
                clear(address)
                if not files.names(address):
                    files.remove(address)
            elif (".html" in name or DRAFT.fullmatch(name)) and address not in spared:
                files.remove(address)

    if has_caseloads(store):
        clear(files.join(store, CASELOADS))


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
    drop_linked(store)
    for model in MODELS:
        remove_unnamed(files.join(store, "runs", model), kept.get(model, ()), number)
        for site in sites_in(store):
            if is_cohort(cohort := cohort_folder(store, site, model)):
                prune(cohort, keep=1)
