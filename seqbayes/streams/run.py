"""Filtering a whole Dataset."""

from collections.abc import Callable, Collection
from typing import Any

import xarray as xr

from seqbayes.errors import SeqbayesError
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Report
from seqbayes.model.model import Model
from seqbayes.streams.arrangement import as_dataset, chunked_names, require_model
from seqbayes.streams.fleet import filter_all
from seqbayes.streams.limits import require_room
from seqbayes.streams.observations import Observations
from seqbayes.streams.results import check_names, fields, provenance, to_dataset, what_to_keep
from seqbayes.streams.runner import Runner, seed_from
from seqbayes.streams.shelf import borrowed_runner


def run(
    model: Model,
    data: Any,
    method: Filter,
    *,
    series: str | None = None,
    dim: str | None = "time",
    rng: Any = None,
    keep: Collection[str] | None = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Estimate the state and the unknown parameters at each row, from that row and the earlier ones.

    Args:
        data: A Dataset or DataFrame with the sensors' variables, NaN where missing, and any inputs.
            If Dask backs any of those, the result is lazy too, and has the same chunks.
        method: Such as `UnscentedKalmanFilter()` or `ParticleFilter(10_000)`.
        series: The variable that says which series each row belongs to.
        dim: The time dimension; `None` if there is none.
        rng: A seed or a NumPy `Generator`.
        keep: From "sd", "covariance", "predicted", "quantiles" and "members"; by default the first three,
            the covariance only up to 32 unknowns.
        progress: Whether to show a bar; by default only for long work on a terminal or in a notebook.

    Returns:
        A Dataset on the data's coordinates, with `<name>` and `<name>_sd` for each unknown, `covariance`,
        `log_likelihood`, `<observed>_predicted` and its `_sd`, and the method's health.
    """
    require_model(model)
    return run_with(Runner, model, as_dataset(data, dim), method, series, dim, rng, keep, progress)


def run_with(
    make_runner: Callable[..., Runner],
    model: Model,
    data: xr.Dataset,
    method: Filter,
    series: str | None,
    dim: str | None,
    rng: Any,
    keep: Collection[str] | None,
    progress: bool | None,
) -> xr.Dataset:
    if chunked_names(model, data):
        from seqbayes.streams.lazy import run_lazily

        if progress:
            raise SeqbayesError("a lazy result has no work to show yet; compute it under Dask's own progress bar")
        return run_lazily(make_runner, model, data, method, series, dim, seed_from(rng), keep)

    observations = Observations(model, data, dim, series)
    require_room(model, observations.schema, method, observations.rows, keep)
    with borrowed_runner(make_runner, model, observations.schema, method, seed_from(rng)) as runner:
        keep = what_to_keep(keep, runner.model.size)
        out = Report(runner.model, observations.rows, keep, method.health)
        check_names(fields(runner.model, out, keep), [*observations.grid, series])
        filter_all(runner, observations, out, progress)
        attrs = provenance(method, runner.model, runner.seed)
        return to_dataset(fields(runner.model, out, keep), runner.model, observations, attrs)
