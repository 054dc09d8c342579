"""The local step: each subject's responsibilities, with their random effects integrated out.

q(u) depends on the class and on the coefficients, so the effects never widen or narrow what they should not.
Responsibilities live only during a pass.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from bnp_dask.engine.resident import Resident
from bnp_dask.engine.summary import add_all
from bnp_dask.trajectories.design import Design
from bnp_dask.trajectories.state import Expectations, Totals
from bnp_dask.trajectories.statistics import Flags, Tile, pack_for_trace, reduce_visits, triangle
from bnp_dask.trajectories.survey import read_block

CACHE = 2**15
"""Numbers in one intermediate array."""


def tiles_of(resident: Resident, design: Design) -> list[Tile]:
    def reduce() -> list[Tile]:
        return reduce_visits(design.visits(read_block(resident, design.recipe))[0], design.recipe.n_continuous)

    return resident.derive("tiles", reduce)


def invert(packed: list[np.ndarray], size: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The inverses and determinants of many small symmetric matrices, entry by entry (the sweep operator)."""
    at, entries, determinant = triangle(size)[3], list(packed), np.ones(())
    for j in range(size):
        determinant, pivot = determinant * entries[at[j, j]], -1 / entries[at[j, j]]
        column = {a: entries[at[a, j]] * pivot for a in range(size) if a != j}
        for a, b in combinations_with_replacement(column, 2):
            entries[at[a, b]] = entries[at[a, b]] + column[a] * entries[at[b, j]]
        for a, values in column.items():
            entries[at[a, j]] = values
        entries[at[j, j]] = pivot
    return [-entry for entry in entries], determinant


def effect_weights(tile: Tile, d: int, model: Expectations) -> tuple[list[np.ndarray], np.ndarray]:
    """(Z'Z + effect precision / residual precision)^-1, packed, by (candidate and class, subject); and det."""
    size = tile.zx.shape[1]
    rows, columns, _, _ = triangle(size)
    ridge = model.effect_precision[:, None, d, rows, columns] / model.precision[:, :, d, None]
    return invert([tile.zz[d, i] + ridge[..., i].reshape(-1, 1) for i in range(len(rows))], size)


def _cross_products(zx: np.ndarray) -> list[np.ndarray]:
    """For each pair of effects, the symmetric part of (Z'[X y])_a (Z'[X y])_b', packed."""
    left, right = (zx[:, index] for index in triangle(zx.shape[1])[:2])
    pairs = zip(*triangle(len(zx))[:2], strict=True)
    return [left[a] * right[a] if a == b else (left[a] * right[b] + left[b] * right[a]) / 2 for a, b in pairs]


class Weights:
    """A model laid out to multiply a tile's features."""

    def __init__(self, model: Expectations) -> None:
        self.model = model
        self.n_candidates, self.n_classes, _, self.n_terms = model.means.shape
        self.n_continuous, self.n_effects = model.effect_precision.shape[1:3]
        rows, split = self.n_candidates * self.n_classes, self.n_continuous
        means = model.means.reshape(rows, -1, self.n_terms)
        signed = np.concatenate([-means, np.ones((*means.shape[:2], 1))], axis=-1)
        second = signed[..., :, None] * signed[..., None, :]
        second[..., :-1, :-1] += model.covariances.reshape(*means.shape, self.n_terms)
        self.residual = pack_for_trace(second[:, :split])
        self.logit_squares = pack_for_trace(second[:, split:, :-1, :-1])
        self.precision = model.precision.reshape(rows, split)
        per_visit = 0.5 * (model.log_precision.reshape(rows, split, 1) - np.log(2 * np.pi))
        continuous = np.concatenate([-0.5 * self.precision[..., None] * self.residual, per_visit], axis=-1)
        self.linear = np.hstack([continuous.reshape(rows, -1), means[:, split:].reshape(rows, -1)])
        effects = model.effect_log_det[:, None] - self.n_effects * np.log(model.precision)
        self.constant = (model.log_shares + 0.5 * effects.sum(axis=-1)).reshape(rows, 1)


