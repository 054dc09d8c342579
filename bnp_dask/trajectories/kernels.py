"""A pass over subjects, compiled. It takes a strip of them at a time, side by side in the processor's vectors.

A `row` is one class of one candidate. Widths are padded to a multiple of four, with zeros.
"""

from typing import NamedTuple

import numpy as np

from bnp_dask.compiled import allocator, exp, helper, kernel, log

STRIP = 128


class Flags(NamedTuple):
    """The binary targets' visits. Within a strip, those with the same predictors share their work."""

    x: np.ndarray
    """The distinct rows of predictors, by target and strip."""
    strips: np.ndarray
    """(target, strip + 1): where each begins in `x`."""
    offsets: np.ndarray
    """(target, subject + 1): where each begins in `kinds`."""
    kinds: np.ndarray
    """Each visit's row of `x`."""


class Weights(NamedTuple):
    """Candidates laid out to multiply the statistics: (target, row, ...), as far as each applies."""

    n_classes: int
    linear: np.ndarray
    """Of the features, and then of a constant."""
    residual: np.ndarray
    """E (-w, 1)(-w, 1)', packed for a trace."""
    precision: np.ndarray
    ridge: np.ndarray
    """The effects' precision over the residual precision, packed."""
    logits: np.ndarray
    """E w w' of each binary target, packed for a trace."""


class Sums(NamedTuple):
    """Over subjects, weighted by their responsibilities. Each is shaped like the weights that it answers."""

    evidence: np.ndarray
    linear: np.ndarray
    explained: np.ndarray
    """The part of [X y]'[X y] that the random effects explain."""
    effects: np.ndarray
    curvature: np.ndarray


class Strip(NamedTuple):
    """Scratch for one strip under one candidate. The last axis has its subjects, or its distinct visits."""

    features: np.ndarray
    zz: np.ndarray
    products: np.ndarray
    """(target and pair of effects, packed): the symmetric part of (Z'[X y])_a (Z'[X y])_b'."""
    squares: np.ndarray
    """(binary target and part, packed): x x'."""
    scores: np.ndarray
    """By class: the log joint density, and later the responsibility."""
    inverse: np.ndarray
    """(Z'Z + ridge)^-1 by (target, class and pair of effects)."""
    pulls: np.ndarray
    """E (Z'r)(Z'r)' of the residuals r, laid out alike."""
    curvature: np.ndarray
    spare: np.ndarray
    by_visit: np.ndarray
    flat: np.ndarray
    """`by_visit` again, in one row."""


@helper
def packed(a: int, b: int, size: int) -> int:
    """Where entry (a, b) of a symmetric matrix stands in its upper triangle."""
    low, high = min(a, b), max(a, b)
    return low * (2 * size - low - 1) // 2 + high


