"""The per-child updates, compiled. They share one file because Numba's cache does not track others.

Column 0 of `loadings` (task, column) and `strengths` (child, column) is the background, which every child
has. A child lacks a pattern where its strength is 0, so one array holds both z and f.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.random import Generator

# Reassociation lets sums vectorise. Full fastmath would also assume away infinities.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}
_INLINE: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel: Any = numba.njit(nogil=True, cache=True, **_OPTIONS)
helper: Any = numba.njit(**_OPTIONS, **_INLINE)

FREE, FROZEN, KEPT, TAIL = range(4)
"""What a shard may do with a pattern: anything; nothing; keep its last user; treat it as its own."""
LANES = 16
"""Loops of this fixed length compile to straight vector code."""
MOST_DARTS = 128
TINY = 1e-30


class Cells(NamedTuple):
    """Observed cells, child by child. `folds` sorts them at random, for validation."""

    offsets: np.ndarray
    tasks: np.ndarray
    counts: np.ndarray
    censored: np.ndarray
    folds: np.ndarray


class Model(NamedTuple):
    loadings: np.ndarray
    dispersion: np.ndarray
    log_odds: np.ndarray
    strength_shapes: np.ndarray
    information: np.ndarray
    """About a log strength, per observed cell. It sets the size of Metropolis steps."""
    poisson: bool


class Child(NamedTuple):
    """One child's cells side by side, padded to whole vectors with cells that weigh nothing."""

    counts: np.ndarray
    dispersion: np.ndarray
    rates: np.ndarray
    tasks: np.ndarray
    loadings: np.ndarray
    order: np.ndarray


def _bit_cast(context: Any, value: Any) -> Any:
    other = numba.int64 if value == numba.float64 else numba.float64
    return other(value), lambda target, builder, _, args: builder.bitcast(args[0], target.get_value_type(other))


_reinterpret: Any = intrinsic(_bit_cast)
"""A float's bits as an integer, and back."""


@helper
def _log(value: float) -> float:
    """The logarithm to 1e-14, in arithmetic that vectorises. Numba's own stays scalar, ten times slower."""
    bits = _reinterpret(value)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = _reinterpret(bits - (exponent << 52))
    s = (mantissa - 1) / (mantissa + 1)
    t = s * s
    series = 2 / 9 + t * (2 / 11 + t * (2 / 13 + t * (2 / 15)))
    return np.int32(exponent) * 0.6931471805599453 + s * (2 + t * (2 / 3 + t * (2 / 5 + t * (2 / 7 + t * series))))


@helper
def _log_gamma(value: float) -> float:
    """Stirling's series, six steps up."""
    y = value + 6
    t = 1 / (y * y)
    tail = (1 / 12 - t * (1 / 360 - t * (1 / 1260 - t / 1680))) / y
    steps = value * (value + 1) * (value + 2) * (value + 3) * (value + 4) * (value + 5)
    return (y - 0.5) * _log(y) - y + 0.9189385332046727 + tail - _log(steps)


@helper
def _new_child(cells: Cells, columns: int) -> Child:
    width = LANES
    for n in range(len(cells.offsets) - 1):
        width = max(width, cells.offsets[n + 1] - cells.offsets[n] + LANES)
    width -= width % LANES
    tasks = np.zeros(width, np.int32)
    return Child(np.zeros(width), np.ones(width), np.ones(width), tasks, np.zeros((columns, width)), np.arange(columns))


@helper
def _load_cells(child: Child, cells: Cells, n: int, held_fold: int, model: Model) -> int:
    size = np.uint64(0)
    for cell in range(np.uint64(cells.offsets[n]), np.uint64(cells.offsets[n + 1])):
        child.tasks[size] = cells.tasks[cell]
        child.counts[size] = cells.counts[cell]
        child.dispersion[size] = model.dispersion[np.uint32(cells.tasks[cell])]
        size += np.uint64(cells.folds[cell] != held_fold)
    return int(np.int64(size))


