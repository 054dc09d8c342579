"""The estimators' pages and figures. Matplotlib is loaded only when one is asked for."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from bnp_dask.runs.run import Run
from bnp_storage.io import files

if TYPE_CHECKING:
    from bnp_dask.report.common.canvas import Figure


class Plots(ABC):
    """Each `plot` method returns a Matplotlib figure that shows in a notebook and has `savefig`."""

    @property
    @abstractmethod
    def run_(self) -> Run: ...

    def _figure(self, module: str, chart: str, *options: Any) -> Figure:
        return getattr(import_module(f"bnp_dask.report.{module}"), chart)(self.run_.tree, *options).figure()

    def report(
        self, path: files.Address, *, syllabus: Any = None, at: Mapping[str, Any] | None = None, time: str | None = None
    ) -> str:
        """Write the report, and return its address. The keywords are the flags of `bnp-dask report`."""
        from bnp_dask.report.page import write_report

        return write_report(self.run_, path, syllabus, at, time)

    def subject_report(
        self,
        subject: Any,
        path: files.Address,
        *,
        site: str | None = None,
        other: Plots | None = None,
        syllabus: Any = None,
        time: str | None = None,
        subjects: Any = None,
    ) -> None:
        """Write one child's page. `other` is a fit of the other model."""
        from bnp_dask.report.subject import write_subject_page

        runs = [self.run_, other.run_] if other else [self.run_]
        write_subject_page(runs, str(subject), path, site, syllabus, time, subjects)

    def plot_sites(self) -> Figure:
        """Each site's share of each pattern or class."""
        return self._figure("common.sites", "site_shares")

    def plot_relations(self) -> Figure:
        """Each group's mean of the variables in `compare`."""
        return self._figure("common.relations", "relation_chart")


class PatternPlots(Plots):
    def _by_task(self, chart: str, syllabus: Any) -> Figure:
        from bnp_dask.report.page import syllabus_for

        return self._figure("patterns.charts", chart, syllabus_for([self.run_], syllabus))

    def plot(self, syllabus: Any = None) -> Figure:
        """The heat map of tasks by patterns."""
        return self._by_task("heat_map", syllabus)

    def plot_missing(self, syllabus: Any = None) -> Figure:
        """The share of children with no count, by task and site."""
        return self._by_task("missing", syllabus)

    def plot_prevalence(self) -> Figure:
        """The share of children who have each pattern."""
        return self._figure("patterns.charts", "prevalence")

    def plot_pace(self) -> Figure:
        """What each covariate multiplies a child's learn units by."""
        return self._figure("patterns.charts", "pace")

    def plot_subgroups(self) -> Figure:
        """Each subgroup's size."""
        return self._figure("patterns.charts", "subgroups")

    def plot_calibration(self) -> Figure:
        """Predicted against observed counts, and the intervals' coverage."""
        return self._figure("patterns.charts", "calibration")

    def plot_traces(self) -> Figure:
        """Each chain's log density and number of patterns."""
        return self._figure("patterns.charts", "traces")


class TrajectoryPlots(Plots):
    def plot(self, at: Mapping[str, Any] | None = None, time: str | None = None) -> Figure:
        """Each class's curves against `time`, with the other predictors held `at` these values."""
        return self._figure("trajectories.curves", "class_curves", at, time)

    def plot_centiles(self, at: Mapping[str, Any] | None = None, time: str | None = None) -> Figure:
        """How each class's subjects spread around its curve."""
        return self._figure("trajectories.continuum", "centiles", at, time)

    def plot_bands(self, at: Mapping[str, Any] | None = None, time: str | None = None) -> Figure:
        """The curves of the bands of which the classes are made."""
        return self._figure("trajectories.continuum", "band_curves", at, time)

    def plot_membership(self) -> Figure:
        """Each predictor's odds ratio for each class."""
        return self._figure("trajectories.joint", "odds_chart")

    def plot_survival(self) -> Figure:
        """Each class's chance of no event yet, and the incidence of competing causes."""
        return self._figure("trajectories.joint", "survival_chart")

    def plot_hazards(self) -> Figure:
        """The hazard ratios."""
        return self._figure("trajectories.joint", "hazard_chart")

    def plot_evidence(self) -> Figure:
        """BIC, ICL and the log evidence near the chosen count."""
        return self._figure("trajectories.evidence", "criteria_chart")

    def plot_evidence_curves(self) -> Figure:
        """The curves of the counts that were fitted, side by side."""
        return self._figure("trajectories.evidence", "curves_by_count")

    def plot_classification(self) -> Figure:
        """How probable each subject's likeliest class is."""
        return self._figure("trajectories.charts", "classification")

    def plot_residuals(self) -> Figure:
        """Standardised or quantile residuals over time, and their distribution."""
        return self._figure("trajectories.charts", "residuals")

    def plot_subject(self, subject: Any, site: str | None = None, time: str | None = None) -> Figure:
        """One subject's visits, curve and forecast."""
        from bnp_dask.report.subject import require_subject
        from bnp_dask.report.trajectories.subject import course_chart, course_of

        child = require_subject(self.run_, str(subject), site)
        return course_chart(course_of(self.run_, child, time)).figure()
