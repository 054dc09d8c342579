"""A small simulated study on disk, whose exports a test can change from night to night."""

import json

from bnp_dask.cli.app import app
from bnp_dask.engine.progress import Progress
from bnp_dask.simulate import simulate_patterns, simulate_trajectories
from bnp_flows.ledger import Ledger
from bnp_flows.night import run_night
from bnp_flows.study import Study
from bnp_storage.stores.ragged import Ragged

SITES = ("east", "north", "south")
PATTERNS = "[patterns]\nchains = 2\nmax_sweeps = 120\n[plan]\nlimit = 2\n"
TRAJECTORIES = '[trajectories]\nformula = "y1 + y2 ~ time"\n'


def cli(*words):
    """The command, in this process."""
    app([str(word) for word in words], result_action="return_value", exit_on_error=False)


def marker(site, number=""):
    return f"{site.upper()}MARKER{number}"


class Files:
    def __init__(self, folder, models=TRAJECTORIES, top="", exports=None):
        self.folder, self.exports = folder, exports or folder
        self.path, self.store = folder / "study.toml", folder / "store"
        self.tables = {
            "counts": simulate_patterns(330, 18, 2).counts,
            "visits": simulate_trajectories(330, 5, 3, separation=5).visits,
        }
        self.write(models, top)
        self.export(300)

    def write(self, models=TRAJECTORIES, top="", kept=None, store="store"):
        """`kept` gives the further keys of each site that keeps its rows."""
        lines = [f'name = "trial"\nstore = "{store}"\n{top}']
        for site in SITES:
            lines += [f"[sites.{site}]", (kept or {}).get(site, "")]
            lines += [f"{kind} = {json.dumps(str(self.file(site, kind)))}" for kind in self.tables]
        self.folder.mkdir(exist_ok=True)
        self.path.write_text("\n".join([*lines, models]))

    def file(self, site, kind):
        return self.exports / f"{site}-{kind}.csv"

    def export(self, children, sites=SITES):
        """Subject n is at site n modulo 3, under an id that is easy to search for."""
        self.exports.mkdir(exist_ok=True)
        for kind, table in self.tables.items():
            numbers = table["subject"].cat.codes
            for site in sites:
                mine = (numbers < children) & (numbers % 3 == SITES.index(site))
                ids = [marker(site, f"{number:03d}") for number in numbers[mine]]
                table[mine].assign(subject=ids).to_csv(self.file(site, kind), index=False)

    def night(self, accept=False):
        """The flow's stages, without Prefect."""
        return run_night(Study(self.path), lambda _, work: work(), Progress(shown=False), accept)

    def status(self, model="trajectories"):
        return Ledger(Study(self.path).store).status(model)


def files_holding(text, *folders):
    """Ids in Zarr are compressed, so stores are opened as well as searched."""
    found = []
    for path in (path for folder in folders for path in folder.rglob("*")):
        if path.is_file() and text.encode() in path.read_bytes():
            found.append(path)
        if (path / "row_size").is_dir():
            store = Ragged(path)
            found += [path] * any(text in name for name in store.read(slice(0, store.n_subjects), ()).subjects)
    return found
