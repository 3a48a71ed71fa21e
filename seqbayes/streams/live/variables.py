"""What a stream has learnt of its data's variables, whose shapes and types only their values show."""

import contextlib
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

import numpy as np

from seqbayes.errors import DataError, ModelError
from seqbayes.kernels.compiled import Indices, Matrix
from seqbayes.model.declarations import Linear, Sensor
from seqbayes.model.model import Model
from seqbayes.model.names import Names
from seqbayes.model.schema import Column, Schema
from seqbayes.model.signatures import parameters_of
from seqbayes.streams.observations import Observations
from seqbayes.tracing.layout import Shape
from seqbayes.tracing.vectorized import Vectorized

MOST_LABELS = 10_000  # of one text input, before those that no series holds are forgotten


@dataclass(eq=False)
class Variables:
    """Rows are encoded by one of these. Learning more makes a new one, so that a failed call can be undone."""

    schema: Schema = field(default_factory=lambda: Schema({}))
    coords: dict[Hashable, Any] = field(default_factory=dict)  # along the dimensions within one row
    _codes: dict[str, dict[Any, int]] = field(default_factory=dict)

    def learning(self, observations: Observations, absent: Collection[str]) -> "Variables":
        """These variables as they stand after more rows: the same object, if those show nothing new."""
        model, theirs = observations.model, observations.schema
        observed, inputs = dict(self.schema.observed), dict(self.schema.inputs)
        known = {*observed, *inputs} - {*self.schema.guessed}
        for name in (name for name in model.observed if name not in absent):
            if name in known:
                _require_same_shape(name, observed[name], theirs.observed[name])
            else:
                observed[name] = theirs.observed[name]
                known.add(name)
        for name, column, slots in stretches(theirs.inputs):
            values = observations.table.inputs[:, slots]
            if np.isnan(values).all():
                inputs.setdefault(name, replace(column, example=np.ones(column.size), labels=None))
            else:
                inputs[name] = _merged(name, inputs[name], column, values) if name in known else column
                known.add(name)
        if not self.schema.observed:
            for name in (name for name in model.input_names if name not in {*inputs, *defaults_of(model)}):
                inputs[name] = Column(example=np.ones(1))
        inputs = {name: _pruned(column) for name, column in sorted(inputs.items())}

        before, after = self.schema.observed | self.schema.inputs, observed | inputs
        guessed = tuple(name for name in (*model.observed, *inputs) if name not in known)
        coords = self._coords_with(observations)
        same = guessed == self.schema.guessed and all(column is before.get(name) for name, column in after.items())
        places = {**self.schema.coords, **theirs.coords}
        same = same and all(_same_places(each, self.schema.coords.get(name)) for name, each in places.items())
        if same and len(coords) == len(self.coords):
            return self
        sizes = {dim: size for dim, size in theirs.sizes.items() if dim not in observations.grid}
        schema = replace(
            theirs, observed=observed, inputs=inputs, sizes={**self.schema.sizes, **sizes}, coords=places
        )
        for sensor in (sensor for sensor in model.sensors if {*sensor.names} - known):
            for name, shape in zip(sensor.names, _shapes_returned(model, schema, sensor), strict=True):
                if name not in known:
                    observed[name] = Column(dims_of(model, name, shape), shape)
        observed = {name: observed[name] for name in model.observed}
        return Variables(replace(schema, observed=observed, guessed=guessed), coords)

    def events(self, model: Model) -> Indices:
        """The inputs whose arrival moves a belief on."""
        columns = self.schema.inputs.items()
        return np.flatnonzero([c.timed and n in model.transition_names for n, c in columns for _ in range(c.size)])

    def code(self, name: str, label: Any) -> int:
        """The number that stands for a text input's label."""
        labels: Any = self.schema.inputs[name].labels
        codes = self._codes.setdefault(name, {})
        if label not in codes:
            codes |= {each: code for code, each in enumerate(labels[len(codes) :], len(codes))}
            if codes.setdefault(label, len(labels)) == len(labels):
                labels.append(label)
        return codes[label]

    def recoded(self, values: Matrix, source: dict[str, Column], target: dict[str, Column]) -> Matrix:
        """Rows that were encoded for `source`, encoded for `target`: these observed variables, or these inputs."""
        recoded = np.full((len(values), sum(column.size for column in target.values())), np.nan)
        places = {name: slots for name, _, slots in stretches(target)}
        for name, column, slots in stretches(source):
            given = ~np.isnan(block := values[:, slots])
            if given.any():
                if column.labels is not None:
                    used, where = np.unique(block[given].astype(int), return_inverse=True)
                    block = block.copy()
                    block[given] = np.array([self.code(name, column.labels[each]) for each in used])[where]
                recoded[:, places[name]] = block
        return recoded

    def _coords_with(self, observations: Observations) -> dict[Hashable, Any]:
        coords = dict(self.coords)
        for dim in (dim for dim in observations.own if dim in observations.data.xindexes):
            labels = observations.variables[dim].values
            if not np.array_equal(coords.setdefault(dim, labels.copy()), labels):
                raise DataError(f"{dim!r} is labelled {labels}, but was {coords[dim]} in the earlier rows")
        return coords


