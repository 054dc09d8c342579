"""Erasing a subject from a study: from their site's cohorts, and from every run that lists them."""

from bnp_dask.engine.shards import POOLED
from bnp_dask.erasure import erase_from_run, run_holds
from bnp_flows import store
from bnp_flows.homes import call_at, home_of, store_of
from bnp_flows.ledger import exclusively
from bnp_flows.study import Study
from bnp_storage import commits, erase, files
from bnp_storage.cohort import open_store
from bnp_storage.errors import InputError
from bnp_storage.labels import clean_label, listed
from bnp_storage.withdrawn import Withdrawn


def erase_from_study(study_file: str, subject: str, site: str | None) -> dict[str, int]:
    study, subject = Study(study_file), clean_label(subject)
    with exclusively(study.store):
        home, site = _locate(study, subject, site)
        return call_at(study, home, erase_at_site, store_of(study, home), subject, site)


def _locate(study: Study, subject: str, site: str | None) -> tuple[str, str]:
    """The id is sent to a site that keeps its rows only if the user names that site."""
    pooled = files.names(files.join(study.store, "cohorts"))
    if site in study.sites:
        return home_of(study, site), site
    if site and site not in pooled:  # A site that has left the study file is still in the old runs.
        raise InputError(f"The study has no site '{site}'. Its sites are {listed(list(study.sites))}.")
    found = [site] if site else [name for name in pooled if knows(study.store, subject, name)]
    if len(found) > 1:
        raise InputError(f"The id '{subject}' is used at the sites {listed(found)}. Choose one with --site.")
    if not found:
        raise InputError(
            f"No pooled site has a subject '{subject}'. Check the id, or name a site that keeps its rows with --site."
        )
    return POOLED, found[0]


def _runs(address: str) -> list[str]:
    folders = [files.join(address, "runs", model) for model in store.MODELS]
    return [files.join(folder, name) for folder in folders for name in store.numbered(folder)]


def _is_whole(run: str) -> bool:
    return files.exists(files.join(run, store.STAGED))


def knows(address: str, subject: str, site: str) -> bool:
    """One who has left the exports is still in old runs, and an interrupted erasure must finish."""
    for cohort in (store.cohort_folder(address, site, model) for model in store.MODELS):
        versions = (open_store(cohort, commit) for commit in commits.history(cohort))
        if Withdrawn(cohort).holds(subject, site) or any(erase.sites_of(v, subject, site) for v in versions):
            return True
    return any(run_holds(run, subject, site) for run in _runs(address) if _is_whole(run))


def erase_at_site(address: str, subject: str, site: str) -> dict[str, int]:
    if not knows(address, subject, site):
        problem = "Check the id: case and leading zeros matter."
        raise InputError(f"{site} has no subject '{subject}'. {problem}", f"{site} has no such subject. {problem}")
    cohorts = [store.cohort_folder(address, site, model) for model in store.MODELS]
    versions = sum(erase.erase(cohort, subject, site, missing_ok=True) for cohort in cohorts)
    store.drop_work(address)
    runs = 0
    for run in _runs(address):
        if _is_whole(run):
            runs += erase_from_run(run, subject, site)
        else:
            files.remove(run)  # Half a copy, which was never published.
    return {"versions": versions, "runs": runs}
