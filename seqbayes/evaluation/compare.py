"""Several methods on one problem, side by side."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from seqbayes.errors import DataError, ModelError
from seqbayes.filters.protocol import Filter
from seqbayes.model.model import Model
from seqbayes.streams.arrangement import as_dataset
from seqbayes.streams.observations import Observations
from seqbayes.streams.run import run
from seqbayes.streams.runner import Runner, seed_from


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

    Adds each method's `log_evidence` and `seconds`, and `<name>_rmse` for each unknown that `truth` holds.
    """
    if not isinstance(methods, Mapping) or not methods:
        raise ModelError("name the methods to compare, as in {'ukf': sb.UnscentedKalmanFilter()}")
    observations, seed = Observations(model, data, dim, series), seed_from(rng)
    for method in methods.values():
        Runner(model, observations.schema, method, seed)  # any refusal comes before all work
    truth = None if truth is None else as_dataset(truth, dim)
    if truth is not None and not truth.data_vars.keys() & model.priors.keys():
        raise DataError(f"truth= holds none of the model's unknowns: {', '.join(model.priors)}")

    results, records = [], {}
    for name, method in methods.items():
        began = time.perf_counter()
        result = run(model, observations.data, method, series=series, dim=dim, rng=seed, **options)
        scores = {"seconds": time.perf_counter() - began, "log_evidence": result.log_likelihood.values.sum()}
        results.append(result.assign(scores | ({} if truth is None else _errors(model, result, truth))))
        records[name] = result.attrs
    joined = _join(results, xr.Variable("method", np.array(list(methods), object)))
    joined.attrs = {
        "seed": str(seed),
        "seqbayes_version": result.seqbayes_version,
        "functions": result.functions,
        "layout": result.attrs["layout"],
    }
    for key, name in (("method", "filter"), ("settings", "settings")):
        joined.coords[name] = "method", np.array([attrs[key] for attrs in records.values()], object)
    return joined


def _errors(model: Model, result: xr.Dataset, truth: xr.Dataset) -> dict[str, float]:
    errors = {}
    for name in (name for name in model.priors if name in truth):
        estimate, actual = result[name], truth[name]
        shared = {
            dim: estimate[dim].values for dim in actual.dims if dim in estimate.coords and dim in actual.coords
        }
        if not all(np.array_equal(labels, actual[dim].values) for dim, labels in shared.items()):
            try:
                actual = actual.reindex(shared)
            except ValueError:
                raise DataError(f"truth= repeats times, so it must have the data's own rows for {name!r}") from None
        error = (estimate.variable - actual.variable).values
        if (period := model.variables[name].period) is not None:
            error = (error + np.divide(period, 2)) % period - np.divide(period, 2)
        if np.isnan(error).all():
            raise DataError(f"truth= has no value of {name!r} at any of the data's times")
        errors[f"{name}_rmse"] = float(np.sqrt(np.nanmean(error**2)))
    return errors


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