class Pass:
    """One tile under some candidates. `evidence` is (candidate, subject); `chances` has the class between."""

    def __init__(self, tile: Tile, weights: Weights, products: list[list[np.ndarray]]) -> None:
        self._tile, self._weights, self._products = tile, weights, products
        scores = weights.linear @ tile.features
        scores += weights.constant
        self._effects = [self._integrate_effects(d, scores) for d in range(len(products))]
        self._curvatures = [
            self._bound(flags, weights.logit_squares[:, d], scores) for d, flags in enumerate(tile.flags)
        ]
        scores = scores.reshape(weights.n_candidates, weights.n_classes, -1)
        best = scores.max(axis=1, keepdims=True)
        scores -= best
        # The floor keeps hopeless classes out of the subnormal range, where arithmetic is slow.
        self.chances = np.exp(np.maximum(scores, -200, out=scores), out=scores)
        total = self.chances.sum(axis=1, keepdims=True)
        self.chances *= 1 / total
        self.evidence = (best + np.log(total))[:, 0]

    def _integrate_effects(self, d: int, scores: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        weights = self._weights
        inverse, determinant = effect_weights(self._tile, d, weights.model)
        pulls = [weights.residual[:, d] @ product for product in self._products[d]]
        for times, entry, pull in zip(triangle(weights.n_effects)[2], inverse, pulls, strict=True):
            scores += entry * pull * (0.5 * times * weights.precision[:, [d]])
        scores -= 0.5 * np.log(determinant)
        return inverse, pulls

    @staticmethod
    def _bound(flags: Flags, logit_squares: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The Jaakkola-Jordan bound at its best point. Returns its curvature, the Polya-gamma mean."""
        point = np.sqrt(np.maximum(flags.squares @ logit_squares.T, 1e-12))
        spread = 1 + np.exp(-np.minimum(point, 200))
        scores -= (flags.counts @ (np.log(spread) + 0.5 * point)).T
        return (1 / spread - 0.5) / point

    def totals(self) -> Totals:
        weights, tile, size = self._weights, self._tile, self._weights.n_terms + 1
        chances, split = self.chances.reshape(-1, len(tile)), weights.n_continuous
        sums, width = chances @ tile.features.T, size * (size + 1) // 2 + 1
        continuous = sums[:, : split * width].reshape(len(sums), split, width)
        effects = np.zeros((len(sums), split, weights.n_effects, weights.n_effects))
        for d, (inverse, pulls) in enumerate(self._effects):
            weighted = [chances * entry for entry in inverse]
            for times, entry, product in zip(triangle(weights.n_effects)[2], weighted, self._products[d], strict=True):
                continuous[:, d, :-1] -= times * (entry @ product.T)
            effects[:, d] = _second_moments(weighted, inverse, pulls, weights.precision[:, d], weights.n_effects)
        grams = np.zeros((len(sums), split + len(tile.flags), size, size))
        grams[:, :split] = continuous[..., triangle(size)[3]]
        grams[:, split:, -1, :-1] = sums[:, split * width :].reshape(len(sums), len(tile.flags), size - 1)
        for d, (flags, curvature) in enumerate(zip(tile.flags, self._curvatures, strict=True)):
            packed = (flags.counts.T @ chances.T * curvature).T @ flags.squares
            grams[:, split + d, :-1, :-1] = packed[:, triangle(size - 1)[3]]
        by_class = (chances.sum(axis=1), grams, continuous[..., -1], effects)
        return Totals(self.evidence.sum(axis=1), *(a.reshape(*self.chances.shape[:2], *a.shape[1:]) for a in by_class))


def _second_moments(
    weighted: list[np.ndarray], inverse: list[np.ndarray], pulls: list[np.ndarray], precision: np.ndarray, size: int
) -> np.ndarray:
    """The sum over subjects of chance * (inverse / precision + inverse @ pulls @ inverse)."""
    at, moments = triangle(size)[3], np.zeros((len(precision), size, size))
    for a in range(size):
        row = [add_all([weighted[at[a, c]] * pulls[at[c, e]] for c in range(size)]) for e in range(size)]
        for b in range(a, size):
            explained = sum(np.vecdot(row[e], inverse[at[e, b]]) for e in range(size))
            moments[:, a, b] = moments[:, b, a] = explained + weighted[at[a, b]].sum(axis=1) / precision
    return moments


def passes(tiles: list[Tile], model: Expectations) -> Iterator[Iterator[Pass]]:
    """For each tile, its passes under the candidates, a few at a time."""
    longest = max([len(tiles[0]), *(len(flags.x) // 2 for flags in tiles[0].flags)])
    step = max(1, CACHE // (longest * model.means.shape[1]))
    groups = [Weights(model[start : start + step]) for start in range(0, len(model), step)]
    for tile in tiles:
        products = [_cross_products(zx) for zx in tile.zx if len(zx)]
        yield (Pass(tile, weights, products) for weights in groups)


def chances_of(tiles: list[Tile], model: Expectations) -> tuple[np.ndarray, np.ndarray]:
    """Under a single model: (subject, class) responsibilities, and each subject's log evidence."""
    done = [one for group in passes(tiles, model) for one in group]
    return np.hstack([one.chances[0] for one in done]).T, np.concatenate([one.evidence[0] for one in done])


def weigh_subjects(
    resident: Resident, design: Design, model: Expectations, sites: dict[str, np.ndarray] | None
) -> Totals:
    """`sites` says which candidates see each site's subjects. By default all do."""
    tiles = tiles_of(resident, design)
    chosen = np.arange(len(model)) if sites is None else np.flatnonzero(sites[resident.shard.site])
    groups = passes(tiles, model[chosen] if len(chosen) else model[:1])
    totals = add_all([Totals.join([one.totals() for one in group]) for group in groups])
    if sites is None:
        return totals
    nothing = Totals(**{name: np.zeros((len(model), *values.shape[1:])) for name, values in vars(totals).items()})
    return nothing.overwritten(chosen, totals) if len(chosen) else nothing