@helper
def _load(child: Child, cells: Cells, n: int, held_fold: int, model: Model, strengths: np.ndarray) -> int:
    """Gather child n's cells, loadings and rates. Returns their padded number."""
    size = _load_cells(child, cells, n, held_fold, model)
    padded = (size + LANES - 1) // LANES * LANES
    for j in range(padded):
        child.rates[j] = 0.0
    for j in range(size, padded):
        child.counts[j], child.dispersion[j] = 0.0, 0.0
    for k in range(len(strengths)):
        for j in range(size):
            child.loadings[k, j] = model.loadings[np.uint32(child.tasks[j]), k]
        for j in range(size, padded):
            child.loadings[k, j] = 0.0
        if strengths[k] > 0:
            _shift(child, padded, k, strengths[k])
    return padded


@helper
def _shift(child: Child, size: int, k: int, change: float) -> None:
    for j in range(size):
        child.rates[j] = max(child.rates[j] + change * child.loadings[k, j], TINY)


@helper
def _log_likelihood(child: Child, size: int, k: int, change: float, poisson: bool) -> float:
    """Up to a constant, with strength k changed, and with the noise g and the split summed out."""
    total = 0.0
    for start in range(0, size, LANES):
        if poisson:
            for lane in range(LANES):
                j = np.uint64(start + lane)
                rate = max(child.rates[j] + change * child.loadings[k, j], TINY)
                total += child.counts[j] * _log(rate) - rate
            continue
        for lane in range(LANES):
            j = np.uint64(start + lane)
            rate = max(child.rates[j] + change * child.loadings[k, j], TINY)
            count, dispersion = child.counts[j], child.dispersion[j]
            total += count * _log(rate) - (count + dispersion) * _log(rate + dispersion)
    return total


@helper
def _draw_strength(shape: float, rate: float, rng: Generator) -> float:
    return max(rng.standard_gamma(shape) / rate, TINY)


@kernel
def _move(
    child: Child,
    size: int,
    strengths: np.ndarray,
    model: Model,
    rules: np.ndarray,
    users: np.ndarray,
    n_subjects: int,
    walk: bool,
    rng: Generator,
) -> float:
    """Metropolis moves for one child: switch each pattern, then, if `walk`, rescale each strength."""
    columns, order = len(strengths), child.order
    # A fixed order would be biased, since it follows the patterns' ages.
    for i in range(columns - 1, 1, -1):
        j = 1 + int(rng.random() * i)
        order[i], order[j] = order[j], order[i]
    current = _log_likelihood(child, size, 0, 0.0, model.poisson)
    for attempt in range(1, columns * (1 + walk)):
        k = order[attempt % columns]
        old, shape = strengths[k], model.strength_shapes[k]
        if attempt < columns:
            others = users[k] - (old > 0)
            if rules[k] == FROZEN or (rules[k] != FREE and others == 0):
                continue
            odds = math.log(others / (n_subjects - others)) if rules[k] == TAIL else model.log_odds[k]
            new, prior = (0.0, -odds) if old > 0 else (_draw_strength(shape, shape, rng), odds)
        elif old > 0:
            spread = 1.0 if rng.random() < 0.1 else 2.2 / math.sqrt(shape + size * model.information[k])
            step = spread * rng.standard_normal()
            new = max(old * math.exp(step), TINY)
            prior = shape * (step - new + old)
        else:
            continue
        proposed = _log_likelihood(child, size, k, new - old, model.poisson)
        if proposed - current + prior > -rng.standard_exponential():
            _shift(child, size, k, new - old)
            users[k] += int(new > 0) - int(old > 0)
            strengths[k], current = new, proposed
    return current


