"""Finding and removing a subject's rows in a run's CSV files."""

import codecs
import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from bnp_storage.errors import StoreError
from bnp_storage.io import files
from bnp_storage.io.formula_guard import guard

PLAN, MOVED, OPEN_FORECASTS = "plan.csv", "moved.csv", "open-forecasts.csv"
LISTS = {
    PLAN: {"subject", "task", "status", "so_far", "expected"},
    MOVED: {"subject", "before", "after"},
    OPEN_FORECASTS: {"subject", "task", "expected", "baseline"},
}
"""What a study writes about single subjects, beside `members.csv`, and columns that tell each from a namesake."""


@contextmanager
def _rows(table: str) -> Iterator[tuple[list[str], Iterator[list[str]]]]:
    system, path = files.locate(table)
    with system.open(path, "rt", encoding="utf-8-sig", errors="surrogateescape", newline="") as source:
        reader = csv.reader(source)
        yield next(reader, []), reader


def study_lists(run: str) -> set[str]:
    found = set()
    for name in LISTS.keys() & set(files.names(run)):
        with _rows(files.join(run, name)) as (header, _):
            if LISTS[name] <= set(header):
                found.add(name)
    return found


def _is_theirs(table: str, header: list[str], subject: str, site: str | None) -> Callable[[list[str]], bool]:
    if "subject" not in header:
        raise StoreError(f"{table} has been edited, and has no `subject` column. Delete it, and erase again.")
    keys = {"subject": subject} | ({"site": site} if site and "site" in header else {})
    wanted = [(header.index(name), guard(pa.array([value]))[0].as_py()) for name, value in keys.items()]
    return lambda row: all(row[place : place + 1] == [value] for place, value in wanted)


def lists_subject(table: str, subject: str, site: str | None) -> bool:
    with _rows(table) as (header, rows):
        return any(map(_is_theirs(table, header, subject, site), rows))


def remove_rows(table: str, subject: str, site: str | None) -> None:
    if not lists_subject(table, subject, site):
        return
    # The source closes first: Windows does not replace a file that is open.
    with files.writing(table) as target, _rows(table) as (header, rows):
        is_theirs = _is_theirs(table, header, subject, site)
        writer = csv.writer(codecs.getwriter("utf-8")(target, "surrogateescape"), lineterminator="\n")
        writer.writerow(header)
        writer.writerows(row for row in rows if not is_theirs(row))