@allocator
def _lanes(count: int) -> np.ndarray:
    """(count, STRIP) zeros that start on a cache line."""
    flat = np.zeros(count * STRIP + 8)
    start = np.int64((64 - flat.ctypes.data % 64) // 8 % 8)
    return flat[start : start + count * STRIP].reshape((count, STRIP))


@helper
def _clear(out: np.ndarray, at: int) -> None:
    for j in range(STRIP):
        out[at, j] = 0.0


@helper
def _project(out: np.ndarray, at: int, weights: np.ndarray, values: np.ndarray, first: int) -> None:
    """out[at] = weights @ values[first:]. At these sizes it is three times as fast as BLAS."""
    _clear(out, at)
    for f in range(0, len(weights), 4):
        a, b, c, d, i = weights[f], weights[f + 1], weights[f + 2], weights[f + 3], first + f
        for j in range(STRIP):
            out[at, j] += a * values[i, j] + b * values[i + 1, j] + c * values[i + 2, j] + d * values[i + 3, j]


@helper
def _gather(sums: np.ndarray, values: np.ndarray, first: int, by: np.ndarray, at: int) -> None:
    """sums += values[first:] @ by[at]."""
    for f in range(0, len(sums), 4):
        a, b, c, d, i = 0.0, 0.0, 0.0, 0.0, first + f
        for j in range(STRIP):
            weight = by[at, j]
            a, b = a + weight * values[i, j], b + weight * values[i + 1, j]
            c, d = c + weight * values[i + 2, j], d + weight * values[i + 3, j]
        sums[f] += a
        sums[f + 1] += b
        sums[f + 2] += c
        sums[f + 3] += d


@helper
def _parts(flags: Flags, d: int, number: int) -> int:
    return (flags.strips[d, number + 1] - flags.strips[d, number] + STRIP - 1) // STRIP


@allocator
def _new_strip(weights: Weights, flags: Flags, size: int) -> Strip:
    (targets, _, width), pairs, classes = weights.residual.shape, weights.ridge.shape[2], weights.n_classes
    parts = 0
    for d in range(len(flags.strips)):
        for number in range(flags.strips.shape[1] - 1):
            parts = max(parts, _parts(flags, d, number))
    by_visit = _lanes(parts)
    return Strip(
        _lanes(weights.linear.shape[1]),
        _lanes(targets * pairs),
        _lanes(targets * pairs * width),
        _lanes(len(flags.strips) * parts * weights.logits.shape[2]),
        _lanes(classes),
        _lanes(targets * classes * pairs),
        _lanes(targets * classes * pairs),
        _lanes(len(flags.strips) * parts * classes),
        _lanes(size + 2),
        by_visit,
        by_visit.reshape(-1),
    )


@helper
def _load(strip: Strip, features: np.ndarray, zz: np.ndarray, zx: np.ndarray, start: int, count: int) -> None:
    """Lanes past `count` keep an earlier strip's subjects, and a constant of 0 marks them."""
    at, (targets, size, columns, _) = np.uint64(start), zx.shape
    for f in range(len(features)):
        for j in range(np.uint64(count)):
            strip.features[f, j] = features[f, at + j]
    for j in range(STRIP):
        strip.features[len(features), j] = j < count
    for d in range(targets):
        for a in range(size):
            for b in range(a, size):
                pair = d * zz.shape[1] + packed(a, b, size)
                for j in range(np.uint64(count)):
                    strip.zz[pair, j] = zz[d, packed(a, b, size), at + j]
                for u in range(columns):
                    for v in range(u, columns):
                        place = pair * (len(strip.products) // len(strip.zz)) + packed(u, v, columns)
                        for j in range(np.uint64(count)):
                            one, other = zx[d, a, u, at + j] * zx[d, b, v, at + j], zx[d, b, u, at + j]
                            strip.products[place, j] = (one + other * zx[d, a, v, at + j]) / 2


@helper
def _load_flags(strip: Strip, flags: Flags, number: int, width: int) -> None:
    terms = flags.x.shape[1]
    for d in range(len(flags.strips)):
        for part in range(_parts(flags, d, number)):
            first = flags.strips[d, number] + part * STRIP
            for a in range(terms):
                for b in range(a, terms):
                    place = (d * len(strip.by_visit) + part) * width + packed(a, b, terms)
                    for j in range(min(STRIP, flags.strips[d, number + 1] - first)):
                        strip.squares[place, j] = flags.x[first + j, a] * flags.x[first + j, b]


@helper
def _sweep(entries: np.ndarray, first: int, size: int, spare: np.ndarray) -> None:
    """Turn the packed symmetric matrix in each lane into minus its inverse. spare[0] gets its determinant."""
    for j in range(STRIP):
        spare[0, j] = 1.0
    for pivot in range(size):
        corner = first + packed(pivot, pivot, size)
        for j in range(STRIP):
            spare[0, j] *= entries[corner, j]
            entries[corner, j] = -1 / entries[corner, j]
        for a in range(size):
            side = first + packed(a, pivot, size)
            for b in range(a, size):
                at, other = first + packed(a, b, size), first + packed(b, pivot, size)
                if a != pivot and b != pivot:
                    for j in range(STRIP):
                        entries[at, j] += entries[side, j] * entries[other, j] * entries[corner, j]
            if a != pivot:
                for j in range(STRIP):
                    entries[side, j] *= entries[corner, j]


@kernel
def invert_with_ridges(zz: np.ndarray, ridges: np.ndarray, size: int) -> np.ndarray:
    """(Z'Z + ridge)^-1 by (class, packed, subject)."""
    out, entries, spare = np.zeros((len(ridges), *zz.shape)), _lanes(len(zz)), _lanes(1)
    for k in range(len(ridges)):
        for start in range(0, zz.shape[1], STRIP):
            count = min(STRIP, zz.shape[1] - start)
            for pair in range(len(zz)):
                for j in range(count):
                    entries[pair, j] = zz[pair, start + j] + ridges[k, pair]
            _sweep(entries, 0, size, spare)
            for pair in range(len(zz)):
                for j in range(count):
                    out[k, pair, start + j] = -entries[pair, j]
    return out


@helper
def _integrate_effects(strip: Strip, weights: Weights, d: int, row: int, size: int) -> None:
    """Add to a class's score what target d's random effects explain, less their cost."""
    k, pairs, width = row % weights.n_classes, weights.ridge.shape[2], weights.residual.shape[2]
    first, scores, inverse, pulls = (d * weights.n_classes + k) * pairs, strip.scores, strip.inverse, strip.pulls
    for pair in range(pairs):
        _project(pulls, first + pair, weights.residual[d, row], strip.products, (d * pairs + pair) * width)
        ridge = weights.ridge[d, row, pair]
        for j in range(STRIP):
            inverse[first + pair, j] = strip.zz[d * pairs + pair, j] + ridge
    _sweep(inverse, first, size, strip.spare)
    for j in range(STRIP):
        scores[k, j] -= log(strip.spare[0, j]) / 2
    for a in range(size):
        for b in range(a, size):
            at, times = first + packed(a, b, size), weights.precision[d, row] * (0.5 if a == b else 1.0)
            for j in range(STRIP):
                inverse[at, j] = -inverse[at, j]
                scores[k, j] += times * inverse[at, j] * pulls[at, j]


@helper
def _add_effects(sums: Sums, strip: Strip, weights: Weights, d: int, row: int, size: int) -> None:
    """The effects' second moment is inverse / precision + inverse @ pulls @ inverse."""
    k, pairs, width = row % weights.n_classes, weights.ridge.shape[2], weights.residual.shape[2]
    first, spare, inverse = (d * weights.n_classes + k) * pairs, strip.spare, strip.inverse
    for a in range(size):
        for e in range(size):
            _clear(spare, 1 + e)
            for c in range(size):
                left, right = first + packed(a, c, size), first + packed(c, e, size)
                for j in range(STRIP):
                    spare[1 + e, j] += strip.scores[k, j] * inverse[left, j] * strip.pulls[right, j]
        for b in range(a, size):
            pair, times, doubt, explained = packed(a, b, size), 1.0 if a == b else 2.0, 0.0, 0.0
            for j in range(STRIP):
                spare[0, j] = times * strip.scores[k, j] * inverse[first + pair, j]
                doubt += spare[0, j]
            _gather(sums.explained[d, row], strip.products, (d * pairs + pair) * width, spare, 0)
            for e in range(size):
                right = first + packed(e, b, size)
                for j in range(STRIP):
                    explained += spare[1 + e, j] * inverse[right, j]
            sums.effects[d, row, pair] += explained + doubt / (times * weights.precision[d, row])


@helper
def _bound_flags(strip: Strip, weights: Weights, flags: Flags, d: int, row: int, number: int, count: int) -> None:
    """The Jaakkola-Jordan bound at its best point. Its curvature is the Polya-gamma mean."""
    k, width, by_visit = row % weights.n_classes, weights.logits.shape[2], strip.by_visit
    for part in range(_parts(flags, d, number)):
        place = d * len(by_visit) + part
        _project(by_visit, part, weights.logits[d, row], strip.squares, place * width)
        for j in range(STRIP):
            point = np.sqrt(max(by_visit[part, j], 1e-10))
            tail = exp(-point)
            strip.curvature[place * weights.n_classes + k, j] = (1 - tail) / ((2 + 2 * tail) * point)
            by_visit[part, j] = log(1 + tail) + point / 2
    flat, first = strip.flat, np.uint64(flags.strips[d, number])
    offsets = flags.offsets[d, number * STRIP :]
    for j in range(count):
        total = 0.0
        for visit in range(np.uint64(offsets[j]), np.uint64(offsets[j + 1])):
            total += flat[flags.kinds[visit] - first]
        strip.scores[k, j] -= total


@helper
def _add_flags(sums: Sums, strip: Strip, flags: Flags, d: int, row: int, number: int, count: int) -> None:
    k, width, by_visit = row % len(strip.scores), sums.curvature.shape[2], strip.by_visit
    for part in range(_parts(flags, d, number)):
        _clear(by_visit, part)
    flat, first = strip.flat, np.uint64(flags.strips[d, number])
    offsets = flags.offsets[d, number * STRIP :]
    for j in range(count):
        chance = strip.scores[k, j]
        for visit in range(np.uint64(offsets[j]), np.uint64(offsets[j + 1])):
            flat[flags.kinds[visit] - first] += chance
    for part in range(_parts(flags, d, number)):
        place = d * len(by_visit) + part
        for j in range(STRIP):
            by_visit[part, j] *= strip.curvature[place * len(strip.scores) + k, j]
        _gather(sums.curvature[d, row], strip.squares, place * width, by_visit, part)


@helper
def _normalise(strip: Strip, constant: int) -> None:
    """Scores become responsibilities, and spare[0] the log evidence. Both are 0 in lanes with no subject."""
    scores, spare = strip.scores, strip.spare
    for j in range(STRIP):
        spare[0, j], spare[1, j] = scores[0, j], 0.0
    for k in range(1, len(scores)):
        for j in range(STRIP):
            spare[0, j] = max(spare[0, j], scores[k, j])
    for k in range(len(scores)):
        for j in range(STRIP):
            scores[k, j] = exp(scores[k, j] - spare[0, j])
            spare[1, j] += scores[k, j]
    for j in range(STRIP):
        spare[0, j] = (spare[0, j] + log(spare[1, j])) * strip.features[constant, j]
        spare[1, j] = strip.features[constant, j] / spare[1, j]
    for k in range(len(scores)):
        for j in range(STRIP):
            scores[k, j] *= spare[1, j]


@helper
def _score(strip: Strip, weights: Weights, flags: Flags, candidate: int, size: int, number: int, count: int) -> None:
    for k in range(weights.n_classes):
        row = candidate * weights.n_classes + k
        _project(strip.scores, k, weights.linear[row], strip.features, 0)
        for d in range(len(weights.ridge) if size else 0):
            _integrate_effects(strip, weights, d, row, size)
        for d in range(len(weights.logits)):
            _bound_flags(strip, weights, flags, d, row, number, count)


@helper
def _add(
    sums: Sums, strip: Strip, weights: Weights, flags: Flags, candidate: int, size: int, number: int, count: int
) -> None:
    total = 0.0
    for j in range(STRIP):
        total += strip.spare[0, j]
    sums.evidence[candidate] += total
    for k in range(weights.n_classes):
        row = candidate * weights.n_classes + k
        _gather(sums.linear[row], strip.features, 0, strip.scores, k)
        for d in range(len(weights.ridge) if size else 0):
            _add_effects(sums, strip, weights, d, row, size)
        for d in range(len(weights.logits)):
            _add_flags(sums, strip, flags, d, row, number, count)


@kernel
def weigh(
    features: np.ndarray,
    zz: np.ndarray,
    zx: np.ndarray,
    flags: Flags,
    weights: Weights,
    candidates: np.ndarray,
    sums: Sums,
    evidence: np.ndarray,
    chances: np.ndarray,
) -> None:
    """Weigh each subject's classes under these candidates, and fill those outputs that are not empty.

    `evidence` is (candidate, subject), and `chances` (row, subject).
    """
    n, size, classes = features.shape[1], zx.shape[1], weights.n_classes
    strip = _new_strip(weights, flags, size)
    for number, start in enumerate(range(0, n, STRIP)):
        count = min(STRIP, n - start)
        _load(strip, features, zz, zx, start, count)
        _load_flags(strip, flags, number, weights.logits.shape[2])
        for candidate in candidates:
            _score(strip, weights, flags, candidate, size, number, count)
            _normalise(strip, len(features))
            for j in range(count if len(evidence) else 0):
                evidence[candidate, start + j] = strip.spare[0, j]
            for k in range(classes if len(chances) else 0):
                for j in range(count):
                    chances[candidate * classes + k, start + j] = strip.scores[k, j]
            if len(sums.evidence):
                _add(sums, strip, weights, flags, candidate, size, number, count)