@kernel
def move_children(
    cells: Cells,
    held_fold: int,
    model: Model,
    strengths: np.ndarray,
    rules: np.ndarray,
    n_subjects: int,
    parents: np.ndarray,
    walk: bool,
    rng: Generator,
) -> None:
    """Update every child's patterns in place.

    Unless `parents` is empty, each child is also offered the columns whose parent it is, fresh from the
    prior, in place of the patterns that it alone has: the Indian buffet's birth and death move.
    """
    columns = strengths.shape[1]
    child, users = _new_child(cells, columns), np.zeros(columns, np.int64)
    for n in range(len(strengths)):
        for k in range(columns):
            users[k] += strengths[n, k] > 0
    offer = np.zeros(columns)
    for n in range(len(strengths)):
        mine = strengths[n]
        size = _load(child, cells, n, held_fold, model, mine)
        current = _move(child, size, mine, model, rules, users, n_subjects, walk, rng)
        changed = False
        for k in range(len(parents)):
            offer[k] = 0.0 if rules[k] == TAIL and users[k] == 1 else mine[k]
            if parents[k] == n:
                offer[k] = _draw_strength(model.strength_shapes[k], model.strength_shapes[k], rng)
            changed |= offer[k] != mine[k]
        if changed:
            _load(child, cells, n, held_fold, model, offer)
            if _log_likelihood(child, size, 0, 0.0, model.poisson) - current > -rng.standard_exponential():
                for k in range(columns):
                    users[k] += int(offer[k] > 0) - int(mine[k] > 0)
                    mine[k] = offer[k]


@helper
def _list_active(strengths: np.ndarray, n: int, active: np.ndarray) -> int:
    count = 0
    for k in range(strengths.shape[1]):
        active[count] = k
        count += strengths[n, k] > 0
    return count


@helper
def _fill_gammas(shapes: np.ndarray, size: int, out: np.ndarray, spare: np.ndarray, rng: Generator) -> None:
    """Marsaglia and Tsang's test on whole vectors. The few that fail it are drawn afresh, one by one."""
    for j in range(size):
        out[j], spare[j] = rng.standard_normal(), 1 - rng.random()
    for j in range(size):
        normal, base = out[j], max(shapes[j] - 1 / 3, 0.5)
        cube = max(1 + normal / math.sqrt(9 * base), 1e-9) ** 3
        passed = _log(spare[j]) < normal * normal / 2 + base * (1 - cube + _log(cube))
        out[j] = base * cube if passed & (shapes[j] >= 1) & (cube > 1e-26) else -1.0
    for j in range(size):
        if out[j] < 0:
            out[j] = rng.standard_gamma(shapes[j])


@helper
def _throw(darts: np.ndarray, first: int, count: int, share: float) -> int:
    """How many of `count` uniform 32-bit darts fall below this share of their range."""
    limit, hits = np.uint32(min(share * 2.0**32, 2.0**32 - 1)), 0
    for i in range(np.uint64(first), np.uint64(first + count)):
        hits += darts[i] < limit
    return hits


