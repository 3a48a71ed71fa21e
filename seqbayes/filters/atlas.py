"""Finding the coordinates that a `Localization` names, for a model's unknowns and its observations."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from seqbayes.errors import DataError, ModelError
from seqbayes.filters.localization import Localization
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.moments import wrapped
from seqbayes.model.bound import BoundModel
from seqbayes.model.part import Part
from seqbayes.model.row import FIRST_INPUT
from seqbayes.model.space import Unknown
from seqbayes.tracing.layout import Shape

Coordinates = Mapping[Hashable, tuple[tuple[Hashable, ...], Any]]  # the dimensions and values of each


class Atlas:
    """Positions are those of `Localization.positions`, a row for each unknown or each of a sensor's values."""

    def __init__(self, localization: Localization, model: BoundModel) -> None:
        self.localization, self.model, unknowns = localization, model, model.space.unknowns
        self.coords = {name: each for unknown in unknowns for name, each in _declared(unknown).items()}
        found = {
            name: np.concatenate([self._along(name, u.name, u.dims, u.shape, _declared(u)) for u in unknowns])
            for name in localization.names
        }
        for name in (name for name, values in found.items() if np.isnan(values).all()):
            known = dict.fromkeys([*self.coords, *(dim for unknown in unknowns for dim in unknown.dims)])
            raise ModelError(
                f"Localization names {name!r}, but the unknowns lie along {list(known) or 'no dimension'}; "
                f"declare it with sb.Variable(prior, coords={{{name!r}: ...}})"
            )
        self.unknowns = localization.positions(found)
        self._seen: dict[int, tuple[bytes, Matrix]] = {}

    def locate(self, sensor: Part) -> Matrix:
        """Where a sensor's values lie in the present row: the same array for as long as they stay there."""
        inputs = self._inputs()
        key = b"".join(values.tobytes() for _, values in inputs.values())
        if sensor.first not in self._seen or self._seen[sensor.first][0] != key:
            self._seen[sensor.first] = key, self._locate(sensor, inputs)
        return self._seen[sensor.first][1]

    def _locate(self, sensor: Part, inputs: Coordinates) -> Matrix:
        columns = {name: self.model.schema.observed[name] for name in sensor.layout.shapes}
        found = {
            axis: np.concatenate([self._along(axis, name, c.dims, c.shape, inputs) for name, c in columns.items()])
            for axis in self.localization.names
        }
        positions, function = self.localization.positions(found), sensor.function
        if not np.isnan(positions).any():
            return positions
        if function.outputs is not None or function.matrix is not None:
            reads: Any = (
                function.unknowns_read() if function.matrix is None else map(np.flatnonzero, function.matrix)
            )
            centres = [self._centre(self.unknowns[sorted(slots)]) for slots in reads]
            return np.where(np.isnan(positions), centres, positions)
        if np.isnan(positions).all() and not np.isnan(self.unknowns[sorted(function.unknowns_read()[0])]).all():
            (name, column), axis = next(iter(columns.items())), self.localization.names[0]
            raise DataError(
                f"Localization cannot tell where {name!r} is observed; give the data a coordinate {axis!r} or "
                f"'{name}_{axis}' along {column.dims}, or if it moves, let the sensor take an input of that name"
            )
        return positions

    def _along(self, axis: str, owner: str, dims: tuple[Hashable, ...], shape: Shape, own: Coordinates) -> Vector:
        """One coordinate at each component of a variable; NaN if it has none."""
        sizes = dict(zip(dims, shape, strict=True))
        counted = {dim: ((dim,), np.arange(size)) for dim, size in sizes.items()}
        for coords in (own, self.model.schema.coords, self.coords, counted):
            for name in (name for name in (*(f"{each}_{axis}" for each in (owner, *dims)), axis) if name in coords):
                along, values = coords[name]
                if set(along) <= set(dims):
                    if values.dtype.kind not in "fiu" or np.isinf(values).any():
                        raise DataError(f"Localization needs {name!r} to hold finite numbers, not {values}")
                    return xr.Variable(along, values).set_dims(sizes).values.astype(float).ravel()
        return np.full(shape, np.nan).ravel()

    def _inputs(self) -> Coordinates:
        """Those of the row's inputs that may be coordinates."""
        inputs: dict[Hashable, Any] = {}
        start, values = FIRST_INPUT, self.model.row.values
        for name, column in self.model.schema.inputs.items():
            if column.labels is None and any(f"_{name}".endswith(f"_{axis}") for axis in self.localization.names):
                inputs[name] = column.dims, values[start : start + column.size].reshape(column.shape)
            start += column.size
        return inputs

    def _centre(self, points: Matrix) -> Vector:
        """The middle of the points, on each axis along which they are all within a half-width of it."""
        centre = np.full(points.shape[1], np.nan)
        for axis, period in enumerate(self.localization.periods):
            if (known := points[~np.isnan(points[:, axis]), axis]).size:
                offsets = wrapped(known[None] - known[0], np.array([period]))
                if np.ptp(offsets) <= 2:
                    centre[axis] = known[0] + (offsets.min() + offsets.max()) / 2
        return centre


def _declared(unknown: Unknown) -> Coordinates:
    """A variable's `coords=`, each of them labels or, as in xarray, a pair of dimensions and values."""
    coords = xr.Coordinates(unknown.variable.coords, indexes={}).variables
    return {name: (each.dims, each.values) for name, each in coords.items()}
