"""`result.seqbayes`: plots and checks, on any result, also one that was read back from a file."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

from seqbayes.errors import DataError
from seqbayes.evaluation.diagnosis import FALSE_ALARMS, Diagnosis, diagnose
from seqbayes.evaluation.innovations import innovations_of
from seqbayes.evaluation.layout import Layout
from seqbayes.evaluation.table import as_frame

Names = str | Sequence[str] | None


@xr.register_dataset_accessor("seqbayes")
class ResultAccessor:
    """For the results of `run`, `smooth`, `compare` and a `Stream`.

    A plot draws on `ax=`, one Axes for each panel, or else on a new figure. It returns the Axes.
    """

    def __init__(self, result: xr.Dataset) -> None:
        self._result = result

    def plot(
        self, names: Names = None, data: Any = None, *, truth: Any = None, level: float = 0.9, ax: Any = None
    ) -> Any:
        """Estimates against time with their intervals, a panel for each of `names`.

        Args:
            names: Unknowns, by default all; an observed variable's name gives its forecast. May be left out, as
                in `plot(data)`.
            data: The observations, to draw beneath.
            truth: The unknowns' true values, as from `simulate`.
            level: The probability within the intervals.
        """
        from seqbayes.evaluation.plots.estimates import plot_estimates

        if data is None and isinstance(names, xr.Dataset | xr.DataArray | pd.DataFrame):
            names, data = None, names
        return plot_estimates(Layout(self._result), names, data, truth, level, ax)

    def plot_track(
        self,
        x: str | None = None,
        y: str | None = None,
        data: Any = None,
        *,
        truth: Any = None,
        level: float = 0.9,
        ellipses: int = 12,
        ax: Any = None,
    ) -> Any:
        """The path of two unknowns, by default the first two, with so many `ellipses` along each series.

        An array's component is named as in the covariance: `"x[0]"`.
        """
        from seqbayes.evaluation.plots.tracks import plot_track

        return plot_track(Layout(self._result), x, y, data, truth, level, ellipses, ax)

    def diagnose(self, data: Any, *, false_alarms: float = FALSE_ALARMS) -> Diagnosis:
        """Say whether to trust the run that was made from `data`, and if not, why and where.

        `false_alarms` bounds the chance of any complaint about the right model, however many series there are.
        """
        return diagnose(Layout(self._result), data, false_alarms)

    def innovations(self, data: Any) -> xr.Dataset:
        """Each observation's departure from its forecast, which is standard normal under the right model."""
        found = innovations_of(Layout(self._result), data).items()
        return xr.Dataset(
            {name: each.forecast.copy(data=each.scores).drop_attrs(deep=False) for name, each in found}
        )

    def plot_diagnostics(self, data: Any, *, ax: Any = None) -> Any:
        """Two panels for each observed variable, its innovations and their autocorrelation; then one for `ess`."""
        from seqbayes.evaluation.plots.verdicts import plot_diagnostics

        return plot_diagnostics(Layout(self._result), data, ax)

    def scores(self) -> pd.DataFrame:
        """A comparison's scores, with a row for each method."""
        return as_frame(self._result)

    def plot_scores(self, names: Names = None, *, ax: Any = None) -> Any:
        """A panel for each of a comparison's scores."""
        from seqbayes.evaluation.plots.verdicts import plot_scores

        return plot_scores(Layout(self._result), names, ax)


@xr.register_datatree_accessor("seqbayes")
class PosteriorAccessor:
    """For the results of `invert` and `sample`."""

    def __init__(self, tree: xr.DataTree) -> None:
        self._tree = tree

    def plot(self, names: Names = None, *, truth: Any = None, level: float = 0.9, ax: Any = None) -> Any:
        """A panel for each unknown: a histogram of its draws, or intervals if it is an array or has series."""
        from seqbayes.evaluation.plots.posterior import plot_posterior

        return plot_posterior(self._group("posterior"), names, truth, level, ax)

    def plot_pair(self, x: str, y: str, *, truth: Any = None, ax: Any = None) -> Any:
        """The draws of two scalar unknowns against each other."""
        from seqbayes.evaluation.plots.posterior import plot_pair

        return plot_pair(self._group("posterior"), x, y, truth, ax)

    def plot_convergence(self, names: Names = None, *, ax: Any = None) -> Any:
        """Variables of `history` against the iteration; an unknown's name gives the trace of its chains."""
        from seqbayes.evaluation.plots.posterior import plot_convergence

        history, posterior, summary = map(self._group, ("history", "posterior", "summary"))
        return plot_convergence(history, posterior, summary, names, ax)

    def _group(self, name: str) -> xr.Dataset:
        if "posterior" not in self._tree.children:
            raise DataError("this DataTree has no posterior; it is not a result of sb.invert or sb.sample")
        return self._tree.children[name].to_dataset() if name in self._tree.children else xr.Dataset()
