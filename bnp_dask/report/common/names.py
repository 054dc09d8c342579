"""What the groups are called, and the dates on a page. Both ride on a copy of the model, which every figure takes."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import xarray as xr

from bnp_dask.patterns.syllabus import Syllabus
from bnp_dask.report.common.pages import pages_of
from bnp_dask.runs.summary import model_of, summary_in
from bnp_dask.wording import counted, joined
from bnp_storage.errors import InputError

NAMES, PUBLICATION = "names", "publication"


def presented(
    tree: xr.DataTree,
    syllabus: Syllabus | None = None,
    names: Mapping[Any, str] | None = None,
    publication: str | None = None,
) -> xr.DataTree:
    """The user's `names` come before those that the tree has, and those before the derived ones."""
    derived, copy = tree.attrs.get(NAMES) or pages_of(tree).names(tree, syllabus), tree.copy()
    given = {str(key).strip(): name for key, name in (names or {}).items()}
    if unknown := sorted(given.keys() - set(map(str, derived))):
        has = f"It has {joined(derived)}." if derived else "It has none."
        raise InputError(f"The run has no {model_of(tree).noun} {unknown[0]} to name. {has}")
    chosen = {key: given.get(str(key)) or name for key, name in derived.items()}
    copy.attrs = tree.attrs | {NAMES: chosen} | ({PUBLICATION: publication} if publication else {})
    return copy


def names_in(tree: xr.DataTree) -> dict[int, str]:
    return tree.attrs.get(NAMES) or pages_of(tree).names(tree, None)


def labels(tree: xr.DataTree) -> dict[int, str]:
    """For a table or an axis. The number is what the CSV files use."""
    return {key: f"{key} · {name}" for key, name in names_in(tree).items()}


def called(tree: xr.DataTree, ids: Iterable[Any]) -> str:
    """For a sentence: `patterns 1 (Speaking) and 2 (Play)`."""
    names = names_in(tree)
    each = [f"{key} ({names[key]})" for key in ids]
    return f"{counted(len(each), model_of(tree).noun).split()[1]} {joined(each, 6)}"


def key_to(tree: xr.DataTree) -> str:
    """For the caption of a figure that has room only for numbers."""
    return f" {'; '.join(labels(tree).values())}." * (len(names_in(tree)) > 1)


def dateline(*trees: xr.DataTree) -> str:
    """The data's date is that of the newest file. A run from before dates were kept has only today's."""
    dates = [summary_in(tree).get("dates", {}) for tree in trees]
    parts = [
        f"{word} {joined(days)}"
        for word, key in (("Data of", "data"), ("Fitted on", "fitted"))
        if (days := sorted({day for one in dates if (day := one.get(key))}))
    ]
    parts += {tree.attrs[PUBLICATION] for tree in trees if PUBLICATION in tree.attrs}
    return " · ".join([*parts, f"Page written on {date.today()}"])
