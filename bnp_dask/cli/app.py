"""The commands, with those that other packages add."""

from importlib.metadata import entry_points, version

from cyclopts import App, Parameter

from bnp_dask.cli import data, erase, fit, report, results, simulate
from bnp_dask.cli.help import FOR_COUNTS, FOR_EITHER, FOR_SUBJECTS, FOR_VISITS

app = App(
    name="bnp-dask",
    help="Find subgroups in therapy and clinical cohorts.",
    version=lambda: version("bnp-dask"),
    suppress_keyboard_interrupt=False,
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)
for command in (fit.fit, simulate.simulate, data.ingest, data.inspect, erase.erase, report.report):
    app.command(command)
app.command(results.assign, help_formatter=FOR_EITHER)
app.command(results.predict, help_formatter=FOR_EITHER)
app.command(results.plan, help_formatter=FOR_COUNTS)
app.command(results.risk, help_formatter=FOR_VISITS)
app.command(results.relate, help_formatter=FOR_SUBJECTS)
app.command(report.prior, help_formatter=FOR_VISITS)
for plugin in entry_points(group="bnp_dask.commands"):
    app.command(plugin.load(), name=plugin.name)
