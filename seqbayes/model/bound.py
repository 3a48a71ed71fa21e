"""A model bound to the shapes of its data: what a `Filter` works with."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy import special

from seqbayes.errors import ModelError
from seqbayes.kernels.compiled import Matrix, Struct, Vector
from seqbayes.kernels.random import Random
from seqbayes.model.declarations import ODE, Sensor
from seqbayes.model.flow import Flow
from seqbayes.model.labelled import NamedLayout
from seqbayes.model.model import Model
from seqbayes.model.names import Names
from seqbayes.model.noise import OWN_LIKELIHOOD
from seqbayes.model.part import Part
from seqbayes.model.prior import Prior
from seqbayes.model.row import Row
from seqbayes.model.sampling import Sampler
from seqbayes.model.schema import Schema
from seqbayes.model.scope import Scope
from seqbayes.model.space import Space
from seqbayes.tracing.arguments import Argument
from seqbayes.tracing.function import NO_RNG, ROUTES, Function
from seqbayes.tracing.layout import Layout
from seqbayes.tracing.symbols import ROW, Untraceable


class BoundModel(Struct):
    """Points are matrices with a row for each unknown (see `space`) and a column for each point.

    `y` is a vector of all the sensors' values in their declared order, NaN where missing.
    """

    space: Space
    row: Row
    transition: Part  # of size zero if the model is static
    sensors: tuple[Part, ...]
    observed: int  # the length of `y`
    smoothing: bool  # whether `backward` will follow
    no_rng: Random  # for calls that draw nothing
    prior: Prior
    declared: Model
    schema: Schema

    def __init__(self, model: Model, schema: Schema, gaussian: bool = False) -> None:
        """Where `gaussian`, parameters are held on an unbounded scale."""
        self.declared, self.schema, self.no_rng = model, schema, NO_RNG
        names = Names(model, schema)
        self.observed = schema.observed_size
        self.row = Row(schema.input_size, self.observed, schema.given_size)
        self.space = Space(names.unknowns, gaussian)
        functions = {name: prior for name, prior in model.priors.items() if callable(prior)}
        self.prior = Prior(self.space, self.row, functions, names.scope(states=False))
        scope = names.scope()
        self.probe, self.checks = scope.probe, names.checks
        self.transition = self._transition(names.scope(departing=True))
        self.sensors = tuple(self._sensor(sensor, scope) for sensor in model.sensors)
        self._samplers: dict[tuple[int, int], Sampler] = {}

    @property
    def size(self) -> int:
        """The number of unknowns."""
        return self.space.size

    def is_current(self) -> bool:
        """Whether binding the model again is known to give the same."""
        model = self.declared
        if isinstance(model.transition, ODE) or any(map(callable, model.priors.values())):
            return False
        with np.errstate(all="ignore"), suppress(Untraceable, Exception):  # binding again will say what is wrong
            return all(check() for check in self.checks)
        return False

    def draw_prior(self, count: int, rng: Random) -> Matrix:
        return self.prior.from_normal(rng.normals(self.size, count))

    def move(self, points: Matrix, row: Row, rng: Random) -> Matrix:
        """New points, one step on, with the transition's noise."""
        moved = np.array(points, float, order="C")
        self.evaluate(self.transition, moved, row, rng).draw(rng, moved)
        self.space.confine(moved)
        return moved

    def log_likelihood(self, points: Matrix, row: Row, y: Vector, tolerant: bool = False) -> Vector:
        """log p(y | point) for each point, over the values that are not missing."""
        points, total = np.ascontiguousarray(points, float), np.zeros(points.shape[1])
        for sensor in self.sensors_observing(y):
            sampler = self.sampler(sensor, len(total), tolerant)
            sampler.observe(points, row, y, NO_RNG)
            sampler.add_log_density(y, total)
        return total

    def sensors_observing(self, y: Vector) -> Iterator[Part]:
        return (sensor for sensor in self.sensors if sensor.select(y, np.empty(sensor.size, np.int64)))

    def evaluate(
        self, part: Part, points: Matrix, row: Row, rng: Random = NO_RNG, tolerant: bool = False
    ) -> Sampler:
        """The transition or a sensor at these points; good until the next call for as many points."""
        sampler = self.sampler(part, points.shape[1], tolerant)
        sampler.at(np.ascontiguousarray(points, float), row, rng)
        return sampler

    def sampler(self, part: Part, count: int, tolerant: bool = False) -> Sampler:
        key = (id(part), count)
        if key not in self._samplers:
            if len(self._samplers) > 4 * (1 + len(self.sensors)):
                self._samplers.clear()
            self._samplers[key] = Sampler(part, self.space, count)
        self._samplers[key].tolerant = tolerant
        return self._samplers[key]

    @property
    def functions(self) -> list[Function]:
        parts = [self.transition] * bool(self.space.states) + list(self.sensors)
        return [*self.prior.dependent.values(), *(function for part in parts for function in part.functions)]

    @property
    def routes(self) -> dict[str, str]:
        """How each function runs."""
        return {function.label: ROUTES[function.route] for function in self.functions}

    def _transition(self, scope: Scope) -> Part:
        transition, name = self.declared.transition, "the transition"
        layout = NamedLayout({unknown.name: unknown.shape for unknown in self.space.unknowns if unknown.moves})
        if transition is None:
            return Part(name, Function.constant(name, []), None, layout, scope)
        if isinstance(transition, ODE):
            part = Flow(transition, layout, scope, self.space).part(name)
        else:
            part = Part(name, scope.function(name, transition.function, layout), transition.noise, layout, scope)
        part.periods = self.space.periods[: part.size]
        return part

    def _sensor(self, sensor: Sensor, scope: Scope) -> Part:
        name = f"the sensor of {', '.join(sensor.names)}"
        advice = "; if one observation is an array, name its dimension in the data with Sensor(dims=)"
        layout = NamedLayout({each: self.schema.observed[each].shape for each in sensor.names}, advice=advice)
        earlier = self.declared.observed[: self.declared.observed.index(sensor.names[0])]
        first = sum(self.schema.observed[each].size for each in earlier)
        if sensor.log_likelihood is not None:
            start = len(self.row.values) - self.observed + first
            shape = layout.shapes[sensor.names[0]] if len(sensor.names) == 1 else (layout.size,)
            scope = scope.including(observed=Argument(ROW, start, shape))
            function = scope.function(name, sensor.log_likelihood, Layout({"log likelihood": ()}))
        elif sensor.function is not None:
            function = scope.function(name, sensor.function, layout)
        else:
            raise ModelError(f"{name} has no function")
        part = Part(name, function, sensor.noise, layout, scope)
        part.first, part.is_sensor = first, True
        periods = [np.full(self.schema.observed[each].size, sensor.period.get(each, 0.0)) for each in sensor.names]
        part.periods = np.concatenate(periods)
        if sensor.gate is not None:
            part.gates = special.chdtri(np.arange(part.size + 1), 1 - sensor.gate)
        if sensor.log_likelihood is not None:
            part.family, part.inputs = OWN_LIKELIHOOD, part.inputs[part.inputs < start]
        return part
