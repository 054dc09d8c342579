"""The commands, with those that other packages add."""

from importlib.metadata import entry_points, version

from cyclopts import App, Parameter

from bnp_dask.cli import data, erase, fit, report, results, simulate

app = App(
    name="bnp-dask",
    help="Find subgroups in therapy and clinical cohorts.",
    version=lambda: version("bnp-dask"),
    suppress_keyboard_interrupt=False,
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)
for command in (
    fit.fit,
    simulate.simulate,
    data.ingest,
    data.inspect,
    erase.erase,
    results.assign,
    results.predict,
    results.plan,
    results.risk,
    results.relate,
    report.report,
    report.prior,
):
    app.command(command)
for plugin in entry_points(group="bnp_dask.commands"):
    app.command(plugin.load(), name=plugin.name)
