"""Erasing a subject from a study: from their site's cohorts, and from every run that lists them."""

from contextlib import suppress
from itertools import product

from bnp_dask.engine.shards import POOLED
from bnp_dask.erasure.everywhere import outside_files
from bnp_dask.erasure.from_runs import erase_from_run, model_keeps_a_trace, run_holds
from bnp_dask.erasure.result import Erasure
from bnp_dask.models import MODELS
from bnp_dask.runs.run import SUBJECTS
from bnp_flows import store, transfers
from bnp_flows.caseloads import write_caseloads
from bnp_flows.ledger import Ledger, exclusively
from bnp_flows.locations import call_at, location_of, store_of
from bnp_flows.renames import Names
from bnp_flows.study import Study
from bnp_storage.erasure import at_several_sites, erase, sites_of
from bnp_storage.errors import InputError, StoreError, UserError
from bnp_storage.io import files
from bnp_storage.labels import clean_label, listed
from bnp_storage.stores import commits
from bnp_storage.stores.cohort import open_store, open_stores
from bnp_storage.stores.ragged import Ragged
from bnp_storage.stores.withdrawn import Withdrawn


def erase_from_study(study_file: str, subject: str, site: str | None) -> Erasure:
    study, subject = Study(study_file), clean_label(subject)
    if not files.exists(study.store):
        raise StoreError(f"The study's store, {study.store}, is not there. Nothing was erased.")
    with exclusively(study.store) as ledger:
        names, pooled = Names.of(study, ledger), store.sites_in(study.store)
        named, site = bool(site), _locate(study, names, pooled, subject, site)
        aliases = names.aliases(site, sorted({site, *pooled}))
        location = location_of(study, site) if named and site in study.sites else POOLED
        here = [name for name in aliases if name in pooled or location == POOLED]
        links = transfers.stated_links(study.store, pooled)
        others = transfers.same_child(links, [(name, subject) for name in here])[len(here) :]
        # A link goes with the row that states it, so the farthest go first, and a repeat finds the rest.
        results = [_erase_under(study.store, other, [at]) for at, other in reversed(others) if at in pooled]
        results.append(_erase_under(study.store, subject, here))
        if location != POOLED:
            results.append(call_at(study, location, erase_at_site, store_of(study, location), subject, site))
        else:
            if unasked := [
                name for name in names.aliases(site, list(study.sites)) if location_of(study, name) != POOLED
            ]:
                raise StoreError(
                    f"The subject may also be in the store of {listed(unasked)}. Name that with --site and erase again."
                )
            _check_all_pooled(study, ledger, site)
        for at in {POOLED, location} if any(results) else ():
            with suppress(UserError, OSError):  # The pages are gone, and the next night writes them again.
                if call_at(study, at, store.has_caseloads, store_of(study, at)):
                    write_caseloads(study, [at])
    if not (done := [result for result in results if result]):
        problem = "Check the id: case and leading zeros matter."
        raise InputError(f"{site} has no subject '{subject}'. {problem}", f"{site} has no such subject. {problem}")
    return Erasure(
        versions=sum(result["versions"] for result in done),
        runs=sum(result["runs"] for result in done),
        outside=sorted({file for result in done for file in result["outside"]}),
    )


def _locate(study: Study, names: Names, pooled: list[str], subject: str, site: str | None) -> str:
    """The id is sent to a site that keeps its rows only if the user names that site."""
    if site:
        if site not in {*study.sites, *pooled}.union(*names.together):  # One that has left is still in old runs.
            raise InputError(f"The study has no site '{site}'. Its sites are {listed(list(study.sites))}.")
        return site
    found = [name for name in pooled if knows(study.store, subject, name)]
    if any(names.aliases(name, found) != found for name in found):
        raise at_several_sites(subject, found)
    if not found:
        remedy = "Check the id, or name a site that keeps its rows with --site."
        raise InputError(f"No pooled site has a subject '{subject}'. {remedy}", f"No such subject. {remedy}")
    return next((name for name in found if name in study.sites), found[0])


