"""Several methods on one problem, side by side."""

import time
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numba.core import event

from seqbayes.errors import DataError, ModelError
from seqbayes.evaluation.innovations import innovations_of
from seqbayes.evaluation.layout import Layout
from seqbayes.evaluation.scores import estimate_scores, forecast_scores
from seqbayes.evaluation.table import Comparison
from seqbayes.filters.protocol import Filter
from seqbayes.model.model import Model
from seqbayes.streams.arrangement import as_dataset, chunked_names, require_model
from seqbayes.streams.observations import Observations
from seqbayes.streams.run import run
from seqbayes.streams.runner import Runner, seed_from

_WORTH_REPEATING = 2.0  # seconds; in a longer run, what else happens only the first time is too little to matter


def compare(
    model: Model,
    data: Any,
    methods: Mapping[str, Filter],
    truth: Any = None,
    *,
    series: str | None = None,
    dim: str | None = "time",
    rng: Any = None,
    **options: Any,
) -> xr.Dataset:
    """Run each method, and join the results along `method`. Keywords are those of `run`.

    The Dataset prints as a table of its scores: `log_evidence`; `seconds`, without compilation; and
    `<observed>_forecast_rmse`, `_crps` and `_coverage`. For the unknowns that `truth` holds it adds `<name>_rmse`,
    `_crps` and `_coverage`, and their joint `nees`. Pick one method by `.sel({"method": name})`.
    """
    if not isinstance(methods, Mapping) or not methods:
        raise ModelError("name the methods to compare, as in {'ukf': sb.UnscentedKalmanFilter()}")
    require_model(model)
    data = as_dataset(data, dim)
    data = data.assign(data[chunked_names(model, data)].compute().data_vars)  # scores need the numbers
    observations, seed = Observations(model, data, dim, series), seed_from(rng)
    for method in methods.values():
        Runner(model, observations.schema, method, seed)  # any refusal comes before all work
    for name in {"method", "filter", "settings", "seconds", "log_evidence", "nees"} & {*model.priors, *data.coords}:
        raise ModelError(f"a comparison has its own {name!r}; rename the model's or the data's")
    truth = None if truth is None else as_dataset(truth, dim)
    if truth is not None and not truth.data_vars.keys() & model.priors.keys():
        raise DataError(f"truth= holds none of the model's unknowns: {', '.join(model.priors)}")

    results, scores, durations = [], [], []
    for method in methods.values():
        result, seconds = _timed(partial(run, model, data, method, series=series, dim=dim, rng=seed, **options))
        results.append(result)
        scores.append({} if truth is None else estimate_scores(Layout(result), truth))
        durations.append(seconds)
    for own, forecasts, result, seconds in zip(scores, _forecasts(results, data), results, durations, strict=True):
        own |= forecasts | {"log_evidence": result["log_likelihood"].values.sum(), "seconds": seconds}

    joined = _join(results, xr.Variable("method", np.array(list(methods), object)))
    joined.update({name: ("method", [own[name] for own in scores]) for name in scores[0]})
    for key, name in (("method", "filter"), ("settings", "settings")):
        joined.coords[name] = "method", np.array([each.attrs[key] for each in results], object)
    attrs = {key: result.attrs[key] for key in ("seqbayes_version", "functions", "layout")}
    return Comparison(dict(joined.data_vars.variables), joined.coords, {"seed": str(seed), **attrs})


def _timed(work: Callable[[], xr.Dataset]) -> tuple[xr.Dataset, float]:
    """Numba holds its lock while it compiles, and while it loads what it compiled before."""
    compiling: list[float] = []
    began = time.perf_counter()
    with event.install_timer("numba:compiler_lock", compiling.append):
        result = work()
    seconds = time.perf_counter() - began - sum(compiling)
    if compiling and seconds < _WORTH_REPEATING:
        with warnings.catch_warnings(action="ignore"):  # they have been given once
            began = time.perf_counter()
            work()
            seconds = time.perf_counter() - began
    return result, seconds


def _forecasts(results: list[xr.Dataset], data: xr.Dataset) -> list[dict[str, float]]:
    """Every method's forecasts are scored on the same values: those that can be judged under them all."""
    innovations = [innovations_of(Layout(result), data) for result in results]
    scores: list[dict[str, float]] = [{} for _ in results]
    for name in innovations[0]:
        if (judged := np.all([np.isfinite(each[name].scores) for each in innovations], axis=0)).any():
            for own, each in zip(scores, innovations, strict=True):
                own |= forecast_scores(name, each[name], judged)
    return scores


def _join(results: list[xr.Dataset], method: xr.Variable) -> xr.Dataset:
    """What a method lacks, such as another's health or members, is NaN."""
    most = max(result.sizes.get("member", 0) for result in results)
    results = [
        each.assign_coords(member=np.arange(each.sizes["member"])).reindex(member=range(most))
        if "member" in each.dims
        else each
        for each in results
    ]
    return xr.concat(results, method, data_vars="all", coords="minimal", compat="override", join="override")
