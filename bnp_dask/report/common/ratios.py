"""Odds, hazard and pace ratios, as a figure and a table."""

import pandas as pd

from bnp_dask.report.common.canvas import Chart
from bnp_dask.report.common.document import Table
from bnp_dask.report.common.marks import interval_panel
from bnp_dask.wording import estimate, number, p_value, term_name

RATIO = ["ratio", "ratio_lower", "ratio_upper"]
MAX_PANELS = 12


def ratio_chart(caption: str, what: str, parts: dict[str, pd.DataFrame]) -> Chart:
    """A panel for each part, under its title."""
    rows = {title: part.set_index(part["term"].map(term_name))[RATIO] for title, part in parts.items()}
    panels = [interval_panel(title, what, part, is_ratio=True) for title, part in rows.items()]
    return Chart(f"{caption} Lines are 95% intervals, and the dotted one marks no effect.", panels[:MAX_PANELS])


def ratio_table(caption: str, what: str, parts: dict[str, pd.DataFrame], note: str) -> Table:
    rows = pd.concat(parts)
    columns = {
        "Term": [
            f"{term_name(term)}\n{title}" if len(parts) > 1 else term_name(term)
            for (title, _), term in rows["term"].items()
        ],
        what: [estimate(ratio, lower, upper, number) for ratio, lower, upper in rows[RATIO].to_numpy(float)],
        "p": rows["p_value"].map(p_value),
    }
    return Table(caption, columns, ["Term"], note)
