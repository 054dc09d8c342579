"""The local step: each subject's responsibilities. They live only during a pass, which takes a tile at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.numerics.batches import Batch, map_arrays
from bnp_dask.numerics.streams import stream
from bnp_dask.numerics.strips import STRIP, by_subject, count_strips, new_strips
from bnp_dask.trajectories.design.matrices import Design, Rows
from bnp_dask.trajectories.inference import kernels
from bnp_dask.trajectories.inference.state import Expectations, Totals
from bnp_dask.trajectories.outcomes.base import Arrays
from bnp_dask.trajectories.submodels.model import Joint, Subjects
from bnp_storage.stores.block import Block

TILE_NUMBERS = 2**18
"""What a tile may touch, so that it stays in the processor's cache between scoring and adding."""


class Statistics(NamedTuple):
    n_subjects: int
    present: np.ndarray
    """(strip, STRIP): 1 for a subject, and 0 for the padding after the last."""
    outcomes: tuple[Any, ...]
    kept: np.ndarray | slice = slice(None)
    """Which of a block's subjects these are."""
    weights: np.ndarray | None = None
    """(strip, STRIP): what each counts for in sums, if not 1."""
    tilt: np.ndarray | None = None
    """(strip, band, STRIP): as `Joint.log_tilt` gives it."""

    def under(self, joint: Joint, subjects: Subjects) -> Statistics:
        weights, tilt = new_strips(len(self.present)), None
        weights.reshape(-1)[: self.n_subjects] = subjects.weights / joint.unit
        if joint.submodels.tilts:
            tilt = np.zeros((len(joint.classes), *self.present.shape))
            tilt.reshape(len(tilt), weights.size)[:, : self.n_subjects] = joint.log_tilt(subjects)
        return self._replace(weights=weights, tilt=None if tilt is None else tilt.swapaxes(0, 1))

    def tiles(self, n_strips: int) -> Iterator[slice]:
        return (
            slice(first, min(first + n_strips, len(self.present))) for first in range(0, len(self.present), n_strips)
        )


def reduce_rows(rows: Rows, design: Design) -> Statistics:
    n_subjects = len(rows.outcomes[0].offsets) - 1
    present = new_strips(count_strips(n_subjects))
    present.reshape(-1)[:n_subjects] = 1
    by_outcome = zip(design.outcomes, rows.outcomes, strict=True)
    statistics = Statistics(n_subjects, present, tuple(outcome.reduce(visits) for outcome, visits in by_outcome))
    return statistics.under(design.joint, rows.subjects) if design.joint and rows.subjects else statistics


def statistics_of(resident: Resident, design: Design) -> Statistics:
    """Of the subjects who have a usable row. The others would only pad the classes' sizes."""

    def reduce() -> Statistics:
        rows = design.plain.rows(design.recipe.read(resident))
        offsets = rows.outcomes[0].offsets[np.append(kept := np.asarray(rows.observed.any(axis=1)), True)]
        rows = rows._replace(outcomes=[visits._replace(offsets=offsets) for visits in rows.outcomes])
        return reduce_rows(rows, design)._replace(kept=kept)

    plain, joint = resident.derive("statistics", reduce, design.version), design.joint
    if joint is None:
        return plain
    return resident.derive(
        "joint", lambda: plain.under(joint, subjects_of(resident, design)), design.version + joint.version
    )


def subjects_of(resident: Resident, design: Design) -> Subjects:
    """Those of `statistics_of`."""

    def read() -> Subjects:
        subjects = design.subjects(design.recipe.read(resident), resident.error)
        return subjects.take(statistics_of(resident, design.plain).kept)

    return resident.derive("subjects", read, design.version)


@dataclass(frozen=True)
class Scoring(Batch):
    """Candidates laid out to multiply the statistics. The centre does that once, and not each shard."""

    log_shares: np.ndarray
    outcomes: tuple[Arrays, ...]

    @classmethod
    def of(cls, design: Design, model: Expectations) -> Scoring:
        weights = tuple(
            outcome.weights(expected) for outcome, expected in zip(design.outcomes, model.outcomes, strict=True)
        )
        return map_arrays(np.ascontiguousarray, cls(model.log_shares, weights))


def _by_row(arrays: Arrays) -> Arrays:
    return tuple(values.reshape(values.shape[0] * values.shape[1], *values.shape[2:]) for values in arrays)


