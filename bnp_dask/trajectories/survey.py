"""Learning the design from the cohort, in rounds whose summaries add."""

from collections import Counter
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bnp_dask.engine.loop import Engine
from bnp_dask.engine.resident import Resident
from bnp_dask.engine.shards import Cohort, Shard
from bnp_dask.engine.summary import Summary
from bnp_dask.privacy import common_labels, count_holders, require_group
from bnp_dask.runs import FEW
from bnp_dask.settings import TrajectorySettings
from bnp_dask.trajectories import expressions, transforms
from bnp_dask.trajectories.design import Design, Recipe
from bnp_dask.trajectories.expressions import Node
from bnp_dask.trajectories.formula import MOST_TERMS, Formulas
from bnp_dask.trajectories.transforms import MOST_LEVELS, TRANSFORMS, Extent, Learned, Spread
from bnp_storage.block import Block
from bnp_storage.errors import InputError
from bnp_storage.labels import listed, match_column, merge_orders, refuse_look_alikes

MOST_TARGETS, MOST_RANDOM_TERMS, MOST_COEFFICIENTS = 50, 8, 1000
COLLINEAR = 1e-9


def read_block(resident: Resident, recipe: Recipe) -> Block:
    """The fit's columns under the formula's spelling."""

    def read() -> Block:
        names = {str(match_column(name, resident.site.columns)): name for name in recipe.kinds}
        block = resident.read(list(names))
        return replace(block, rows=block.rows.rename(columns=names))

    def screen() -> Block:
        block = read_block(resident, replace(recipe, screens=recipe.screens[:-1]))
        aside = recipe.screens[-1](block)[block.owners]
        blanked = {name: block.rows[name].mask(aside) for name in recipe.formulas.target_columns}
        return replace(block, rows=block.rows.assign(**blanked)) if aside.any() else block

    return resident.derive(("block", len(recipe.screens)), screen if recipe.screens else read)


def _used_values(resident: Resident, recipe: Recipe, text: str, is_column: bool) -> Any:
    frame = recipe.frame(read_block(resident, recipe))
    node = expressions.column(text) if is_column else expressions.parse(text)
    values = expressions.evaluate(node, frame[recipe.used(frame)], recipe.learned)
    if isinstance(values, dict) or np.ndim(values) == 0:
        raise InputError(f"`{text}` must give one value for each row, to be used inside another function.")
    return values


def _numbers(values: Any, text: str) -> np.ndarray:
    if isinstance(values, pd.Categorical):
        raise InputError(f"{text} holds text, and the formula uses it as a number.")
    return values[np.isfinite(values)]


def count_levels(resident: Resident, recipe: Recipe, text: str, is_column: bool) -> Counter[str]:
    return transforms.count_levels(_used_values(resident, recipe, text, is_column))


def count_level_holders(resident: Resident, recipe: Recipe, text: str, is_column: bool) -> Counter[str]:
    block = read_block(resident, recipe)
    labels = transforms.level_names(_used_values(resident, recipe, text, is_column))
    return count_holders(labels, block.owners[recipe.used(recipe.frame(block))])


def measure_extent(resident: Resident, recipe: Recipe, text: str, is_column: bool) -> Extent:
    return Extent.of(_numbers(_used_values(resident, recipe, text, is_column), text))


def measure_spread(resident: Resident, recipe: Recipe, text: str, is_column: bool, extent: Extent) -> Spread:
    return Spread.of(_numbers(_used_values(resident, recipe, text, is_column), text), extent)


def count_rows(resident: Resident, recipe: Recipe) -> Counter[str]:
    frame = recipe.frame(read_block(resident, recipe))
    used, complete = recipe.used(frame), recipe.complete(frame)
    counts = Counter({f"missing {name}": int(frame[name].isna().sum()) for name in recipe.formulas.predictors})
    counts.update(used=int(used.sum()), incomplete=int((~complete).sum()), empty=int((complete & ~used).sum()))
    counts["idle"] = len(read_block(resident, recipe)) - len(np.unique(read_block(resident, recipe).owners[used]))
    for node in recipe.formulas.targets:
        values = expressions.evaluate(node, frame[used], {})
        is_flag = not isinstance(values, pd.Categorical) and np.isin(values[~np.isnan(values)], (0, 1)).all()
        counts[f"unlike a flag {node.text}"] = int(not is_flag)
    return counts