def stretches(columns: dict[str, Column]) -> Iterator[tuple[str, Column, slice]]:
    """Where each variable lies in a row."""
    start = 0
    for name, column in columns.items():
        yield name, column, slice(start, start := start + column.size)


def dims_of(model: Model, name: str, shape: Shape) -> tuple[Hashable, ...]:
    """The dimensions of a bare array: its sensor's, those of an unknown that it may measure, or its own."""
    candidates = [sensor.dims for sensor in model.sensors if name in sensor.names]
    for unknown, prior in model.priors.items() if candidates else ():
        variable = model.variables[unknown]
        declared = tuple(len(variable.coords[dim]) for dim in variable.dims if dim in variable.coords)
        candidates += [variable.dims] * ((declared or getattr(prior, "shape", ())) in (shape, ()))
    unnamed = tuple(f"{name}_dim_{axis}" for axis in range(len(shape)))
    return next((dims for dims in candidates if len(dims) == len(shape)), unnamed)


def defaults_of(model: Model) -> dict[str, Any]:
    """The inputs that every function can do without."""
    pieces = [model.transition, *model.sensors, *filter(callable, model.priors.values())]
    parameters = [each for function in _functions_in(pieces) for each in parameters_of(function)]
    required = {each.name for each in parameters if each.default is each.empty}
    return {each.name: each.default for each in parameters if each.name not in required}


def _functions_in(piece: Any) -> Iterator[Any]:
    if callable(piece):
        yield piece
    elif isinstance(piece, list | tuple) or is_dataclass(piece):
        for each in vars(piece).values() if is_dataclass(piece) else piece:
            yield from _functions_in(each)


def _require_same_shape(name: str, ours: Column, theirs: Column) -> None:
    if ours.shape != theirs.shape or (ours.dims != theirs.dims and {*ours.dims} == {*theirs.dims}):
        now, before = (dict(zip(each.dims, each.shape, strict=True)) or "one value" for each in (theirs, ours))
        raise DataError(f"{name!r} has the shape {now} in each row, but had {before} in the earlier rows")


def _same_places(ours: Any, theirs: Any) -> bool:
    return theirs is not None and ours[0] == theirs[0] and np.array_equal(ours[1], theirs[1], equal_nan=True)


def _merged(name: str, ours: Column, theirs: Column, values: Matrix) -> Column:
    _require_same_shape(name, ours, theirs)
    if (ours.labels is None) != (theirs.labels is None):
        now, before = ("numbers", "text") if theirs.labels is None else ("text", "numbers")
        raise DataError(f"{name!r} holds {now}, but held {before} in the earlier rows")
    integer, timed = ours.integer and not (values % 1 > 0).any(), ours.timed or theirs.timed
    return ours if (integer, timed) == (ours.integer, ours.timed) else replace(ours, integer=integer, timed=timed)


def _pruned(column: Column) -> Column:
    if column.labels is None or len(column.labels) <= MOST_LABELS + column.size:
        return column
    used, example = np.unique(column.example.astype(int), return_inverse=True)
    return replace(column, example=example.astype(float), labels=[column.labels[each] for each in used])


def _shapes_returned(model: Model, schema: Schema, sensor: Sensor) -> list[Shape]:
    """The shapes of a sensor's variables, as far as its function shows them."""
    count, function = len(sensor.names), sensor.function
    with contextlib.suppress(ModelError, ValueError, TypeError):  # a real fault shows when the function is bound
        scope = Names(model, schema).scope()
        if isinstance(function, Linear):
            result = np.empty(np.size(scope.example("", function.matrix)) // scope.states).squeeze()
        else:
            result = scope.example("", function)
        shapes = [np.shape(each) for each in (result if count > 1 else [result])]
        shapes = [shape[:-1] if isinstance(function, Vectorized) else shape for shape in shapes]
        if len(shapes) == count:
            return [() if shape == (1,) else shape for shape in shapes]
    return [()] * count
