"""A Dataset, as one model reads it: a table of rows, and the series that they belong to."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from seqbayes.errors import DataError
from seqbayes.kernels.compiled import Matrix
from seqbayes.model.declarations import Sensor
from seqbayes.model.model import Model
from seqbayes.model.schema import Column, Schema
from seqbayes.streams.arrangement import Arrangement, as_dataset
from seqbayes.streams.columns import describe_input, encode_input, flattened, impossible
from seqbayes.streams.table import Table

__all__ = ["Observations", "as_dataset"]


class Observations(Arrangement):
    """The values of the rows, read and checked. Those that continue `earlier` rows keep their codes for text."""

    def __init__(
        self,
        model: Model,
        data: Any,
        dim: str | None = "time",
        series: str | None = None,
        earlier: Schema | None = None,
    ) -> None:
        super().__init__(model, data, dim, series)
        variables, known = self.variables, {} if earlier is None else earlier.inputs
        observed = {name: self._read_observed(name, sensor) for sensor in model.sensors for name in sensor.names}
        inputs = {name: self._read_input(name, known.get(name)) for name in model.input_names if name in variables}
        self.schema = Schema(
            {name: column for name, (column, _) in observed.items()},
            {name: column for name, (column, _) in inputs.items()},
            self.sizes,
            tuple(name for name in variables if name not in model.observed),
            coords=self._coords_within_rows(),
        )
        events = [
            column.timed and name in model.transition_names
            for name, (column, _) in inputs.items()
            for _ in range(column.size)
        ]
        y, given = (
            np.hstack([np.empty((self.rows, 0)), *(v for _, v in each.values())]) for each in (observed, inputs)
        )
        self.table = Table(self.timeline, y, given, np.flatnonzero(events))

    def _coords_within_rows(self) -> dict[Hashable, tuple[tuple[Hashable, ...], Any]]:
        coords = {name: self.variables[name] for name in self.data.coords} if self.own else {}
        within = {
            name: each for name, each in coords.items() if each.dims and {*each.dims} <= self.own - {self.dim}
        }
        return {name: (each.dims, each.values.copy()) for name, each in within.items() if each.dtype.kind in "fiu"}

    def _read_observed(self, name: str, sensor: Sensor) -> tuple[Column, Matrix]:
        variable = self.variables[name]
        own = [dim for dim in variable.dims if dim not in self.grid]
        declared = [*sensor.dims, *(dim for each in self.model.variables.values() for dim in each.dims), *own]
        dims = tuple(sorted(own, key=declared.index))
        if missing := [dim for dim in self.grid if dim not in variable.dims]:
            raise DataError(f"{name!r} lacks the dimension {missing[0]!r}, which another observed variable has; "
                            "if that lies within one observation, name it with Sensor(dims=)")  # fmt: skip
        values = flattened(variable, self.grid, dims)
        if values.dtype.kind not in "fiub":
            raise DataError(
                f"{name!r} is observed, so it must hold numbers, not {values.dtype} such as {values.flat[0]!r}"
            )
        values = values.astype(float, copy=False)
        self._check(name, values, sensor)
        found = tuple(dict.fromkeys(dim for each in sensor.names for dim in self.variables[each].dims))
        # A stream stands in for an omitted variable with NaN, whose shape it may not know.
        if (absent := [dim for dim in sensor.dims if dim not in found]) and not np.isnan(values).all():
            raise DataError(f"Sensor(dims=) names {absent[0]!r}, but {name!r} has the dimensions {variable.dims}")
        return Column(dims, tuple(self.sizes[dim] for dim in dims), units=variable.attrs.get("units")), values

    def _read_input(self, name: str, earlier: Column | None) -> tuple[Column, Matrix]:
        variable = self.variables[name]
        dims = tuple(dim for dim in variable.dims if dim not in self.grid)
        labels = [] if earlier is None else list(earlier.labels or ())
        values = encode_input(flattened(variable, self.grid, dims), labels)
        self._check(name, values, None)
        timed = self.dim in variable.dims and name not in (self.series, self.dim)
        column = describe_input(variable, dims, values, labels, timed)
        return column if earlier is None else replace(column, example=earlier.example), values

    def _check(self, name: str, values: Matrix, sensor: Sensor | None) -> None:
        wrong, expected = impossible(values, sensor)
        if wrong.any():
            row = int(wrong.any(axis=1).argmax())
            raise DataError(f"{name!r} is {values[wrong][0]:g} at {self.locate(row)}; expected {expected}")