@dataclass(frozen=True)
class Triangle(Summary):
    """The R of a QR decomposition of all rows so far. Unlike X'X it keeps full precision."""

    r: np.ndarray
    rows: int

    @classmethod
    def of(cls, matrix: np.ndarray, rows: int | None = None) -> Self:
        padded = np.vstack([matrix, np.zeros((matrix.shape[1],) * 2)])
        return cls(np.asarray(np.linalg.qr(padded, mode="r")), len(matrix) if rows is None else rows)

    def __add__(self, other: Self) -> Self:
        return self.of(np.vstack([self.r, other.r]), self.rows + other.rows)


def triangulate(resident: Resident, recipe: Recipe) -> tuple[Triangle, Triangle, tuple[Triangle, ...]]:
    """Of the predictors with the shared ones last, of the random-effect ones, and of each target with the first."""
    frame = recipe.frame(read_block(resident, recipe))
    used = recipe.used(frame)
    x, shared, z = recipe.predictors(frame)
    y = recipe.target_values(frame)[used]
    broken = [*x.columns[~np.isfinite(x[used]).all()], *z.columns[~np.isfinite(z[used]).all()]]
    if broken := broken + [name for name, bad in zip(recipe.targets, np.isinf(y).any(axis=0), strict=True) if bad]:
        raise InputError(
            f"{broken[0]} is infinite or undefined on some rows, as a logarithm of 0 is. Change the formula."
        )
    inner = x.to_numpy()[used][:, np.argsort(shared, kind="stable")]
    by_target = tuple(Triangle.of(np.column_stack([inner, values])[~np.isnan(values)]) for values in y.T)
    return Triangle.of(inner), Triangle.of(z.to_numpy()[used]), by_target


def needed_columns(settings: TrajectorySettings) -> list[str]:
    formulas = Formulas(settings.formula, settings.random, settings.shared)
    if both := set(formulas.predictors) & set(formulas.target_columns):
        raise InputError(f"{min(both)} is both a target and a predictor. Take it out of one side of the formula.")
    return list(dict.fromkeys([*formulas.target_columns, *formulas.predictors, *filter(None, [settings.time_origin])]))


def _kinds(cohort: Cohort, settings: TrajectorySettings) -> dict[str, str]:
    kinds = {}
    for name in needed_columns(settings):
        stored = match_column(name, cohort.columns)
        if stored is None:
            raise InputError(f"The cohort has no column '{name}'. It has: {listed(cohort.columns)}.")
        found = sorted({site.columns[stored]["kind"] for site in cohort.sites.values()})
        if len(found) > 1:
            raise InputError(
                f"Column '{name}' is a {found[0]} at one site and a {found[1]} at another. Export it alike."
            )
        kinds[name] = found[0]
    if settings.time_origin and kinds[settings.time_origin] != "date":
        raise InputError(f"--time-origin {settings.time_origin} must be a column of dates.")
    return kinds


