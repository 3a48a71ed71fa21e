"""A Dataset's variables as matrices with one row for each time and series."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqbayes.kernels.compiled import Matrix
from seqbayes.model import noise as noises
from seqbayes.model.declarations import Sensor
from seqbayes.model.schema import Column


def flattened(variable: xr.Variable, grid: dict[Hashable, int], own: tuple[Hashable, ...]) -> Any:
    """The values along `grid`, repeated where the variable lacks a dimension, by those along its `own`."""
    values, dims = variable.values, (*grid, *own)
    if variable.dims != dims:
        values = values.transpose([variable.dims.index(dim) for dim in dims if dim in variable.dims])
        values = values[tuple(slice(None) if dim in variable.dims else None for dim in dims)]
        values = np.broadcast_to(values, (*grid.values(), *values.shape[len(grid) :]))
    return values.reshape(np.prod(values.shape[: len(grid)], dtype=int), -1)


def is_numeric(values: Any, size: int) -> bool:
    """An array of flags is not: a function must get it back as flags, since `x[mask]` is not `x[[1, 0]]`."""
    return values.dtype.kind in ("fiub" if size == 1 else "fiu")


def encode_input(values: Any, labels: list[Any]) -> Matrix:
    """Numbers as they are, and anything else as its position in `labels`, which grows to hold it."""
    if is_numeric(values, values.shape[-1]):
        return values.astype(float, copy=False)
    codes, found = pd.factorize(values.ravel())
    positions = {label: position for position, label in enumerate(labels)}
    for label in found:
        if positions.setdefault(label, len(labels)) == len(labels):
            labels.append(label)
    return np.array([*(positions[label] for label in found), np.nan])[codes].reshape(values.shape)


def describe_input(
    variable: xr.Variable, own: tuple[Hashable, ...], values: Matrix, labels: list[Any], timed: bool
) -> Column:
    first_given = values[np.isnan(values).argmin(axis=0), np.arange(values.shape[1])]
    kind, shape = variable.dtype.kind, tuple(variable.sizes[dim] for dim in own)
    example = np.where(np.isnan(first_given), 0.0 if labels else 1.0, first_given)
    return Column(
        own, shape, example, kind in "iub", None if is_numeric(variable, values.shape[1]) else labels, timed
    )


def impossible(values: Matrix, sensor: Sensor | None) -> tuple[Any, str]:
    """A mask of the values that cannot be data, and what they should be."""
    family = None if sensor is None or sensor.noise is None else sensor.noise.family
    if family == noises.LOG_NORMAL:
        return np.isinf(values) | (values <= 0), "a positive number, since its noise is LogNormal"
    if family in (noises.POISSON, noises.NEGATIVE_BINOMIAL):
        return np.isinf(values) | (values < 0) | (values % 1 > 0), "a count: a whole number from 0 up"
    return np.isinf(values), "a finite number, or NaN where it is missing"