class Pass:
    def __init__(
        self, statistics: Statistics, design: Design, scoring: Scoring, present: np.ndarray | None = None
    ) -> None:
        """`present` (strip, candidate, STRIP) gives each candidate subjects of its own."""
        self.statistics, self.scoring, n_rows = statistics, scoring, scoring.log_shares.size
        self._present = statistics.present[:, None] if present is None else present
        parts = list(zip(design.outcomes, statistics.outcomes, scoring.outcomes, strict=True))
        numbers = n_rows + sum(outcome.scratch_size(held, n_rows) for outcome, held, _ in parts)
        self._n_strips = max(1, min(TILE_NUMBERS // (numbers * STRIP), len(statistics.present)))
        self.outcomes = [outcome.begin_pass(held, _by_row(weights), self._n_strips) for outcome, held, weights in parts]
        self.evidence, self.counts = np.zeros(len(scoring)), np.zeros(scoring.log_shares.shape)

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Each tile, with its responsibilities (strip, row, STRIP) and log evidence (strip, candidate, STRIP)."""
        log_shares, spare = self.scoring.log_shares, new_strips(2)
        all_scores, all_evidence = (
            new_strips(self._n_strips, n, fill=None) for n in (log_shares.size, len(log_shares))
        )
        for tile in self.statistics.tiles(self._n_strips):
            present = self._present[tile]
            scores, evidence = all_scores[: len(present)], all_evidence[: len(present)]
            tilt = self.statistics.tilt
            scores.reshape(len(present), *log_shares.shape, STRIP)[:] = 0 if tilt is None else tilt[tile, None]
            for outcome in self.outcomes:
                outcome.score(tile, scores)
            kernels.normalise(scores, log_shares, present, evidence, spare, self.evidence, self.counts)
            yield tile, scores, evidence


@dataclass(frozen=True)
class View:
    """Which subjects each candidate sees. By default all."""

    sites: dict[str, np.ndarray] | None = None
    """For each site, whether each candidate sees it."""
    halves: np.ndarray | None = None
    """For each candidate, the seed of the random half that it sees."""

    def __getitem__(self, candidates: np.ndarray) -> View:
        sites = self.sites and {site: seen[candidates] for site, seen in self.sites.items()}
        return View(sites, None if self.halves is None else self.halves[candidates])


def _halves(resident: Resident, statistics: Statistics, seeds: np.ndarray) -> np.ndarray:
    def half(seed: int) -> np.ndarray:
        return statistics.present * (stream(seed, resident.shard.key).random(statistics.present.shape) < 0.5)

    return np.stack(
        [resident.derive(("half", seed), partial(half, seed), statistics.n_subjects) for seed in seeds.tolist()], 1
    )


def sum_subjects(resident: Resident, design: Design, scoring: Scoring, view: View) -> Totals:
    statistics = statistics_of(resident, design)
    if statistics.weights is not None:
        return _sum(statistics, design, scoring, statistics.weights[:, None])
    if view.sites is None:
        return _sum(
            statistics, design, scoring, None if view.halves is None else _halves(resident, statistics, view.halves)
        )
    seeing = np.flatnonzero(view.sites[resident.shard.site])
    totals = _sum(statistics, design, scoring[seeing], None)
    return map_arrays(lambda values: np.zeros((len(scoring), *values.shape[1:])), totals).overwritten(seeing, totals)


def _sum(statistics: Statistics, design: Design, scoring: Scoring, present: np.ndarray | None) -> Totals:
    one, shape = Pass(statistics, design, scoring, present), scoring.log_shares.shape
    sums = [outcome.new_sums(scoring.log_shares.size) for outcome in design.outcomes]
    for tile, responsibilities, _ in one if len(scoring) else ():
        for outcome, own in zip(one.outcomes, sums, strict=True):
            outcome.add(tile, responsibilities, own)
    by_class = tuple(tuple(values.reshape(*shape, values.shape[-1]) for values in own) for own in sums)
    return Totals(one.evidence, one.counts, by_class)


def evidence_by_tile(statistics: Statistics, design: Design, model: Expectations) -> Iterator[np.ndarray]:
    """(candidate, subject): the log evidence of one run of subjects after another."""
    for tile, _, evidence in Pass(statistics, design, Scoring.of(design, model)):
        yield by_subject(evidence)[:, : statistics.n_subjects - tile.start * STRIP].copy()


def responsibilities_of(statistics: Statistics, design: Design, model: Expectations) -> tuple[np.ndarray, np.ndarray]:
    """Under a single model: (subject, class) responsibilities, and each subject's log evidence."""
    out = np.zeros((model.n_classes + 1, *statistics.present.shape))
    for tile, responsibilities, evidence in Pass(statistics, design, Scoring.of(design, model)):
        out[:-1, tile], out[-1, tile] = responsibilities.swapaxes(0, 1), evidence[:, 0]
    out = out.reshape(len(out), statistics.present.size)[:, : statistics.n_subjects]
    return out[:-1].T, out[-1]


def membership_of(block: Block, design: Design, model: Expectations) -> np.ndarray:
    """The responsibilities, which are NaN for a subject of whom nothing is known."""
    responsibilities, _ = responsibilities_of(reduce_rows(rows := design.rows(block), design), design, model)
    return np.where(design.informed(block, rows)[:, None], responsibilities, np.nan)
