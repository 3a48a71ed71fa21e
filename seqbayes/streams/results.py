"""A report's flat arrays as a Dataset on the data's own coordinates."""

import json
from collections.abc import Collection, Hashable, Iterator
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from seqbayes.errors import ModelError, SeqbayesError
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import KEEPABLE, QUANTILES, Report
from seqbayes.model.bound import BoundModel
from seqbayes.model.noise import OWN_LIKELIHOOD
from seqbayes.streams.arrangement import Arrangement
from seqbayes.version import __version__

MOST_COVARIED = 32  # unknowns for which the covariance is kept unasked


class Field(NamedTuple):
    """One variable of a result: `values` has the rows first, and then its own `dims`."""

    name: str
    dims: tuple[Hashable, ...]
    values: Any
    units: str | None = None


def what_to_keep(keep: Collection[str] | None, unknowns: int) -> tuple[str, ...]:
    if keep is None:
        return ("sd", "predicted", *["covariance"] * (unknowns <= MOST_COVARIED))
    keep = (keep,) if isinstance(keep, str) else tuple(keep)
    for name in (name for name in keep if name not in KEEPABLE):
        raise SeqbayesError(f"keep= has no {name!r}; choose from {', '.join(KEEPABLE)}")
    return keep


def fields(model: BoundModel, out: Report, keep: Collection[str]) -> Iterator[Field]:
    rows = len(out.means)
    for unknown in model.space.unknowns:
        name, dims, units, shape = unknown.name, unknown.dims, unknown.variable.units, (rows, *unknown.shape)
        yield Field(name, dims, out.means[:, unknown.slots].reshape(shape), units)
        if "sd" in keep:
            yield Field(f"{name}_sd", dims, out.sds[:, unknown.slots].reshape(shape), units)
        if "quantiles" in keep:
            yield Field(
                f"{name}_quantiles",
                (*dims, "quantile"),
                out.quantiles[:, unknown.slots].reshape(*shape, -1),
                units,
            )
        if out.members.size:
            yield Field(
                f"{name}_members", (*dims, "member"), out.members[:, unknown.slots].reshape(*shape, -1), units
            )
    if out.members.size:
        yield Field("weight", ("member",), out.weights)
    if "covariance" in keep:
        yield Field("covariance", ("unknown", "unknown_2"), out.covariances)
    yield Field("log_likelihood", (), out.log_likelihoods)
    for sensor in model.sensors if "predicted" in keep else ():
        start = sensor.first
        for name in sensor.layout.shapes if sensor.family != OWN_LIKELIHOOD else ():
            column = model.schema.observed[name]
            for suffix, values in (("predicted", out.predicted), ("predicted_sd", out.predicted_sds)):
                own = values[:, start : start + column.size].reshape(rows, *column.shape)
                yield Field(f"{name}_{suffix}", column.dims, own, column.units)
            start += column.size
    for number, name in enumerate(out.health_names):
        yield Field(name, (), out.healths[:, number])
    if any(sensor.gate is not None for sensor in model.declared.sensors):
        yield Field("rejected", (), out.rejections)
    if out.failures.any():
        yield Field("failed", (), out.failures)


def check_names(fields: Iterator[Field], taken: Collection[Hashable]) -> None:
    seen = {*taken, "unknown", "unknown_2"}
    for field in fields:
        if field.name in seen:
            raise ModelError(f"the result would have two variables called {field.name!r}; rename the model's")
        seen.add(field.name)


def to_dataset(
    fields: Iterator[Field], model: BoundModel, observations: Arrangement, attrs: dict[str, Any]
) -> xr.Dataset:
    return with_coordinates(on_grid(fields, observations), model, observations, attrs)


