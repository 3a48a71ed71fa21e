"""Scores of one result: of its estimates against the truth, and of its forecasts against the data."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from seqbayes.errors import DataError
from seqbayes.evaluation.innovations import Innovations
from seqbayes.evaluation.intervals import estimate_interval
from seqbayes.evaluation.layout import Layout, difference

LEVEL = 0.9
_ROUNDING = 1e-12  # of a value: how far off an estimate that claims to be exact may be


def estimate_scores(layout: Layout, truth: xr.Dataset) -> dict[str, float]:
    """Means over the rows, series and components that have both an estimate and a truth."""
    result, scores, errors = layout.result, {}, {}
    for name in (name for name in layout.unknowns if name in truth):
        mean, period = result[name], layout.period(name)
        actual = layout.true_values(truth, name, mean)
        error = difference(actual, mean.values, period)
        errors[name] = error = np.where(abs(error) < _ROUNDING * abs(actual), 0.0, error)
        if not (known := np.isfinite(error)).any():
            raise DataError(f"truth= has no value of {name!r} at any of the data's times")
        scores[f"{name}_rmse"] = np.sqrt(np.mean(error[known] ** 2))
        if f"{name}_members" in result:
            members = np.moveaxis(result[f"{name}_members"].values, -1, 0)
            weights = result["weight"].variable.set_dims(dict(result[f"{name}_members"].sizes)).values
            offsets = np.moveaxis(difference(members, mean.values, period) - error, 0, -1)
            scores[f"{name}_crps"] = np.mean(sample_crps(offsets[known], weights[known]))
        elif f"{name}_sd" in result:
            scores[f"{name}_crps"] = np.mean(normal_crps(error[known], result[f"{name}_sd"].values[known]))
        if (interval := estimate_interval(layout, name, LEVEL)) is not None:
            value = mean.values + error
            scores[f"{name}_coverage"] = np.mean(((interval[0] <= value) & (value <= interval[1]))[known])
    if all(f"{name}_sd" in result for name in errors):
        scores["nees"] = _nees(layout, errors)
    return scores


def forecast_scores(name: str, found: Innovations, judged: Any) -> dict[str, float]:
    errors, inside = found.errors[judged], abs(found.scores[judged]) <= special.ndtri((1 + LEVEL) / 2)
    return {
        f"{name}_forecast_rmse": np.sqrt(np.mean(errors**2)),
        f"{name}_forecast_crps": np.mean(normal_crps(errors, found.sds[judged])),
        f"{name}_forecast_coverage": np.mean(inside),
    }


def normal_crps(error: Any, sd: Any) -> Any:
    z = error / np.where(sd > 0, sd, np.inf)
    spread = sd * (np.sqrt(2 / np.pi) * np.exp(-(z**2) / 2) - 1 / np.sqrt(np.pi))
    return np.where(sd > 0, error * special.erf(z / np.sqrt(2)) + spread, abs(error))


def sample_crps(offsets: Any, weights: Any) -> Any:
    """E|X − y| − E|X − X′|/2, for weighted members' offsets from y along the last axis."""
    order = offsets.argsort(axis=-1)
    offsets, weights = (np.take_along_axis(each, order, axis=-1) for each in (offsets, weights))
    return 2 * np.sum(weights * offsets * ((offsets > 0) - weights.cumsum(axis=-1) + weights / 2), axis=-1)


def _nees(layout: Layout, errors: dict[str, Any]) -> float:
    """eᵀP⁻¹e for each direction in which there is any uncertainty, so that 1 is right."""
    result, rows = layout.result, layout.result["log_likelihood"].size
    blocks = {name: result[name].size // rows for name in layout.unknowns}
    slots = np.flatnonzero(np.repeat([name in errors for name in blocks], list(blocks.values())))
    error = np.hstack([each.reshape(rows, -1) for each in errors.values()])
    sd = np.hstack([result[f"{name}_sd"].values.reshape(rows, -1) for name in errors])
    if (abs(error[sd == 0]) > 0).any():
        return np.inf
    used = np.isfinite(error) & (sd > 0)
    scale = np.divide(1, sd, out=np.zeros(sd.shape), where=used)
    z, variances = np.where(used, error * scale, 0), used * 1.0
    if "covariance" in result and len(slots) > 1:
        covariance = result["covariance"].values.reshape(rows, *result["covariance"].shape[-2:])
        correlation = np.nan_to_num(covariance[:, slots[:, None], slots]) * scale[:, :, None] * scale[:, None]
        variances, directions = np.linalg.eigh(correlation)
        z = np.einsum("ri,rij->rj", z, directions)
    free = variances > 1e-10
    return float(np.mean(z[free] ** 2 / variances[free])) if free.any() else np.nan