class Survey:
    def __init__(
        self, engine: Engine, shards: list[Shard], settings: TrajectorySettings, distinct_labels: bool
    ) -> None:
        self._engine, self._shards, self._settings, self._distinct = engine, shards, settings, distinct_labels
        s = settings
        self._blank = Recipe(
            s.formula, s.random, s.shared, s.time_unit, s.time_origin, _kinds(engine.cohort, s), {}, {}
        )
        if dated := [name for name in self._blank.formulas.target_columns if self._blank.kinds[name] == "date"]:
            raise InputError(f"The target {dated[0]} is a date. A target is a number, or yes and no.")
        self.rows = engine.total(count_rows, shards, self._blank)
        self.set_aside = 0
        if not self.rows["used"]:
            raise InputError("No row has a target and all the predictors. Check the columns with `bnp-dask inspect`.")
        require_group(engine.cohort.n_subjects - self.rows["idle"])

    def without(self, screen: Callable[[Block], np.ndarray]) -> "Survey":
        """The same cohort, less the subjects that `screen` marks. `rows` still describes all of it."""
        rest = copy(self)
        rest._blank = replace(self._blank, screens=(*self._blank.screens, screen))
        rest.set_aside = self._engine.total(count_rows, self._shards, rest._blank)["idle"] - self.rows["idle"]
        require_group(self._engine.cohort.n_subjects - self.rows["idle"] - rest.set_aside)
        return rest

    def _ask(self, step: Any, recipe: Recipe, node: Node, *more: Any) -> Any:
        return self._engine.total(step, self._shards, recipe, node.text, node.column is not None, *more)

    def recipe(self) -> Recipe:
        recipe = replace(self._blank, binary=self._binary_targets())
        for factor in recipe.formulas.factors:
            for node in factor.walk():
                if node.transform and node.text not in recipe.learned:
                    recipe.learned[node.text] = self._learn(recipe, node)
                if node.column and recipe.kinds[node.column] == "category":
                    category = expressions.as_category(node)
                    learned = recipe.learned.get(category.text) or self._learn(recipe, category)
                    recipe.learned[category.text] = learned | {"implied": True}
        return recipe

    def _learn(self, recipe: Recipe, node: Node) -> Learned:
        transform, (argument,) = TRANSFORMS[str(node.transform)], node.arguments
        if transform is TRANSFORMS["C"]:
            asked = (recipe, argument.text, argument.column is not None)
            common, rare = common_labels(self._engine, self._shards, count_level_holders, *asked)
            summaries: tuple = (common, rare, self._declared(argument))
            if len(common) + len(rare) > MOST_LEVELS or len(common) < 2:
                amount = f"{'only one' if common else 'no'} value that {FEW} or more subjects have"
                amount = f"more than {MOST_LEVELS} values" if len(common) + len(rare) > MOST_LEVELS else amount
                raise InputError(f"The category {argument.text} has {amount}. Take it out of the formula.")
            if not self._distinct:
                refuse_look_alikes([*common, *self._stored(argument, "levels")], argument.text)
        else:
            extent = self._ask(measure_extent, recipe, argument)
            summaries = (extent, self._ask(measure_spread, recipe, argument, extent))
        try:
            return transform.learn(*summaries, **(node.options or {}))
        except (ValueError, np.linalg.LinAlgError):
            raise InputError(
                f"`{node.text}` does not suit the data: it has too few distinct values, "
                "or a knot or reference level lies outside them."
            ) from None

    def _stored(self, node: Node, having: str) -> list[str]:
        """A bare column's levels, as far as the centre knows them, at the sites whose entry for it has this key."""
        cohort = self._engine.cohort
        name = node.column and match_column(node.column, cohort.columns)
        entries = [site.columns[name] for site in cohort.sites.values()] if name else []
        return merge_orders(entry["levels"] for entry in entries if entry.get(having))

    def _declared(self, node: Node) -> list[str]:
        return self._stored(node, "ordered")

    def _binary_targets(self) -> dict[str, list[str]]:
        nodes, settings = {node.text: node for node in self._blank.formulas.targets}, self._settings
        if strangers := set(settings.binary + settings.continuous) - set(nodes):
            raise InputError(f"{min(strangers)} is not a target of the formula, which has: {listed(nodes)}.")
        binary = {}
        for name, node in nodes.items():
            is_flag = not self.rows[f"unlike a flag {name}"] or len(self._declared(node)) == 2
            if name in settings.binary or (is_flag and name not in settings.continuous):
                counts = self._ask(count_levels, self._blank, node)
                if len(counts) < 2:
                    raise InputError(f"The target {name} is constant or empty. Take it out of the formula.")
                if len(counts) > 2:
                    raise InputError(f"--binary {name} needs a target with two values, and it has more.")
                binary[name] = transforms.order_levels(counts, self._declared(node))
        if settings.random and len(binary) == len(nodes):
            raise InputError("--random applies to continuous targets, and there is none. Leave it out.")
        return binary

    def extents(self) -> dict[str, Extent]:
        """Of each numeric predictor."""
        names = [name for name in self._blank.formulas.predictors if self._blank.kinds[name] != "category"]
        sums = self._engine.totals(measure_extent, self._shards, [(self._blank, name, True) for name in names])
        return dict(zip(names, sums, strict=True))

    def design(self, recipe: Recipe) -> Design:
        recipe = replace(recipe, screens=self._blank.screens)
        x, shared, z = recipe.predictors(typical_rows(recipe, dict.fromkeys(recipe.formulas.predictors, 1.0), 1))
        sizes = {"terms": (x.shape[1], MOST_TERMS), "targets": (len(recipe.targets), MOST_TARGETS)}
        sizes["coefficients in a class (targets times terms)"] = (len(recipe.targets) * x.shape[1], MOST_COEFFICIENTS)
        for what, (count, most) in (sizes | {"random effects": (z.shape[1], MOST_RANDOM_TERMS)}).items():
            if count > most:
                raise InputError(f"The formula has {count} {what}, and at most {most} are supported.")
        if shared.all():
            raise InputError("No term is left that can differ between classes. Take one out of --shared.")
        order = np.argsort(shared, kind="stable")
        fixed, random, by_target = self._engine.total(triangulate, self._shards, recipe)
        whitening = _whitening(fixed, list(x.columns[order]), "the formula")
        self._require_support(recipe, list(x.columns))
        to_user = whitening[np.argsort(order)]
        centres, scales = np.zeros((len(by_target), len(order))), np.ones(len(by_target))
        for d, (name, target) in enumerate(zip(recipe.targets[: recipe.n_continuous], by_target, strict=False)):
            predictors, values = target.r[:, :-1] @ whitening, target.r[:, -1]
            inner = np.linalg.lstsq(predictors, values, rcond=1e-8)[0]
            left = float(np.linalg.norm(values - predictors @ inner))
            if left <= 1e-11 * np.linalg.norm(values):
                raise InputError(
                    f"The target {name} is constant or empty, or the predictors give it exactly. "
                    "Take it out of the formula."
                )
            centres[d], scales[d] = to_user @ inner, left / np.sqrt(target.rows)
        observed = np.array([target.rows for target in by_target])
        random_to_user = _whitening(random, list(z.columns), "--random")
        return Design(
            recipe, list(x.columns), shared, list(z.columns), to_user, random_to_user, centres, scales, observed
        )

    def _require_support(self, recipe: Recipe, terms: list[str]) -> None:
        """Such a term is a diagnosis that one child has, coded 0 and 1, or a rare combination of two categories."""
        totals = self._engine.total(sum_terms, self._shards, recipe)
        subjects, rows, total, squares = self._engine.total(count_sides, self._shards, recipe, totals[:-1] / totals[-1])
        tied = total**2 >= (1 - 1e-9) * rows * squares
        for term in np.flatnonzero((subjects.all(axis=0) & (subjects < FEW) & tied[::-1]).any(axis=0))[:1]:
            raise InputError(
                f"The term {terms[term]} sets fewer than {FEW} subjects apart, so its coefficient would describe them. "
                "Take it out of the formula."
            )


