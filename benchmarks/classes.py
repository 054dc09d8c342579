"""Which classes are false, and which true ones are missed: classes.py [classes] [measures] [limits]

BENCH_SIZES       Subjects, with commas between: 300,2000,20000
BENCH_SEEDS       Cohorts in a cell: 20
BENCH_DEPARTURES  Some of `departures.DEPARTURES`
BENCH_MEASURES    Some of `departures.MEASURES`
BENCH_JOBS        Processes, of one thread each: one a core
BENCH_TOOLS       Those to run: bnp-dask,flexmix,flexmix-mixed. Others show what is cached, so "" only prints
BENCH_CACHE       The file of scores: .peers/classes.jsonl
BENCH_VERSION     Names our scores in the cache: a digest of the code
"""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import installs
import numpy as np
from departures import DEPARTURES, MEASURES, ONE, THREE, Classes, two
from measure import Rows, print_table
from threadpoolctl import threadpool_limits
from trials import MIXED, OURS, PLAIN, Score, Scores, Trial

from bnp_storage.io.threads import cores

SEPARATIONS = (5, 4, 3.5, 3, 2.5, 2)
RARE_SHARES, RARE_SEPARATION = (0.1, 0.03, 0.01, 0.003), 6
SEEDS = int(os.environ.get("BENCH_SEEDS", 20))
NOTHING = "–"


def _chosen(variable: str, default: Sequence[object]) -> list[str]:
    return [word for word in os.environ.get(variable, ",".join(map(str, default))).split(",") if word]


def _sizes(scale: float, default: Sequence[int] = (300, 2000, 20_000)) -> list[int]:
    return sorted({max(50, int(int(size) * scale)) for size in _chosen("BENCH_SIZES", default)})


def _one_thread() -> None:
    """In this module, so that a worker has loaded the libraries before it limits them."""
    threadpool_limits(1)


@contextmanager
def _scores(*tools: str) -> Iterator[Scores]:
    running = [tool for tool in _chosen("BENCH_TOOLS", tools) if tool in tools and (tool == OURS or installs.rscript())]
    with ProcessPoolExecutor(int(os.environ.get("BENCH_JOBS", cores())), get_context("spawn"), _one_thread) as pool:
        yield Scores(running, pool)


def _trials(tool: str, departure: str, planted: Classes, size: int) -> list[Trial]:
    """flexmix gets fewer where it is slow: at 300 subjects, its mixed model takes 20 s for one class, 100 for three."""
    affordable = {OURS: SEEDS, PLAIN: SEEDS if size <= 2000 else 5, MIXED: 5 if size <= 300 and planted == ONE else 0}
    return [Trial(tool, departure, planted, size, seed) for seed in range(min(SEEDS, affordable[tool]))]


def _share(outcomes: list[bool]) -> str:
    return f"{np.mean(outcomes):.0%} of {len(outcomes):,}" if outcomes else NOTHING


def _median(values: list[float]) -> str:
    return f"{np.median(values):.2f}" if values else NOTHING


def _figures(one: dict[str, list[Score]], three: dict[str, list[Score]]) -> dict[str, str]:
    """Each argument is by tool."""
    false = {tool: _share([score.count > 1 for score in scores]) for tool, scores in one.items()}
    right = {tool: _share([score.count == 3 for score in scores]) for tool, scores in three.items()}
    ari = {tool: _median([score.ari for score in scores]) for tool, scores in three.items()}
    return {
        "False class": false[OURS],
        "Right count": right[OURS],
        "ARI": ari[OURS],
        "Coverage, one class": _share([held for score in one[OURS] for held in score.covered]),
        "Coverage, three": _share([held for score in three[OURS] for held in score.covered]),
        "Seconds": _median([score.seconds for score in one[OURS] + three[OURS]]),
        "flexmix: false class": false[PLAIN],
        "flexmix: right count": right[PLAIN],
        "flexmix: ARI, told the classes": ari[PLAIN],
        "Mixed flexmix: false class": false[MIXED],
    }


def classes(work: Path, scale: float) -> Rows:
    """Cohorts of one class and of three, by departure, and then over all departures."""
    tools, departures = (OURS, PLAIN, MIXED), _chosen("BENCH_DEPARTURES", DEPARTURES)
    with _scores(*tools) as scores:
        for size in _sizes(scale):
            for name, group in ({departure: [departure] for departure in departures} | {"**all**": departures}).items():
                one, three = (
                    {
                        tool: scores.of([trial for each in group for trial in _trials(tool, each, planted, size)])
                        for tool in tools
                    }
                    for planted in (ONE, THREE)
                )
                yield {"Subjects": f"{size:,}", "Departure": name, **_figures(one, three)}


def measures(work: Path, scale: float) -> Rows:
    """The same for counts, ratings and bounded scores, each under the family that the fit chose."""
    with _scores(OURS) as scores:
        for size in _sizes(scale, (300, 2000)):
            for measure in _chosen("BENCH_MEASURES", MEASURES):
                one, three = (scores.of(_trials(OURS, measure, planted, size)) for planted in (ONE, THREE))
                families = Counter(score.family for score in one + three).most_common()
                yield {
                    "Subjects": f"{size:,}",
                    "Measure": measure,
                    "Families": ", ".join(f"{name} {count}" for name, count in families),
                    "False class": _share([score.count > 1 for score in one]),
                    "Right count": _share([score.count == 3 for score in three]),
                    "Too many": _share([score.count > 3 for score in three]),
                    "ARI": _median([score.ari for score in three]),
                    "Seconds": _median([score.seconds for score in one + three]),
                }


def _found(scores: Scores, size: int, settings: dict[str, Classes]) -> dict[str, str]:
    """The settings grow harder, so none is tried after one that every seed missed."""
    cells = dict.fromkeys(settings, NOTHING)
    for name, planted in settings.items():
        found = [score.overlap >= 0.5 for score in scores.of(_trials(OURS, "none", planted, size))]
        cells[name] = _share(found)
        if not any(found):
            break
    return cells


def limits(work: Path, scale: float) -> Rows:
    """How often both of two classes are found: two even ones as they near, and a distant one as it grows rare."""
    close = {f"{separation} apart": two(separation, 0.5) for separation in SEPARATIONS}
    rare = {f"{100 * share:g}% of subjects": two(RARE_SEPARATION, share) for share in RARE_SHARES}
    with _scores(OURS) as scores:
        for size in _sizes(scale):
            yield {"Subjects": f"{size:,}", **_found(scores, size, close), **_found(scores, size, rare)}


if __name__ == "__main__":  # As run.py, without first compiling both models.
    for name in sys.argv[1:] or ("classes", "measures", "limits"):
        print_table(name, {"classes": classes, "measures": measures, "limits": limits}[name](Path(), 1.0))
