"""Sites that may be one site under two names: any two that were never in the study together.

A subject who was erased under one such name must be gone under all.
"""

from dataclasses import dataclass

from bnp_dask.models import MODELS
from bnp_flows import store
from bnp_flows.ledger import Ledger
from bnp_flows.study import Study
from bnp_storage.io import files
from bnp_storage.stores.withdrawn import Lists, Withdrawn


@dataclass(frozen=True)
class Names:
    together: list[list[str]]
    """Each set of names that the study file has had."""

    @classmethod
    def of(cls, study: Study, ledger: Ledger) -> Names:
        address = files.join(study.store, store.SITE_NAMES)
        noted = files.read_json(address)["together"] if files.exists(address) else []
        published = [{site for run in one.runs.values() for site in run.sizes} for one in ledger.state.publications]
        return cls([list(names) for names in sorted({tuple(sorted(s)) for s in (*noted, *published, study.sites)})])

    def save(self, address: str) -> None:
        files.write_json(files.join(address, store.SITE_NAMES), {"format": files.FORMAT, "together": self.together})

    def aliases(self, site: str, known: list[str]) -> list[str]:
        """Those of `known` that may be this site, its own name among them."""
        others = {name for names in self.together if site in names for name in names} - {site}
        return [name for name in known if name not in others]


def erased_under(address: str, sites: list[str]) -> Lists:
    cohorts = [store.cohort_folder(address, site, model) for site in sites for model in MODELS]
    found: Lists = {}
    for cohort in cohorts:
        for key, subjects in Withdrawn(cohort).lists().items():
            found.setdefault(key, set()).update(subjects)
    return found


def keep_out(address: str, site: str, erased: Lists, own_store: bool) -> None:
    """In a site's own store, every name is that site's."""
    earlier = erased_under(address, [name for name in store.sites_in(address) if name != site]) if own_store else {}
    for model in MODELS:
        for lists in filter(None, (erased, earlier)):
            Withdrawn(store.cohort_folder(address, site, model)).adopt(lists)
