"""`bnp-dask erase`."""

from importlib.metadata import entry_points
from typing import Annotated

from cyclopts import Parameter

from bnp_dask.cli.shared import JsonFlag, is_study, show, show_json


def erase(
    store: str,
    subject: Annotated[str, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    site: str | None = None,
    forget: tuple[str, ...] = (),
    as_json: JsonFlag = False,
) -> None:
    """Erase a subject from every stored version and run, and keep them out of later ingests.

    Args:
        store: A cohort, a run folder or a study file.
        subject: The subject's id.
        site: The subject's site, if the id is used at several.
        forget: A run that was made from this store, and has since been deleted or moved away.
    """
    from bnp_dask.erasure.everywhere import erase_subject
    from bnp_dask.erasure.result import describe
    from bnp_storage.errors import InputError

    if not is_study(store):
        result = erase_subject(store, subject, site, forget)
    elif forget:
        raise InputError("--forget is for a cohort or a run. A study keeps its own list of runs.")
    else:
        result = entry_points(group="bnp_dask.erasers")["study"].load()(store, subject, site)
    return show_json(result) if as_json else show(describe(result))
