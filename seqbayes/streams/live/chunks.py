"""What a stream is given, as the Datasets that `Observations` reads."""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import xarray as xr

from seqbayes.errors import DataError
from seqbayes.kernels.compiled import Matrix
from seqbayes.model.model import Model
from seqbayes.streams.live.values import as_array, as_time, is_missing
from seqbayes.streams.live.variables import Variables, dims_of

Key = tuple[Any, ...]


def of_row(model: Model, variables: Variables, dim: str, time: Any, values: dict[str, Any]) -> xr.Dataset:
    _require_known(values, [*model.observed, *model.input_names])
    row: dict[str, Any] = {}
    coords: dict[str, Any] = {}
    for name, value in values.items():
        if not (is_missing(value) and name in model.observed):
            array = as_array(name, value)
            dims = getattr(value, "dims", None) or _dims(model, variables, name, array.shape)
            row[name] = (dim, *dims), array[None]
            coords |= getattr(value, "indexes", {})
    return xr.Dataset(row, {**coords, dim: [as_time(time)]})


def of_forecast(model: Model, variables: Variables, dim: str, times: Any, inputs: dict[str, Any]) -> xr.Dataset:
    """An input has one value for all the times, or one for each."""
    _require_known(inputs, model.input_names)
    times = [as_time(time) for time in (times if np.ndim(times) else [times])]
    rows = {}
    for name, value in inputs.items():
        array, column = as_array(name, value), variables.schema.inputs.get(name)
        known = column is not None and name not in variables.schema.guessed
        if (column and known and array.shape == column.shape) or not array.ndim:
            array = np.broadcast_to(array, (len(times), *array.shape))
        if len(array) != len(times):
            raise DataError(f"{name!r} has {len(array)} values for {len(times)} times; give one, or one for each")
        rows[name] = (dim, *_dims(model, variables, name, array.shape[1:])), array
    return xr.Dataset(rows, {**variables.coords, dim: times})


def labelled(data: xr.Dataset, naming: tuple[Hashable, ...], given: dict[Any, Any], keys: list[Key]) -> xr.Dataset:
    """The data for the series that `given` names; along a dimension of all labels, where it names none."""
    every = {
        name: list(dict.fromkeys(key[k] for key in keys)) for k, name in enumerate(naming) if name not in given
    }
    return data.assign_coords(given | every)


def completed(data: xr.Dataset, model: Model, dims: Collection[Hashable]) -> tuple[xr.Dataset, list[str]]:
    """The data with NaN for the observed variables that it lacks, and their names. `dims` are those of its rows."""
    absent = [name for name in model.observed if name not in data.variables]
    if not absent:
        return data, absent
    given = [data.variables[name] for name in model.observed if name not in absent]
    unnamed = tuple(f"{name}_dim_" for name in (*model.observed, *model.variables))
    within = {dim for each in given for dim in each.dims if dim in model.own_dims or str(dim).startswith(unnamed)}
    across = [dim for each in given for dim in each.dims if dim not in within] or dims
    sizes = {dim: data.sizes[dim] for dim in across if dim in data.sizes}
    return data.assign(dict.fromkeys(absent, (tuple(sizes), np.full(tuple(sizes.values()), np.nan)))), absent


def times_at(ticks: Matrix, kind: str | None) -> Any:
    """The times that these ticks stand for."""
    whole, part = ticks.T
    if kind in ("dates", "durations"):
        seconds = whole.astype(np.int64).astype("M8[s]" if kind == "dates" else "m8[s]")
        return seconds + np.rint(part * 1e9).astype("m8[ns]") if part.any() else seconds
    if kind == "numbers":
        integers = not (ticks % 1).any() and abs(whole).max() < 2**63
        return ticks.astype(np.int64).sum(axis=1) if integers else whole + part
    import cftime

    return cftime.num2date(whole, "seconds since 1970-01-01", str(kind).split()[-2])


def _dims(model: Model, variables: Variables, name: str, shape: tuple[int, ...]) -> tuple[Hashable, ...]:
    column = (variables.schema.observed | variables.schema.inputs).get(name)
    return column.dims if column and column.shape == shape else dims_of(model, name, shape)


def _require_known(given: Collection[str], known: list[str]) -> None:
    for name in (name for name in given if name not in known):
        raise DataError(f"the model has no use for {name!r} here; it takes {', '.join(known) or 'no inputs'}")