def used_terms(resident: Resident, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """The predictors' matrix on the rows in use, and those rows' subjects."""
    block = read_block(resident, recipe)
    frame = recipe.frame(block)
    used = recipe.used(frame)
    return recipe.predictors(frame)[0].to_numpy()[used], block.owners[used]


def sum_terms(resident: Resident, recipe: Recipe) -> np.ndarray:
    """Each term's total, and last the number of rows."""
    x, _ = used_terms(resident, recipe)
    return np.append(x.sum(axis=0), len(x))


def count_sides(resident: Resident, recipe: Recipe, means: np.ndarray) -> np.ndarray:
    """(4, side, term), below and above each term's mean: the subjects, and their distances to the powers 0, 1 and 2."""
    x, owners = used_terms(resident, recipe)
    starts, gaps = np.flatnonzero(np.diff(owners, prepend=-1)), x - means
    sums = []
    for side in (gaps < -1e-9 * np.abs(means), gaps > 1e-9 * np.abs(means)):
        subjects = np.logical_or.reduceat(side, starts).sum(axis=0)
        sums.append([subjects, side.sum(axis=0), gaps.sum(axis=0, where=side), (gaps**2).sum(axis=0, where=side)])
    return np.swapaxes(sums, 0, 1)


def typical_rows(recipe: Recipe, values: dict[str, Any], count: int) -> pd.DataFrame:
    """Rows of predictors at these values. A category with no level given is at its commonest."""
    frame = pd.DataFrame(index=pd.RangeIndex(count))
    for name in recipe.formulas.predictors:
        value, learned = values.get(name), recipe.learned.get(f"C({name})")
        if recipe.kinds[name] != "category" or learned is None:
            frame[name] = value
        else:
            frame[name] = learned["commonest"] if value is None or isinstance(value, float) else value
            frame[name] = frame[name].astype("category")
    return frame


def _whitening(triangle: Triangle, names: list[str], where: str) -> np.ndarray:
    """The matrix that makes the columns orthogonal, with a mean square of 1."""
    r = triangle.r * np.where(np.diag(triangle.r) < 0, -1, 1)[:, None]
    norms = np.linalg.norm(r, axis=0)
    for j in np.flatnonzero(np.diag(r) <= COLLINEAR * norms)[:1]:
        weights = np.abs(np.linalg.solve(r[:j, :j], r[:j, j])) * norms[:j]
        others = [name for name, weight in zip(names, weights, strict=False) if weight > 1e-6 * norms[j]]
        cause = f"is collinear with {listed(others)}" if others else "is zero on every row"
        raise InputError(f"The term {names[j]} {cause}. Take one out of {where}.")
    return np.linalg.inv(r / np.sqrt(triangle.rows))
