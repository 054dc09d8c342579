"""From what the user named to open tables."""

import codecs
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import pandas as pd
from fsspec.core import has_magic

from bnp_storage.errors import InputError, UserError
from bnp_storage.io import files
from bnp_storage.io.digests import digest_file
from bnp_storage.labels import pairs_of
from bnp_storage.layout import Layout
from bnp_storage.tables import statistics, typed
from bnp_storage.tables.conditions import Condition, conditions_of
from bnp_storage.tables.delimited import COMPRESSIONS, DelimitedTable
from bnp_storage.tables.table import Name, Table

Source = Any
"""A path, URL or glob, a DataFrame, an xarray object, or a list of these."""

WORKBOOKS = ("xlsx", "xlsm", "xlsb", "xls", "ods")


def open_tables(source: Source, layout: Layout, expected: Sequence[str], blank_subjects: bool = False) -> list[Table]:
    """`expected` names columns that the header may hold, which tells it from the rows around it.

    With `blank_subjects`, an array's subject who has no value is not taken for padding.
    """
    _check_settings(layout)
    parts = _parts(source)
    if not parts:
        raise InputError("No input was given. Name at least one file.")
    renamed = pairs_of(layout.rename, "rename", "OLD=NEW")
    expected = [*expected, *(old for old, _ in renamed)]
    tables = [_open_object(part, layout, blank_subjects) for part in parts if not isinstance(part, str | os.PathLike)]
    named = [str(part) for part in parts if isinstance(part, str | os.PathLike)]
    addresses = list({files.absolute(address): address for part in named for address in _expand(part)}.values())
    places = {address: place for place, address in enumerate(sorted(addresses), 1)}
    is_plain = len(parts) == 1 and addresses == named and not layout.subject_from_name
    for address in addresses:
        shown = _without_secrets(address)
        name = Name(shown, shown if is_plain else f"Input file {places[address]} of {len(addresses)} by name")
        tables.append(_open_file(address, name, layout, expected))
    for table in tables:
        _as_asked(table, renamed, conditions_of(layout.where))
    return tables


def _as_asked(table: Table, renamed: list[tuple[str, str]], conditions: list[Condition]) -> None:
    """Either is for whichever tables have the column, under its old name or its new one."""
    places = [table.find(condition.column) for condition in conditions]
    new_names = {table.find(old): new for old, new in renamed}
    table.header = [new_names.get(position, name) for position, name in enumerate(table.header)]
    places = [table.find(one.column) if at is None else at for at, one in zip(places, conditions, strict=True)]
    table.conditions = [(at, one) for at, one in zip(places, conditions, strict=True) if at is not None]


def _parts(source: Source) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def file_digests(source: Source) -> list[tuple[str, str]] | None:
    """Each file's name and content. None if the source is not all files that can be read."""
    if all(isinstance(part, str | os.PathLike) for part in _parts(source)):
        with suppress(OSError):
            return [(os.path.basename(at), digest_file(at)) for part in _parts(source) for at in _expand(str(part))]
    return None


def last_saved(source: Source) -> datetime | None:
    """Of the newest file. None for data in memory, or on a server that does not say."""
    named = [at for part in _parts(source) if isinstance(part, str | os.PathLike) for at in _expand(str(part))]
    with suppress(NotImplementedError):
        return max((system.modified(path) for system, path in map(files.locate, named)), default=None)
    return None


def _without_secrets(address: str) -> str:
    return address if files.is_local(address) else re.sub(r"(?<=//)[^/]*@|\?\w+=.*", "", address)


def file_name(table: Table) -> str:
    return os.path.basename(table.name.shown)


def file_stem(table: Table) -> str:
    stem, extension = os.path.splitext(file_name(table))
    return os.path.splitext(stem)[0] if extension[1:].lower() in COMPRESSIONS else stem


def _check_settings(layout: Layout) -> None:
    if layout.decimal not in (None, ".", ","):
        raise InputError(f"--decimal is '.' or ',', not '{layout.decimal}'.")
    if layout.date_order not in (None, "dmy", "mdy"):
        raise InputError(f"--date-order is dmy or mdy, not '{layout.date_order}'.")
    try:
        codecs.lookup(layout.encoding or "utf-8")
    except LookupError:
        raise InputError(f"--encoding '{layout.encoding}' is unknown. Use a name such as cp1251.") from None


def _expand(pattern: str) -> list[str]:
    system, path = files.locate(pattern)
    if system.isfile(path):
        return [pattern]
    if system.isdir(path):
        raise InputError(f"{pattern} is a folder. Name its files, as in '{pattern.rstrip('/')}/*.csv'.")
    if system.exists(path):
        raise InputError(f"{pattern} is a pipe or a device, and input is read twice. Save it to a file.")
    if not has_magic(pattern):
        raise InputError(f"{_without_secrets(pattern)} does not exist. Check the path.")
    # Excel's lock files and the hidden files of macOS lie beside the real ones.
    server = pattern.removesuffix(path) if pattern.endswith(path) else system.unstrip_protocol("")
    found = [
        match if files.is_local(pattern) else server + match
        for match, about in sorted(system.glob(path, detail=True).items())
        if about["type"] != "directory" and not os.path.basename(match).startswith(("~$", "."))
    ]
    if not found:
        raise InputError(f"No file matches {_without_secrets(pattern)}. Check the path.")
    return found


def _open_object(source: Any, layout: Layout, blank_subjects: bool) -> Table:
    if isinstance(source, pd.DataFrame):
        return typed.FrameTable(source, Name("The DataFrame", "The DataFrame"), layout)
    if hasattr(source, "to_dataframe") and hasattr(source, "dims"):
        name = Name("The xarray object", "The xarray object")
        return typed.FrameTable(typed.from_xarray(source, layout, blank_subjects), name, layout)
    raise InputError(f"Input is a path, a DataFrame or an xarray object, not a {type(source).__name__}.")


def _open_file(address: str, name: Name, layout: Layout, expected: Sequence[str]) -> Table:
    extension = address.rpartition(".")[2].lower()
    try:
        if extension in WORKBOOKS:
            from bnp_storage.tables.workbook import WorkbookTable

            return WorkbookTable(address, name, layout, expected)
        if extension in ("parquet", "pq"):
            return typed.ParquetTable(address, name)
        if extension in statistics.READERS:
            return statistics.StatisticsTable(address, extension, name, layout)
        return DelimitedTable(address, name, layout, expected)
    except UserError, MemoryError, ImportError:
        raise
    except Exception as error:  # Each reader has errors of its own, and they may quote the file.
        failure = name.unreadable(error)
    raise failure
