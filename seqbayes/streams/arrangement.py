"""How a Dataset's rows lie for one model: along time, and in which series. Only coordinates are read."""

import math
import re
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqbayes.errors import DataError, ModelError
from seqbayes.kernels.compiled import Indices
from seqbayes.model.model import Model
from seqbayes.streams.reading.files import open_observations
from seqbayes.streams.timeline import Timeline

_UNNAMED = re.compile(r"(.+)_dim_\d+")


def as_dataset(data: Any, dim: str | None) -> xr.Dataset:
    if isinstance(data, xr.Dataset):
        return data
    if isinstance(data, xr.DataArray) and data.name is not None:
        return data.to_dataset()
    if isinstance(data, pd.Series) and data.name is not None:
        data = data.to_frame()
    if isinstance(data, pd.DataFrame):
        if dim in ("time", None):
            return open_observations(data, time=None if dim else False)
        return open_observations(data, time=dim).rename(time=dim)
    raise DataError(
        f"the data must be an xarray Dataset or a pandas DataFrame, not a {type(data).__name__}; "
        "sb.open_observations reads files"
    )


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        raise ModelError(f"the first argument must be a sb.Model, not a {type(model).__name__}")


def chunked_names(model: Model, data: xr.Dataset) -> list[str]:
    """The variables that the model reads and that Dask backs."""
    variables = data.variables
    return [
        name
        for name in (*model.observed, *model.input_names)
        if name in variables and not variables[name]._in_memory and variables[name].chunks is not None
    ]


class Arrangement:
    """Rows run over `grid`: the dimensions that tell series apart, and then time.

    A *cell* is one place on those dimensions. `series=` divides each cell's rows into the same `groups`.
    """

    def __init__(self, model: Model, data: Any, dim: str | None = "time", series: str | None = None) -> None:
        require_model(model)
        self.model, self.data, self.series = model, as_dataset(data, dim), series
        self.variables = variables = self.data.variables
        for name in (*model.observed, *[series] * (series is not None)):
            if name not in variables:
                raise DataError(f"the data has no variable {name!r}; it has {', '.join(map(str, variables))}")
        self.sizes = dict(self.data.sizes)
        self._find_dimensions(dim)
        self._check_labels()
        times = variables[self.dim].values if self.dim in variables else np.arange(self.length)
        if self.dim is None and "time" in variables and not variables["time"].dims:
            times = variables["time"].values.reshape(1)
        self.timeline = Timeline(times, model, self.dim or "time")

    def each_series(self) -> Iterator[tuple[Indices, Indices]]:
        """For each series its positions along time, and its rows of the table."""
        for start in range(0, self.rows, self.length):
            for positions in self.groups:
                yield positions, positions + start

    @property
    def series_count(self) -> int:
        return self.rows // self.length * len(self.group_sizes)

    def labels(self, row: int) -> dict[Hashable, Any]:
        """What names the series that a row belongs to."""
        place = dict(zip(self.grid, np.unravel_index(row, tuple(self.grid.values())), strict=True))
        labels: dict[Hashable, Any] = {dim: place[dim] for dim in self.grid if dim != self.dim}
        for name, dims, values in self._labelling:
            labels[name] = values[tuple(place[dim] for dim in dims)]
        return labels

    def locate(self, row: int) -> str:
        labels = {name: label for name, label in self.labels(row).items() if name in (*self.grid, self.series)}
        time = [f"{self.dim} {self.timeline.describe(row % self.length)}"] * (self.dim is not None)
        return ", ".join(time + [f"{name} {label}" for name, label in labels.items()]) or "the one observation"

    def _find_dimensions(self, dim: str | None) -> None:
        model = self.model
        dims = list(dict.fromkeys(each for name in model.observed for each in self.variables[name].dims))
        # Besides the declared ones, those that seqbayes itself gives to an array without `dims=`.
        unnamed = (match for each in dims if (match := _UNNAMED.fullmatch(str(each))))
        self.own = model.own_dims | {
            match[0] for match in unnamed if match[1] in (*model.observed, *model.variables)
        }
        self.order = [each for each in dims if each not in self.own or each == dim]
        across = [each for each in self.order if each != dim]
        self.dim = dim if dim in dims else None
        if self.dim is None and dim is not None and (across or dim != "time"):
            raise DataError(
                f"the observed variables have no dimension {dim!r}, only {tuple(dims)}. Name the one that is "
                "time with dim=, or those within one observation with Sensor(dims=), or pass dim=None for "
                "separate problems"
            )
        if self.dim is not None:
            for name in (name for name in model.observed if dim not in self.variables[name].dims):
                raise DataError(f"{name!r} has no dimension {dim!r}, so it would count again at every row")
        self.grid = {each: self.sizes[each] for each in (*across, self.dim) if each is not None}
        self.length, self.rows = self.sizes.get(self.dim, 1), math.prod(self.grid.values())
        if not self.rows:
            raise DataError(f"the data has no rows: its sizes are {self.grid}")

    def _check_labels(self) -> None:
        """Functions see bare arrays, so labels in another order than a variable's would be mismatched unseen."""
        for name, variable in self.model.variables.items():
            for dim in (dim for dim in variable.dims if dim in variable.coords and dim in self.variables):
                if self.variables[dim].dims not in ((), (dim,)):
                    continue  # where along that dimension some stations lie
                theirs, ours = self.variables[dim].values, np.asarray(variable.coords[dim])
                same = np.allclose if theirs.dtype.kind == ours.dtype.kind == "f" else np.array_equal
                if theirs.shape != ours.shape or not same(theirs, ours):
                    raise DataError(f"the data's {dim!r} is labelled {theirs}, but {name!r} declares {ours}")

    @cached_property
    def codes(self) -> Indices:
        """For each position along time, the number of its group."""
        labels = None if self.series is None else self.variables[self.series]
        if labels is None or (self.dim not in labels.dims and set(labels.dims) <= set(self.grid)):
            return np.zeros(self.length, np.int64)  # a dimension's series need no naming
        if labels.dims != (self.dim,):
            raise DataError(
                f"series={self.series!r} must label the rows along {self.dim!r}, but has dims {labels.dims}"
            )
        codes, _ = pd.factorize(labels.values)
        if codes.min() < 0:
            raise DataError(
                f"{self.series!r} is missing at {self.dim} {self.timeline.describe(codes.argmin())}; "
                "every row needs its series"
            )
        return codes

    @cached_property
    def by_group(self) -> Indices:
        """The positions along time, label by label, in the order in which the labels first appear."""
        return np.argsort(self.codes, kind="stable")

    @cached_property
    def group_sizes(self) -> Indices:
        return np.bincount(self.codes)

    @cached_property
    def groups(self) -> list[Indices]:
        """The same, as an array for each label."""
        ends = self.group_sizes.cumsum().tolist()
        return [self.by_group[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    @cached_property
    def _labelling(self) -> list[tuple[Hashable, tuple[Hashable, ...], Any]]:
        """Scalar coordinates count, since selecting one series from many leaves its labels as those."""
        across = set(self.grid) - {self.dim}
        names = [name for name in self.data.coords if set(self.variables[name].dims) <= across]
        names += [self.series] * (self.series is not None and self.series not in names)
        return [(name, self.variables[name].dims, self.variables[name].values) for name in names]
