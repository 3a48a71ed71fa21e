"""Drawing a truth and its observations from a model."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqbayes.errors import ModelError
from seqbayes.filters.report import Report
from seqbayes.filters.simulation import Simulation
from seqbayes.model.declarations import Linear, Sensor
from seqbayes.model.model import Model
from seqbayes.model.names import Names
from seqbayes.streams.arrangement import as_dataset
from seqbayes.streams.fleet import filter_all
from seqbayes.streams.limits import require_room
from seqbayes.streams.observations import Observations
from seqbayes.streams.results import Field, fields, to_dataset
from seqbayes.streams.runner import Runner, seed_from
from seqbayes.tracing.vectorized import Vectorized


def simulate(
    model: Model,
    times_or_data: Any,
    parameters: Any = None,
    *,
    series: str | None = None,
    dim: str | None = "time",
    rng: Any = None,
    progress: bool | None = None,
) -> tuple[xr.Dataset, xr.Dataset]:
    """Draw the unknowns from their priors, move them through time, and observe them.

    Args:
        times_or_data: Times, a number of them, or a Dataset that supplies times, series and inputs.
        parameters: Values to use for parameters, or for the starting state. A posterior (a Dataset over
            `chain` and `draw`) gives one run for each draw.

    Returns:
        `(truth, data)`: the unknowns, and the observed variables with the inputs, ready for `run`.
    """
    data = _as_data(times_or_data, dim)
    given = _as_given(model, parameters)
    fixed = _with_inputs_for(model, given)
    inputs = data.drop_vars([*model.observed, *given.data_vars], errors="ignore").assign_coords(data.coords)
    inputs = inputs.merge(given.rename({name: f"{name}_start" for name in given.data_vars if name in model.state}))
    observations = Observations(
        fixed, inputs.assign(_placeholders(fixed, data, inputs, given, dim, series)), dim, series
    )

    require_room(fixed, observations.schema, Simulation(), observations.rows, ["predicted"])
    runner = Runner(fixed, observations.schema, Simulation(), seed_from(rng))
    out = Report(runner.model, observations.rows, ["predicted"], ())
    filter_all(runner, observations, out, progress)
    found = {field.name: field for field in fields(runner.model, out, ["predicted"])}

    def gather(chosen: list[Field]) -> xr.Dataset:
        return to_dataset(iter(chosen), runner.model, observations, {"seed": str(runner.seed)})

    truth = gather([found[unknown.name] for unknown in runner.model.space.unknowns])
    observed = gather([found[f"{name}_predicted"]._replace(name=name) for name in model.observed])
    supplied = {
        name: data.variables[name] for name in model.input_names if name in data.data_vars and name != series
    }
    return truth.assign(
        {name: given[name] for name in given.data_vars if name not in model.state}
    ), observed.assign(supplied)


def _as_data(times_or_data: Any, dim: str | None) -> xr.Dataset:
    if isinstance(times_or_data, xr.Dataset | pd.DataFrame):
        return as_dataset(times_or_data, dim)
    times = np.arange(times_or_data) if isinstance(times_or_data, int | np.integer) else np.asarray(times_or_data)
    return xr.Dataset(coords={dim or "time": times})


def _as_given(model: Model, parameters: Any) -> xr.Dataset:
    if isinstance(parameters, xr.DataTree):
        parameters = (parameters["posterior"] if "posterior" in parameters.children else parameters).to_dataset()
    if isinstance(parameters, xr.Dataset):
        return parameters[[name for name in parameters.data_vars if name in model.variables]]
    given = {}
    for name, value in (parameters or {}).items():
        if name not in model.variables:
            raise ModelError(f"parameters= names {name!r}, which is not among {', '.join(model.variables)}")
        dims = model.variables[name].dims or [f"{name}_dim_{axis}" for axis in range(np.ndim(value))]
        given[name] = value if isinstance(value, xr.DataArray) else xr.Variable(dims[: np.ndim(value)], value)
    return xr.Dataset(given)


def _with_inputs_for(model: Model, given: Mapping[Hashable, Any]) -> Model:
    """The model that reads these parameters and starts from its data, where each series may have its own."""
    state = {
        name: replace(model.variables[name], prior=_reader(f"{name}_start"))
        for name in model.state
        if name in given
    }
    parameters = {name: value for name, value in model.parameters.items() if name not in given}
    return replace(model, state={**model.state, **state}, parameters=parameters) if given else model


def _reader(name: str) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        return value

    vars(read)["__signature__"] = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY)])
    return read


def _placeholders(
    model: Model, data: xr.Dataset, inputs: xr.Dataset, given: xr.Dataset, dim: str | None, series: str | None
) -> dict[str, xr.Variable]:
    """Observed variables of the right shapes, so that every row counts as observed."""
    present = [name for name in model.observed if name in data]
    outer = [each for name in present for each in data[name].dims] or data.dims
    draws = [each for each in given.dims if "_dim_" not in str(each)]
    sizes = {**inputs.sizes, **data.sizes}
    grid = {
        each: sizes[each] for each in (*draws, *outer) if each not in model.own_dims and "_dim_" not in str(each)
    }
    scalars = {name: xr.Variable(list(grid), np.ones(list(grid.values()))) for name in model.observed}
    scalar_model = replace(model, sensors=[replace(sensor, dims=()) for sensor in model.sensors])
    names = Names(model, Observations(scalar_model, inputs.assign(scalars), dim, series).schema)
    placeholders = {}
    for sensor in model.sensors:
        if sensor.function is None:
            raise ModelError(f"the sensor of {', '.join(sensor.names)} has no function to simulate with")
        if all(name in data for name in sensor.names):
            owns = [
                {each: size for each, size in data[name].sizes.items() if each not in grid} for name in sensor.names
            ]
        else:
            owns = [
                _own_sizes(name, shape, sensor, names)
                for name, shape in zip(sensor.names, _shapes(sensor, names), strict=True)
            ]
        for name, own in zip(sensor.names, owns, strict=True):
            placeholders[name] = xr.Variable([*grid, *own], np.ones([*grid.values(), *own.values()]))
    return placeholders


def _shapes(sensor: Sensor, names: Names) -> list[tuple[int, ...]]:
    """What a sensor returns for each of its variables, found by calling it."""
    owner, count = f"the sensor of {', '.join(sensor.names)}", len(sensor.names)
    if isinstance(sensor.function, Linear):
        size = (
            np.size(names.scope().example(owner, sensor.function.matrix)) // max(names.scope().states, 1) // count
        )
        return [(size,) * (size > 1)] * count
    result = names.scope().example(owner, sensor.function)
    whole = count == 1 and not (isinstance(result, tuple) and len(result) == 1)
    parts = list(result) if np.iterable(result) and not whole else [result]
    parts = parts if len(parts) == count else [0] * count  # numbers, and binding will name the mismatch
    shapes = [np.shape(part)[: -1 if isinstance(sensor.function, Vectorized) else None] for part in parts]
    return [() if shape == (1,) and not sensor.dims else shape for shape in shapes]


def _own_sizes(name: str, shape: tuple[int, ...], sensor: Sensor, names: Names) -> dict[Hashable, int]:
    alike = [each.variable.dims for each in names.unknowns if each.shape == shape and each.variable.dims]
    dims = next((dims for dims in (sensor.dims, *alike) if len(dims) == len(shape)), ())
    return dict(zip(dims or [f"{name}_dim_{axis}" for axis in range(len(shape))], shape, strict=True))