@kernel
def allocate_counts(
    cells: Cells, held_fold: int, model: Model, strengths: np.ndarray, darts: np.ndarray, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the noise g and split each count among the child's patterns, then redraw the strengths.

    Returns the split counts and the exposures, by task and column. `darts` come from
    `draw_darts`. With none, which is for the search alone, expected splits under Fisher-scoring weights
    stand in: cheaper, and quicker to converge.
    """
    columns, exact, thrown = strengths.shape[1], len(darts) > 0, 0
    allocated, exposure = np.zeros(model.loadings.shape), np.zeros(model.loadings.shape)
    child, active = _new_child(cells, columns), np.zeros(columns + 1, np.uint32)
    noise, spare, shapes = np.ones(len(child.rates)), np.ones(len(child.rates)), np.ones(len(child.rates))
    shares = np.zeros(child.loadings.shape)
    for n in range(len(strengths)):
        size, used = _load_cells(child, cells, n, held_fold, model), _list_active(strengths, n, active)
        for j in range(size):
            rate = 0.0
            for a in range(used):
                child.loadings[a, j] = model.loadings[np.uint32(child.tasks[j]), active[a]]
                rate += strengths[n, active[a]] * child.loadings[a, j]
            child.rates[j], shapes[j] = rate, child.dispersion[j] + child.counts[j]
        if not model.poisson:
            if exact:
                _fill_gammas(shapes, size, noise, spare, rng)
            for j in range(size):
                noise[j] = (noise[j] if exact else child.dispersion[j]) / (child.dispersion[j] + child.rates[j])
        for j in range(size if exact else 0):
            count, rate, given, passed = int(child.counts[j]), child.rates[j], 0, 0.0
            for a in range(used - 1, 0, -1):
                part = strengths[n, active[a]] * child.loadings[a, j]
                if count <= MOST_DARTS:
                    taken = _throw(darts, thrown, count, (passed + part) / rate) - given
                else:  # a time that is bounded however large the count
                    taken = rng.binomial(count - given, part / max(rate - passed, part))
                shares[a, j], given, passed = taken, given + taken, passed + part
            shares[0, j] = count - given
            thrown += count if count <= MOST_DARTS else 0
        for a in range(used):
            k, old = active[a], strengths[n, active[a]]
            for j in range(0 if exact else size):
                shares[a, j] = child.counts[j] * noise[j] * old * child.loadings[a, j] / child.rates[j]
            got = exposed = model.strength_shapes[k]
            for j in range(size):
                got += shares[a, j]
                exposed += noise[j] * child.loadings[a, j]
            new = strengths[n, k] = _draw_strength(got, exposed, rng)
            for j in range(size):
                allocated[np.uint32(child.tasks[j]), k] += shares[a, j]
                exposure[np.uint32(child.tasks[j]), k] += noise[j] * new
    return allocated, exposure


def draw_darts(counts: np.ndarray, rng: Generator) -> np.ndarray:
    """A random word for each unit of each small count, drawn in bulk."""
    needed = int(np.minimum(counts, MOST_DARTS).sum())
    return rng.bit_generator.random_raw(needed // 2 + 1).view(np.uint32)


@kernel
def column_sums(strengths: np.ndarray) -> np.ndarray:
    """By column: the users, and the sums of their strengths and of the logarithms."""
    sums = np.zeros((3, strengths.shape[1]))
    for n in range(len(strengths)):
        for k in range(strengths.shape[1]):
            present = strengths[n, k] > 0
            sums[0, k] += present
            sums[1, k] += strengths[n, k]
            sums[2, k] += _log(strengths[n, k] if present else 1.0)
    return sums


@kernel
def cell_rates(offsets: np.ndarray, tasks: np.ndarray, loadings: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    rates, active = np.zeros(len(tasks)), np.zeros(strengths.shape[1] + 1, np.uint32)
    for n in range(len(strengths)):
        for a in range(_list_active(strengths, n, active)):
            strength = strengths[n, active[a]]
            for cell in range(np.uint64(offsets[n]), np.uint64(offsets[n + 1])):
                rates[cell] += strength * loadings[np.uint32(tasks[cell]), active[a]]
    return rates


@kernel
def log_densities(counts: np.ndarray, rates: np.ndarray, dispersion: np.ndarray, poisson: bool) -> np.ndarray:
    """The complete log probability of each count."""
    out = np.empty(len(counts))
    for i in range(len(counts)):
        count, rate, r = float(counts[i]), max(rates[i], TINY), dispersion[i]
        spread = _log_gamma(count + r) - _log_gamma(r) + r * _log(r) - (count + r) * _log(r + rate)
        out[i] = count * _log(rate) - _log_gamma(count + 1) + (-rate if poisson else spread)
    return out


@kernel
def draw_at_least(least: int, rate: float, dispersion: float, poisson: bool, rng: Generator) -> float:
    """A count given that it is at least `least`: by plain rejection, or from a geometric bound on the tail."""
    while least <= rate:
        count = rng.poisson(rate if poisson else rate * rng.standard_gamma(dispersion) / dispersion)
        if count >= least:
            return float(count)
    ratio = rate if poisson else rate / (rate + dispersion)
    bound = ratio / (least + 1) if poisson else ratio * max(1.0, (least + dispersion) / (least + 1))
    while True:
        extra = np.floor(-rng.standard_exponential() / math.log(bound))
        fit = extra * math.log(ratio / bound) - math.lgamma(least + extra + 1) + math.lgamma(least + 1.0)
        if not poisson:
            fit += math.lgamma(least + extra + dispersion) - math.lgamma(least + dispersion)
        if fit >= -rng.standard_exponential():
            return least + extra


@kernel
def complete_counts(
    cells: Cells, first: int, last: int, model: Model, strengths: np.ndarray, counts: np.ndarray, rng: Generator
) -> None:
    """Draw into `counts` a final count for each task in progress of children `first` to `last`."""
    for n in range(first, last):
        for cell in range(cells.offsets[n], cells.offsets[n + 1]):
            if cells.censored[cell]:
                task, rate = cells.tasks[cell], TINY
                for k in range(strengths.shape[1]):
                    rate += strengths[n - first, k] * model.loadings[task, k]
                drawn = draw_at_least(cells.counts[cell], rate, model.dispersion[task], model.poisson, rng)
                counts[cell] = min(drawn, 2**31 - 1)


class Draws(NamedTuple):
    """A `Model` for each posterior draw, padded to one width, and how to walk from one to the next."""

    loadings: np.ndarray
    dispersion: np.ndarray
    log_odds: np.ndarray
    strength_shapes: np.ndarray
    information: np.ndarray
    poisson: bool
    rules: np.ndarray
    draw: np.ndarray
    """The draw that each sample is taken under. This and the rest are by sample."""
    sources: np.ndarray
    """The column that each column had in the sample before, or -1."""
    sweeps: np.ndarray


@helper
def reseed(seed: int, words: np.ndarray, rng: Generator) -> None:
    """`words` is `rng`'s own state."""
    for i in range(4):
        words[i] = seed + np.uint64(i)
    for _ in range(12):
        rng.random()


@kernel
def infer_strengths(cells: Cells, draws: Draws, seeds: np.ndarray, words: np.ndarray, rng: Generator) -> np.ndarray:
    """Each child's strengths by (child, sample, column).

    A seed for each child keeps an answer from depending on who else is asked.
    """
    samples, columns = draws.sources.shape
    out = np.zeros((len(seeds), samples, columns))
    child, users = _new_child(cells, columns), np.zeros(columns, np.int64)
    filled = Cells(cells.offsets, cells.tasks, cells.counts.copy(), cells.censored, cells.folds)
    for n in range(len(seeds)):
        reseed(seeds[n], words, rng)
        for k in range(columns):
            child.order[k] = k
        censored, size = False, 0
        for cell in range(cells.offsets[n], cells.offsets[n + 1]):
            censored |= cells.censored[cell]
        for s in range(samples):
            d = draws.draw[s]
            model = Model(
                draws.loadings[d],
                draws.dispersion[d],
                draws.log_odds[d],
                draws.strength_shapes[d],
                draws.information[d],
                draws.poisson,
            )
            mine = out[n, s]
            mine[0] = 1.0
            for k in range(columns):
                if draws.sources[s, k] >= 0:
                    mine[k] = out[n, s - 1, draws.sources[s, k]]
            for sweep in range(draws.sweeps[s]):
                if censored:
                    complete_counts(cells, n, n + 1, model, out[n, s : s + 1], filled.counts, rng)
                if censored or (sweep == 0 and (s == 0 or d != draws.draw[s - 1])):
                    size = _load(child, filled, n, np.int64(-1), model, mine)
                _move(child, size, mine, model, draws.rules[d], users, len(seeds), size >= 0, rng)
    return out


@kernel
def sample_rates(draws: Draws, strengths: np.ndarray, children: np.ndarray, tasks: np.ndarray) -> np.ndarray:
    """(row, sample): the rate of each row's child on its task."""
    rates = np.zeros((len(tasks), len(draws.draw)))
    for row in range(len(tasks)):
        for s, d in enumerate(draws.draw):
            rate = TINY
            for k in range(strengths.shape[2]):
                rate += strengths[children[row], s, k] * draws.loadings[d, tasks[row], k]
            rates[row, s] = rate
    return rates