def _check_all_pooled(study: Study, ledger: Ledger, site: str) -> None:
    """A kept run may date from when the site had a store of its own, which the study file no longer names."""
    entries = {(m, run.name) for one in ledger.state.publications for m, run in one.runs.items() if site in run.sizes}
    for model, name in sorted(entries):
        if not files.exists(run := store.run_folder(study.store, model, name)):
            continue
        subjects = files.join(run, SUBJECTS)
        # Erasing a site's last subject takes its name out of the run, but leaves its cohort.
        was_here = files.exists(subjects) and site in {entry.name for entry in Ragged(subjects).sites}
        if not was_here and not _is_emptied(store.cohort_folder(study.store, site, model)):
            raise StoreError(
                f"{site} kept its rows in a store of its own, which was not reached. Put its `scheduler` and "
                "`store` back in the study file, and erase again."
            )


def _is_emptied(cohort: str) -> bool:
    latest = commits.latest(cohort)
    return latest is not None and not open_store(cohort, latest).n_subjects


def _runs(address: str) -> list[str]:
    """With any whole copy that lies among them."""
    found = []
    for folder in (files.join(address, "runs", model) for model in MODELS):
        ours = store.numbered(folder)
        found += [run for name in files.names(folder) if _is_whole(run := files.join(folder, name)) or name in ours]
    return found


def _is_whole(run: str) -> bool:
    return files.exists(files.join(run, store.STAGED))


def knows(address: str, subject: str, site: str) -> bool:
    """One who has left the exports is still in old runs, and an interrupted erasure must finish."""
    for cohort in (store.cohort_folder(address, site, model) for model in MODELS):
        if Withdrawn(cohort).holds(subject, site) or any(sites_of(v, subject, site) for v in open_stores(cohort)):
            return True
    return any(run_holds(run, subject, site) for run in _runs(address) if _is_whole(run))


def erase_at_site(address: str, subject: str, site: str) -> Erasure | None:
    """In a site's own store, every name is that site's."""
    if not files.exists(files.join(address, store.OWNER)) and not store.sites_in(address):
        raise StoreError(f"The store of {site}, {address}, is not there. Check `store` and its disk, and erase again.")
    return _erase_under(address, subject, sorted({site, *store.sites_in(address)}))


def _erase_under(address: str, subject: str, sites: list[str]) -> Erasure | None:
    """From one store, under each name of the subject's site. None if it never had them."""
    if not any(knows(address, subject, site) for site in sites):
        return None
    for site, model in product(sites, MODELS):  # First of all, so that no night brings them back meanwhile.
        Withdrawn(store.cohort_folder(address, site, model)).add(subject, site)
    store.drop_caseloads(address)
    store.drop_linked(address)
    store.drop_work(address)
    runs = 0
    for run in _runs(address):
        if _is_whole(run):
            runs += any([erase_from_run(run, subject, site) for site in sites])  # noqa: C419 (no short cut)
        else:
            files.remove(run)  # Half a copy, which was never published.
    cohorts = [(store.cohort_folder(address, site, model), site) for site in sites for model in MODELS]
    versions = sum(erase(cohort, subject, site, missing_ok=True) for cohort, site in cohorts)
    kept = _runs(address)
    if left := [run for run in kept if any(run_holds(run, subject, site) for site in sites)]:
        raise StoreError(f"The subject is still in {listed(left)}. Erase again.")
    if naming := [run for run in kept if model_keeps_a_trace(run)]:
        raise StoreError(
            f"The subject's rows are erased, but a task or a level that only they had is named in {listed(naming)}. "
            "Run the study with `keep = 1`, which replaces those runs, and erase again."
        )
    outside = {file for run in kept for file in outside_files(run, subject)}
    return {"versions": versions, "runs": runs, "outside": sorted(outside)}
