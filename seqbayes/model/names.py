"""Where each name of a model lives: among the unknowns, in the row, or as a constant."""

from collections.abc import Callable

import numpy as np

from seqbayes.errors import ModelError, warn
from seqbayes.kernels.compiled import Matrix
from seqbayes.model.distributions import Distribution
from seqbayes.model.model import Model
from seqbayes.model.row import DEPARTURE, FIRST_INPUT, INTERVAL, NOW
from seqbayes.model.schema import Schema
from seqbayes.model.scope import Scope
from seqbayes.model.space import Unknown
from seqbayes.tracing.arguments import CONSTANT, RNG, Argument
from seqbayes.tracing.function import Probe
from seqbayes.tracing.symbols import ROW, UNKNOWN


class Names:
    def __init__(self, model: Model, schema: Schema) -> None:
        self.model, self.schema = model, schema
        self.checks: list[Callable[[], bool]] = []
        for name in sorted((model.known.keys() & schema.available) - {*model.observed}):
            warn(f"the parameter {name!r} hides the data's {name!r}; drop it from parameters= to read the data's")
        self._lay_out({name: prior for name, prior in model.priors.items() if not callable(prior)})
        if len(self.unknowns) < len(model.priors):
            # A prior that is a function shows its family and shape when called on the parameters.
            scope, priors = self.scope(states=False), dict(model.priors)
            for name in (name for name, prior in model.priors.items() if callable(prior)):
                priors[name] = Distribution.of(name, scope.example(f"the prior of {name!r}", priors[name]))
            self._lay_out(priors)

    def scope(self, states: bool = True, departing: bool = False) -> Scope:
        """A transition, `departing`, sees the start of its step and the inputs that held then."""
        model, schema = self.model, self.schema
        arguments = {u.name: Argument(UNKNOWN, u.start, u.shape) for u in self.unknowns if states or not u.moves}
        arguments |= {name: Argument(CONSTANT, value=value) for name, value in model.known.items()}
        arguments["t"] = Argument(ROW, DEPARTURE if departing else NOW)
        if states:
            arguments |= {"dt": Argument(ROW, INTERVAL), "rng": Argument(RNG)}
        for columns, copies_before in ((schema.inputs, int(departing)), (schema.given, 2)):
            start = FIRST_INPUT + copies_before * schema.input_size
            for name, column in columns.items():
                arguments[name] = Argument(ROW, start, column.shape, integer=column.integer, labels=column.labels)
                start += column.size
        moving = sum(unknown.prior.size for unknown in self.unknowns if unknown.moves)
        return Scope(arguments, self.probe, moving, model.observed, schema.available, self.checks)

    def _lay_out(self, priors: dict[str, Distribution]) -> None:
        self.unknowns: list[Unknown] = []
        for name, prior in priors.items():
            start = self.unknowns[-1].slots.stop if self.unknowns else 0
            moves = name in self.model.state
            self.unknowns.append(Unknown(name, self.model.variables[name], self._sized(prior), start, moves))
        points = np.concatenate([np.empty((0, 2)), *map(_typical, self.unknowns)])
        inputs = [column.example for column in self.schema.inputs.values()]
        given = [column.example for column in self.schema.given.values()]
        times, observed = [1.9, 0.6, 1.3], np.ones(self.schema.observed_size)
        self.probe = Probe(points, np.concatenate([times, *inputs, *inputs, *given, observed]))

    def _sized(self, prior: Distribution) -> Distribution:
        variable = self.model.variables[prior.name]
        if not variable.dims:
            return prior
        sizes = [
            len(variable.coords[dim]) if dim in variable.coords else self.schema.sizes.get(dim)
            for dim in variable.dims
        ]
        if not prior.shape and all(sizes):
            return prior.repeated(tuple(size or 0 for size in sizes))
        if len(sizes) != len(prior.shape) or any(
            a not in (None, b) for a, b in zip(sizes, prior.shape, strict=True)
        ):
            along = ", ".join(
                f"{dim}: {size or 'no size given'}" for dim, size in zip(variable.dims, sizes, strict=True)
            )
            raise ModelError(f"the prior of {prior.name!r} has shape {prior.shape}, but its dims are ({along})")
        return prior


def _typical(unknown: Unknown) -> Matrix:
    if not unknown.variable.bounds or not unknown.moves:
        return unknown.prior.typical
    limits = (unknown.each("bounds", limit)[:, None] for limit in unknown.variable.limits)
    return np.clip(unknown.prior.typical, *limits)
