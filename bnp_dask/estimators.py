"""The Python interface, after scikit-learn: the constructor stores settings, and `fit` returns `self`."""

import html
import inspect
import os
import tempfile
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import MISSING, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from bnp_dask import api
from bnp_dask.engine.progress import Progress
from bnp_dask.erasure import saving
from bnp_dask.models import PATTERNS, TRAJECTORIES, Model
from bnp_dask.report.plots import PatternPlots, TrajectoryPlots
from bnp_dask.runs.per_subject import SubjectTables, text_keys, with_integer_keys
from bnp_dask.runs.run import Run, table_of
from bnp_dask.runs.summary import RunSummary
from bnp_dask.settings import Compute, TrajectorySettings, as_repeated, as_texts
from bnp_dask.trajectories.results.schema import summary_of
from bnp_storage.io import files
from bnp_storage.layout import Layout

if TYPE_CHECKING:
    from bnp_dask.report.common.canvas import Figure


class NotFittedError(ValueError, AttributeError):
    """As scikit-learn's, so that `hasattr(model, "members_")` is false before `fit`."""


def _build(kind: type, values: dict[str, Any]) -> Any:
    def plain(name: str, value: Any, default: Any) -> Any:
        if isinstance(default, tuple):
            return as_repeated(name, value)
        if isinstance(value, Estimator):
            return value.run_.address
        return (
            os.fspath(value)
            if isinstance(value, os.PathLike)
            else value.item()
            if isinstance(value, np.generic)
            else value
        )

    return kind(**{f.name: plain(f.name, values[f.name], f.default) for f in fields(kind) if f.name in values})


