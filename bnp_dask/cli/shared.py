"""Options and printing that several commands have in common."""

import json
import sys
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from bnp_dask.models import MODELS
from bnp_dask.settings import Compute
from bnp_storage.layout import Layout

if TYPE_CHECKING:
    import pandas as pd

    from bnp_dask.api import Source
    from bnp_dask.runs.run import Run
    from bnp_dask.runs.summary import Overview

LayoutFlags = Annotated[Layout, Parameter(name="*", group="Reading the table")]
ComputeFlags = Annotated[Compute, Parameter(name="*", group="Where it runs")]
ModelName = Literal["patterns", "trajectories"] | None
Switch = Annotated[bool, Parameter(negative=())]
JsonFlag = Annotated[bool, Parameter(name="--json", negative=(), help="Print the result as JSON.")]
DEFAULT_LAYOUT, DEFAULT_COMPUTE = Layout(), Compute()


def say(message: str) -> None:
    print(message, file=sys.stderr)


def is_study(address: str) -> bool:
    return address.lower().endswith(".toml")


def publication(study_file: str) -> Any:
    return entry_points(group="bnp_dask.publications")["study"].load()(study_file)


def with_runs(address: str, site: str | None, work: Callable[[Source], None], other: str | None = None) -> None:
    """On a run, or on a study's publication: at this site if it keeps its rows, and else on the pooled ones."""
    from bnp_dask.api import Source
    from bnp_dask.runs.run import Run

    if not is_study(address):
        return work(Source([Run(one) for one in filter(None, (address, other))]))
    published = publication(address)
    published.call(site, work)
    if site in (apart := published.kept_apart()):
        say(f"It was written at {site}, which keeps its rows.")
    elif apart and not site:
        say(f"Note: the children of {', '.join(apart)} stay at their own site, and are not included.")
    return None


def show(text: str) -> None:
    """Users' labels may hold anything, and must neither steer the terminal nor fail in its encoding."""
    plain = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    print(plain.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_table(table: pd.DataFrame, as_json: bool = False) -> None:
    if as_json:
        show_json(json.loads(table.to_json(orient="records", double_precision=15)))
    elif len(table):
        show(table.to_string(index=False, float_format="{:.3g}".format, na_rep="", max_colwidth=70))


def show_run(run: Run, as_json: bool) -> None:
    from bnp_dask.runs.run import table_of

    summary = run.summary
    if as_json:
        return show_json(summary)
    model, count = MODELS[run.model], summary["n_components"]
    overview: Overview = model.load("overview")
    noun = model.noun if count == 1 else model.plural
    state = ("converged" if summary["converged"] else "not converged") + overview.convergence_note(run.tree)
    show(
        f"{count} {noun} in {summary['n_subjects']:,} subjects and {summary['n_observations']:,} observations ({state})"
    )
    for remark in overview.remarks(run.tree):
        show(remark)
    for name, columns in model.printed.items():
        holds_everyone = name == model.plural and model.exclusive and count == 1
        if (table := table_of(run.tree, name)) is not None and not holds_everyone:
            criteria = table.filter(["log_evidence", "bic", "icl"]).map("{:.1f}".format)
            show_table(table.filter(columns).assign(**criteria))  # A run of format 1 has fewer.
    return None