def on_grid(fields: Iterator[Field], rows: Arrangement) -> dict[Hashable, xr.Variable]:
    """Each field along the data's dimensions, in the data's order, and then its own."""
    grid, order = rows.grid, rows.order
    axes = [list(grid).index(dim) for dim in order]
    variables: dict[Hashable, xr.Variable] = {}
    for name, dims, values, units in fields:
        values = values.reshape((*grid.values(), *values.shape[1:]))
        values = values.transpose([*axes, *range(len(axes), values.ndim)])
        variables[name] = xr.Variable((*order, *dims), values, {"units": units} if units else None, fastpath=True)
    return variables


def with_coordinates(
    variables: dict[Hashable, xr.Variable], model: BoundModel, rows: Arrangement, attrs: dict[str, Any]
) -> xr.Dataset:
    dims_used = {dim for variable in variables.values() for dim in variable.dims}
    data, series = rows.data, rows.series
    kept = [name for name in data.coords if set(rows.variables[name].dims) <= dims_used and name not in variables]
    coords = {name: rows.variables[name].copy(deep=False) for name in (*kept, *[series] * (series is not None))}
    indexes = {name: index for name, index in data.xindexes.items() if name in coords}

    added: dict[Hashable, Any] = {
        name: labels for unknown in model.space.unknowns for name, labels in unknown.variable.coords.items()
    }
    # Stations' places may share a name with the state's own coordinate, and then take their dimension's as well.
    for name in [name for name, each in coords.items() if each.dims and name not in (*indexes, *each.dims)]:
        own = added.get(name)
        if name in dims_used or (isinstance(own, tuple) and xr.Variable(*own).dims != coords[name].dims):
            coords[f"{coords[name].dims[-1]}_{name}"] = coords[name]
            del coords[name]
    if "quantile" in dims_used:
        added["quantile"] = QUANTILES
    if "unknown" in dims_used and "unknown" not in coords:
        labelled = _unknown_coordinates(tuple(model.space.labels))
        coords |= {name: variable.copy(deep=False) for name, variable in labelled.variables.items()}
        indexes |= labelled.xindexes
    attrs = attrs | {"layout": _layout(model, rows)}
    # The public constructor would align and copy what is aligned already, in longer than a short run takes.
    result = xr.Dataset._construct_direct(variables | coords, set(coords), attrs=attrs, indexes=indexes)
    if added := {name: labels for name, labels in added.items() if name not in coords}:
        result = result.assign_coords(added)
    if series is not None and series not in indexes and result.variables[series].ndim == 1:
        result = result.set_xindex(series)
    return result


def _layout(model: BoundModel, rows: Arrangement) -> str:
    """What plots and diagnostics must know of the model, once the result is on its own."""
    declared, observed = model.declared, dict[str, Any]()
    for sensor in declared.sensors:
        df = getattr(sensor.noise, "df", None)
        df = declared.known.get(df) if isinstance(df, str) else df
        noise = {"noise": type(sensor.noise).__name__, "df": float(df) if isinstance(df, Real) else None}
        observed |= {name: noise | {"period": sensor.period.get(name)} for name in sensor.names}
    unknowns = {each.name: {"period": each.variable.period} for each in model.space.unknowns}
    layout = {"dim": rows.dim, "series": rows.series, "unknowns": unknowns, "observed": observed}
    return json.dumps(layout, default=lambda value: np.asarray(value).tolist())


@lru_cache(maxsize=16)
def _unknown_coordinates(labels: tuple[str, ...]) -> xr.Coordinates:
    return xr.Coordinates(dict.fromkeys(("unknown", "unknown_2"), np.array(labels, object)))


def provenance(method: Filter, model: BoundModel, seed: int) -> dict[str, Any]:
    """Attributes that NetCDF and Zarr can both hold."""
    settings = json.dumps(method.settings, default=lambda value: getattr(value, "tolist", value.__repr__)())
    attrs: dict[str, Any] = {"method": type(method).__name__, "settings": settings}
    if method.random:
        attrs["seed"] = seed if seed < 2**63 else str(seed)
    return attrs | {"seqbayes_version": __version__, "functions": json.dumps(model.routes)}
