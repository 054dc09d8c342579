"""A site's pages: its list of therapists, and a folder for each, with their caseload and their children's pages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bnp_dask.report.common.document import Opening, Page, Section, Table
from bnp_dask.report.common.pages import Reading
from bnp_dask.report.subject import subject_pages
from bnp_dask.runs.run import Run
from bnp_dask.wording import counted, joined, natural_key
from bnp_storage.io.digests import digest
from bnp_storage.shapes.subjects import SubjectTable

INDEX, NO_THERAPIST = "index.html", "No therapist"
CHILDREN_AT_ONCE = 2048
PRIVATE = "This page is about children. `bnp-dask erase` reaches it here, but not a copy."


class Line(NamedTuple):
    child: str
    file: str
    cells: dict[str, str]
    is_urgent: bool


def file_name(text: str) -> str:
    """Safe on any disk, and the same for no two texts, even where case is ignored."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_]{0,39}", text) and text != "index":
        return text
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', text).strip('-')[:40] or 'page'}-{digest(text.encode())[:8]}"


def _caseload(site: str, therapist: str, lines: list[Line], dated: str) -> Page:
    lines = sorted(lines, key=lambda line: (not line.is_urgent, natural_key(line.child)))
    headings = list(dict.fromkeys(heading for line in lines for heading in line.cells))
    columns: dict[str, Any] = {"Child": [line.child for line in lines]}
    columns |= {heading: [line.cells.get(heading, "") for line in lines] for heading in headings}
    late = [line.child.partition("\n")[0] for line in lines if line.is_urgent]
    found = f"This caseload has {counted(len(lines), 'child')}."
    found += " A task is overdue once it has taken more than the child's finished ones made likely." * bool(late)
    actions = {"Overdue": joined(late) or "Nobody"} if "Overdue" in headings else {}
    urgent, links = [line.is_urgent for line in lines], [line.file for line in lines]
    table = Table("Those with an overdue task come first", columns, list(columns), marked=urgent, links=links)
    opening = Opening(found, actions=actions)
    return Page(therapist, f"Caseload · {site}", [opening], {"": [Section("Children", [table])]}, PRIVATE, dated)


def _index(site: str, caseloads: dict[str, list[Line]], dated: str) -> Page:
    names = sorted(caseloads, key=natural_key)
    columns: dict[str, Any] = {
        "Therapist": names,
        "Children": [len(caseloads[name]) for name in names],
        "With an overdue task": [sum(line.is_urgent for line in caseloads[name]) for name in names],
    }
    table = Table("Caseloads", columns, ["Therapist"], links=[f"{file_name(name)}/{INDEX}" for name in names])
    return Page(site, "Caseloads", [], {"": [Section("Therapists", [table])]}, PRIVATE, dated)


def site_pages(
    site: str, children: pd.DataFrame, runs: Sequence[Run], tables: Sequence[SubjectTable | None], reading: Reading
) -> Iterator[tuple[str, str]]:
    """Each file's path and HTML. `children` has a `subject`, a `name` that may be empty, and a list of `therapists`."""
    caseloads, dated = dict[str, list[Line]](), ""
    unassigned = NO_THERAPIST if any(children["therapists"]) else "All children"
    for start in range(0, len(children), CHILDREN_AT_ONCE):
        part = children[start : start + CHILDREN_AT_ONCE]
        pages = subject_pages(runs, tables, np.full(len(part), site, object), part["subject"].to_numpy(object), reading)
        for child, (page, portraits) in zip(part.itertuples(), pages, strict=True):
            shown, dated = f"{child.name}\n{child.subject}" if child.name else child.subject, page.dated
            html = replace(page, title=child.name or child.subject, footer=PRIVATE).html()
            cells = {heading: cell for one in portraits for heading, cell in one.brief.items()}
            line = Line(shown, f"{file_name(child.subject)}.html", cells, any(one.is_urgent for one in portraits))
            for therapist in dict.fromkeys(child.therapists or [unassigned]):
                caseloads.setdefault(therapist, []).append(line)
                yield f"{file_name(therapist)}/{line.file}", html
    for therapist, lines in caseloads.items():
        yield f"{file_name(therapist)}/{INDEX}", _caseload(site, therapist, lines, dated).html()
    yield INDEX, _index(site, caseloads, dated).html()
