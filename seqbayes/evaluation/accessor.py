"""`result.seqbayes`: plots and checks, on any result, also one that was read back from a file."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

from seqbayes.evaluation.layout import Layout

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