class Estimator:
    """Its arguments carry the names of the command's flags. `verbose=False` hides the progress."""

    _model: ClassVar[Model]
    __signature__: ClassVar[inspect.Signature]
    _text_keys: Collection[str] = ()

    def __init_subclass__(cls) -> None:
        declared = [f for kind in (cls._model.settings, Layout, Compute) for f in fields(kind)]
        kinds = inspect.Parameter
        parameters = [
            kinds(f.name, kinds.POSITIONAL_OR_KEYWORD)
            if f.default is MISSING
            else kinds(f.name, kinds.KEYWORD_ONLY, default=f.default)
            for f in declared
        ]
        cls.__signature__ = inspect.Signature([*parameters, kinds("verbose", kinds.KEYWORD_ONLY, default=True)])

    def __init__(self, *args: Any, **settings: Any) -> None:
        bound = self.__signature__.bind(*args, **settings)
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__signature__.parameters}

    def set_params(self, **settings: Any) -> Self:
        self.__signature__.bind_partial(**settings)
        vars(self).update(settings)
        return self

    def __repr__(self) -> str:
        changed = [
            f"{name}={'<DataFrame>' if isinstance(value, pd.DataFrame) else repr(value)}"
            for name, value in self.get_params().items()
            if isinstance(value, pd.DataFrame) or value != self.__signature__.parameters[name].default
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _repr_html_(self) -> str:
        """The settings, and once fitted the report's opening sentences and the components."""
        heading = f"<pre>{html.escape(repr(self))}</pre>"
        if not self.__sklearn_is_fitted__():
            return f"{heading}<p>Not fitted yet.</p>"
        from bnp_dask.report.page import run_page

        (opening,) = run_page(self.run_.tree).openings
        lines = [f"{group.name}: {group.share} {group.meaning}" for group in opening.groups]
        words = "".join(f"<p>{html.escape(text)}</p>" for text in (opening.found, *lines, opening.sure, opening.advice))
        cautions = "".join(f"<li>{html.escape(text)}</li>" for text in opening.cautions)
        table = self._shown().to_html(index=False, float_format="{:.3g}".format, border=0)
        return f"{heading}{words}<ul>{cautions}</ul>{table}"

    def _shown(self) -> pd.DataFrame:
        return self._table(next(iter(self._model.printed)))

    def fit(
        self, data: Any, y: None = None, *, out: files.Address | None = None, overwrite: bool = False, warm: Any = None
    ) -> Self:
        """Fit a DataFrame, an xarray object, a file or a cohort.

        The run is kept in `out`, or else in a private temporary folder that goes when the estimator does.
        Remote Dask workers need an `out` that they can reach. `warm` is an earlier fit to start from.
        """
        values = self.get_params()
        earlier = warm.run_ if isinstance(warm, Estimator) else warm and Run(warm)
        job = api.job_for(_build(self._model.settings, values), earlier)
        folder = None if out else tempfile.TemporaryDirectory(prefix="bnp-dask-")
        address = folder.name if folder else str(out)
        self._run = api.fit(
            job, data, address, _build(Layout, values), _build(Compute, values), self._progress, overwrite
        )
        self._text_keys = text_keys(self._run.layout, data)
        if folder:
            weakref.finalize(self._run, folder.cleanup)  # `run_` may outlive the estimator
        return self

    @property
    def _progress(self) -> Progress:
        return Progress(shown=vars(self)["verbose"])

    @property
    def run_(self) -> Run:
        if "_run" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
        return self._run

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def __sklearn_is_fitted__(self) -> bool:
        return "_run" in vars(self)

    @property
    def summary_(self) -> RunSummary:
        """The content of `summary.json`."""
        return self.run_.summary

    @property
    def n_components_(self) -> int:
        return self.summary_["n_components"]

    @property
    def converged_(self) -> bool:
        return self.summary_["converged"]

    @property
    def components_(self) -> pd.DataFrame:
        return self._table("components")

    @property
    def members_(self) -> pd.DataFrame:
        return self._keyed([self.run_.members()])

    def _keyed(self, parts: Iterable[pd.DataFrame], data: Any = None, **layout: Any) -> pd.DataFrame:
        """Ids take the type that they have in the user's data, so that the two merge."""
        source = next((one for one in (data, layout.get("subjects")) if one is not None), None)
        texts = self._text_keys if source is None else text_keys(api.layout_for(self.run_, _layout(layout)), source)
        return with_integer_keys(pd.concat(parts, ignore_index=True), texts)

    @property
    def relations_(self) -> pd.DataFrame:
        """Each group's mean of the variables in `compare`."""
        return self._table("relations")

    @property
    def contrasts_(self) -> pd.DataFrame:
        return self._table("contrasts")

    @property
    def posterior_(self) -> Any:
        """Draws by chain, as a DataTree, which ArviZ reads."""
        import xarray as xr

        draws = self.run_.tree["posterior"].to_dataset()
        draws = draws.drop_dims([name for name, size in draws.sizes.items() if not size])
        return xr.DataTree.from_dict({"posterior": draws})

    def _table(self, name: str) -> pd.DataFrame:
        table = table_of(self.run_.tree, name)
        if table is None:
            raise AttributeError(f"This fit has no table of {name}.")
        return table

    def assign(self, data: Any = None, **layout: Any) -> pd.DataFrame:
        """Membership of new subjects, without a refit. Keywords name columns that differ from the fit's."""
        return self._keyed(api.assign(self.run_, data, _layout(layout), self._progress.say), data, **layout)

    def predict(self, rows: Any, given: Any = None, syllabus: Any = None, **layout: Any) -> pd.DataFrame:
        """The rows with each target's mean and central 90% interval, given each subject's data."""
        return api.predict(self.run_, rows, given, _layout(layout), self._progress.say, syllabus)

    def relate(
        self,
        data: Any,
        variables: str | Sequence[str],
        adjust: str | None = None,
        contrasts: bool = False,
        **layout: Any,
    ) -> pd.DataFrame:
        """Other variables' means in each group, or each pair's `contrasts`, corrected for misclassification."""
        tables = api.relate(self.run_, data, as_texts(variables), adjust, _layout(layout))
        return tables["contrasts" if contrasts else "relations"]

    def save(self, address: files.Address, overwrite: bool = False) -> Self:
        """Write the run folder, which `bnp_dask.load` and every command read."""
        saving.copy_run(self.run_, files.absolute(address), overwrite)
        return self


def _layout(values: dict[str, Any]) -> Layout:
    Layout(**values)  # refuses an unknown keyword
    return _build(Layout, values)


class PatternModel(Estimator, PatternPlots):
    """Learning patterns in children-by-tasks counts."""

    _model = PATTERNS

    @property
    def patterns_(self) -> pd.DataFrame:
        return self._table("patterns")

    @property
    def subgroups_(self) -> pd.DataFrame:
        return self._table("subgroups")

    @property
    def pace_(self) -> pd.DataFrame:
        """What each of the `covariates` multiplies a child's learn units by."""
        return self._table("pace")

    def summary(self) -> pd.DataFrame:
        """Each pattern's prevalence, stability and hardest tasks."""
        return self.patterns_

    def plan(self, syllabus: Any = None, given: Any = None, limit: int | None = None, **layout: Any) -> pd.DataFrame:
        """Each child's next tasks, and what each should take."""
        plans = api.plan(self.run_, syllabus, given, limit, _layout(layout), self._progress.say)
        return self._keyed(plans, given, **layout)


class TrajectoryModel(Estimator, TrajectoryPlots):
    """Classes of trajectories over repeated visits."""

    _model = TRAJECTORIES

    @property
    def classes_(self) -> pd.DataFrame:
        return self._table("classes")

    @property
    def n_bands_(self) -> int:
        """The mixture's components. Those that form one mode are one class."""
        return summary_of(self.run_.tree)["n_bands"]

    @property
    def bands_(self) -> pd.DataFrame:
        return self._table("bands")

    @property
    def curves_(self) -> pd.DataFrame:
        return self._table("curves")

    @property
    def centiles_(self) -> pd.DataFrame:
        return self._table("centiles")

    @property
    def effects_(self) -> pd.DataFrame:
        """Each subject's own coefficients, if the subjects of a class can differ."""
        store = self.run_.require_subjects()
        tables = SubjectTables.from_attrs(store.attrs)
        if "effects" not in tables.extras.tables:
            raise AttributeError("This fit has no table of effects.")
        return self._keyed(tables.extra_table("effects", block) for block in store.blocks(columns=()))

    @property
    def separation_(self) -> pd.DataFrame:
        """Whether neighbouring classes are distinct, if `components` fixed their number."""
        return self._table("separation")

    @property
    def variances_(self) -> pd.DataFrame:
        return self._table("variances")

    @property
    def evidence_(self) -> pd.DataFrame:
        return self._table("evidence")

    @property
    def evidence_classes_(self) -> pd.DataFrame:
        return self._table("evidence_classes")

    @property
    def evidence_curves_(self) -> pd.DataFrame:
        return self._table("evidence_curves")

    @property
    def sites_(self) -> pd.DataFrame:
        return self._table("sites")

    @property
    def validation_(self) -> pd.DataFrame:
        return self._table("validation")

    @property
    def membership_(self) -> pd.DataFrame:
        """Each predictor's log odds of a class against the first, and its odds ratio."""
        return self._table("membership")

    @property
    def survival_(self) -> pd.DataFrame:
        return self._table("survival")

    @property
    def incidence_(self) -> pd.DataFrame:
        return self._table("incidence")

    @property
    def hazards_(self) -> pd.DataFrame:
        return self._table("hazards")

    def risk(
        self, horizon: float | Sequence[float], at: float | None = None, given: Any = None, **layout: Any
    ) -> pd.DataFrame:
        """Each subject's chance of the event within the horizon, given their visits up to `at`."""
        horizons = np.atleast_1d(horizon).tolist()
        return self._keyed(
            api.risk(self.run_, horizons, at, given, _layout(layout), self._progress.say), given, **layout
        )

    def _shown(self) -> pd.DataFrame:
        return self.classes_ if self.n_components_ > 1 else self.components_

    def summary(self) -> pd.DataFrame:
        """The coefficients, beside each class's size and share."""
        return self.components_.merge(self.classes_[["component", "size", "share"]], on="component")

    def assign(self, data: Any = None, refit_shares: bool = False, **layout: Any) -> pd.DataFrame:
        """Class probabilities of new subjects. Refitted shares are in the result's `attrs["shares"]`."""
        if not refit_shares:
            return super().assign(data, **layout)
        members, shares = api.assign_with_new_shares(self.run_, data, _layout(layout), self._progress.say)
        members = self._keyed([members], data, **layout)
        members.attrs["shares"] = shares.to_dict("records")
        return members

    def plot_prior(self, data: Any, at: Mapping[str, Any] | None = None) -> Figure:
        """Curves drawn from the prior, over a summary of `data`. It needs no fit."""
        from bnp_dask.report.trajectories.prior import prior_chart
        from bnp_dask.trajectories.prior_draws import draw_prior

        values = self.get_params()
        return prior_chart(draw_prior(_build(TrajectorySettings, values), data, _build(Layout, values)), at).figure()


def load(address: files.Address) -> Any:
    """The fitted estimator of a run folder, or of its `model.zarr` alone."""
    run = Run(address)
    kind = {kind._model.name: kind for kind in (PatternModel, TrajectoryModel)}[run.model]
    model = kind(**run.arguments)
    model._run = run
    return model
