"""The estimators' pages and figures. Matplotlib is loaded only when one is asked for."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from bnp_dask.report.figures import chart_of
from bnp_dask.runs.per_subject import MEMBERSHIP
from bnp_dask.runs.run import Run
from bnp_storage.io import files

if TYPE_CHECKING:
    from bnp_dask.report.common.canvas import Figure


class Plots(ABC):
    """Each `plot` method returns a Matplotlib figure that shows in a notebook and has `savefig`."""

    @property
    @abstractmethod
    def run_(self) -> Run: ...

    def _figure(self, name: str, **options: Any) -> Figure:
        from bnp_dask.report.page import reading_for

        return chart_of(self.run_, name, reading_for([self.run_], **options)).figure()

    def report(
        self,
        path: files.Address,
        *,
        syllabus: Any = None,
        at: Mapping[str, Any] | None = None,
        time: str | None = None,
        names: Mapping[int, str] | None = None,
    ) -> str:
        """Write the report, and return its address. The keywords are the flags of `bnp-dask report`."""
        from bnp_dask.report.page import reading_for, write_report

        return write_report(self.run_, path, reading_for([self.run_], syllabus, names, at=at, time=time))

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
        names: Mapping[int, str] | None = None,
    ) -> None:
        """Write one child's page. `other` is a fit of the other model."""
        from bnp_dask.report.page import reading_for
        from bnp_dask.report.subject import write_subject_page

        runs = [self.run_, other.run_] if other else [self.run_]
        reading = reading_for(runs, syllabus, names, time=time)
        write_subject_page(runs, str(subject), path, site, reading, [subjects] * len(runs))

    def plot_sites(self) -> Figure:
        """Each site's share of each pattern or class."""
        return self._figure("sites")

    def plot_relations(self) -> Figure:
        """Each group's mean of the variables in `compare`."""
        return self._figure("relations")


class PatternPlots(Plots):
    def plot(self, syllabus: Any = None) -> Figure:
        """The heat map of tasks by patterns."""
        return self._figure("tasks", syllabus=syllabus)

    def plot_missing(self, syllabus: Any = None) -> Figure:
        """The share of children with no count, by task and site."""
        return self._figure("missing", syllabus=syllabus)

    def plot_prevalence(self) -> Figure:
        """The share of children who have each pattern."""
        return self._figure("prevalence")

    def plot_pace(self) -> Figure:
        """What each covariate multiplies a child's learn units by."""
        return self._figure("pace")

    def plot_subgroups(self) -> Figure:
        """Each subgroup's size."""
        return self._figure("subgroups")

    def plot_calibration(self) -> Figure:
        """Predicted against observed counts, and the intervals' coverage."""
        return self._figure("calibration")

    def plot_traces(self) -> Figure:
        """Each chain's log density and number of patterns."""
        return self._figure("traces")


class TrajectoryPlots(Plots):
    def plot(self, at: Mapping[str, Any] | None = None, time: str | None = None) -> Figure:
        """Each class's curves against `time`, with the other predictors held `at` these values."""
        return self._figure("curves", at=at, time=time)

    def plot_centiles(self, at: Mapping[str, Any] | None = None, time: str | None = None) -> Figure:
        """How each class's subjects spread around its curve."""
        return self._figure("centiles", at=at, time=time)

    def plot_bands(self, at: Mapping[str, Any] | None = None, time: str | None = None) -> Figure:
        """The curves of the bands of which the classes are made."""
        return self._figure("bands", at=at, time=time)

    def plot_membership(self) -> Figure:
        """Each predictor's odds ratio for each class."""
        return self._figure("membership")

    def plot_survival(self) -> Figure:
        """Each class's chance of no event yet, and the incidence of competing causes."""
        return self._figure("survival")

    def plot_hazards(self) -> Figure:
        """The hazard ratios."""
        return self._figure("hazards")

    def plot_evidence(self) -> Figure:
        """BIC, ICL and the log evidence near the chosen count."""
        return self._figure("evidence")

    def plot_evidence_curves(self) -> Figure:
        """The curves of the counts that were fitted, side by side."""
        return self._figure("evidence-curves")

    def plot_classification(self) -> Figure:
        """How probable each subject's likeliest class is."""
        return self._figure("classification")

    def plot_residuals(self) -> Figure:
        """Standardised or quantile residuals over time, and their distribution."""
        return self._figure("residuals")

    def plot_individuals(self, time: str | None = None) -> Figure:
        """Single subjects' visits by class. Unlike the report, it is about people."""
        return self._figure("individuals", time=time)

    def plot_subject(self, subject: Any, site: str | None = None, time: str | None = None) -> Figure:
        """One subject's visits, curve and forecast."""
        from bnp_dask.report.subject import require_subject
        from bnp_dask.report.trajectories.course import course_chart, courses_of

        child = require_subject(self.run_, str(subject), site)
        likeliest = child.per_subject[MEMBERSHIP].argmax(axis=1)
        return course_chart(*courses_of(self.run_.tree, child, likeliest, time)).figure()
