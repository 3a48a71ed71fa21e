"""Smoothing a whole Dataset."""

from collections.abc import Collection
from functools import partial
from typing import Any

import xarray as xr

from seqbayes.filters.protocol import Filter
from seqbayes.model.model import Model
from seqbayes.streams.arrangement import as_dataset, chunked_names, require_model
from seqbayes.streams.run import run_with
from seqbayes.streams.smoother import Smoother


def smooth(
    model: Model,
    data: Any,
    method: Filter,
    *,
    lag: int | None = None,
    series: str | None = None,
    dim: str | None = "time",
    rng: Any = None,
    keep: Collection[str] | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Estimate the state and the unknown parameters at each row, from the later rows too.

    The arguments are those of `run`, and one more.

    Args:
        lag: How many steps of the transition to look ahead; by default, to the end of the series.
            The memory needed grows with that number.

    Returns:
        A Dataset like `run`'s, with smoothed estimates, and the filter's own likelihood, forecasts and health.
    """
    require_model(model)
    data = as_dataset(data, dim)
    if dim in data.dims:  # a series is smoothed in one piece
        data = data.copy()
        for name in chunked_names(model, data):
            if dim in (variable := data.variables[name]).dims:
                variable.data = variable.chunk({dim: -1}).data
    result = run_with(partial(Smoother, lag=lag), model, data, method, series, dim, rng, keep, progress)
    result.attrs["smoothing"] = "whole series" if lag is None else f"lag {lag}"
    return result
