"""The unknowns as one flat vector: their names, bounds and angles, and the scale on which they are moved."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from seqbayes.errors import ModelError
from seqbayes.kernels.compiled import Indices, Matrix, Struct, Vector, compiled
from seqbayes.kernels.vectors import assign, wrap
from seqbayes.model.declarations import Variable
from seqbayes.model.distributions import Distribution
from seqbayes.tracing.layout import Shape

_REACH, _NODES = 6.0, 385  # of a prior's table of quantiles, in standard deviations


@dataclass(frozen=True)
class Unknown:
    """A state variable or an unknown parameter, and its place in the flat vector."""

    name: str
    variable: Variable
    prior: Distribution  # for a prior that is a function, an example of what it returns
    start: int
    moves: bool

    @property
    def shape(self) -> Shape:
        return self.prior.shape

    @property
    def slots(self) -> slice:
        return slice(self.start, self.start + self.prior.size)

    @property
    def dims(self) -> tuple[str, ...]:
        return self.variable.dims or tuple(f"{self.name}_dim_{axis}" for axis in range(len(self.shape)))

    @property
    def labels(self) -> list[str]:
        indices = (",".join(map(str, index)) for index in np.ndindex(self.shape))
        return [f"{self.name}[{index}]" if index else self.name for index in indices]

    def each(self, setting: str, value: Any) -> Vector:
        """A setting's value for each component."""
        if np.shape(value) not in ((), self.shape):
            raise ModelError(f"{setting}= of {self.name!r} has shape {np.shape(value)}; expected {self.shape}")
        return np.broadcast_to(value, self.shape).ravel()


class Space(Struct):
    """States come first, then unknown parameters.

    Where `gaussian`, a parameter whose prior is not normal is *warped*: it is held as the standard normal
    value with the same quantile, which has no bounds and whose prior is exactly Gaussian.
    """

    size: int
    states: int
    lower: Vector
    upper: Vector
    periods: Vector
    confined: Indices  # the slots to clip or wrap
    warps: Indices  # for each slot, its row of `quantiles`, or -1
    quantiles: Matrix  # on the scale of `unbounded`, where they are nearly straight
    distorts: bool  # whether points need `to_natural` before a function sees them
    unknowns: list[Unknown]
    gaussian: bool

    def __init__(self, unknowns: list[Unknown], gaussian: bool) -> None:
        self.unknowns, self.gaussian = unknowns, gaussian
        self.size = sum(unknown.prior.size for unknown in unknowns)
        self.states = sum(unknown.prior.size for unknown in unknowns if unknown.moves)
        self.lower, self.upper, self.periods = (np.full(self.size, start) for start in (-np.inf, np.inf, 0.0))
        self.warps, tables = np.full(self.size, -1), [np.empty((0, _NODES))]
        clipped = np.zeros(self.size, bool)
        for unknown in unknowns:
            variable, slots = unknown.variable, unknown.slots
            if variable.period is not None:
                self.periods[slots] = unknown.each("period", variable.period)
            elif unknown.moves and variable.bounds:
                self.lower[slots], self.upper[slots] = (unknown.each("bounds", v) for v in variable.limits)
                clipped[slots] = True
            elif not unknown.moves and not unknown.prior.normal:
                self.lower[slots], self.upper[slots] = unknown.prior.support
                if gaussian:
                    self.warps[slots] = sum(map(len, tables)) + np.arange(unknown.prior.size)
                    tables.append(_quantile_table(unknown.prior))
        self.quantiles = np.concatenate(tables)
        self.confined = np.flatnonzero(clipped | (self.periods > 0))
        self.distorts = gaussian and bool(clipped.any() or len(self.quantiles))

    @property
    def labels(self) -> list[str]:
        return [label for unknown in self.unknowns for label in unknown.labels]

    @cached_property
    def supports(self) -> tuple[Vector, Vector]:
        """The bounds, narrowed to where the prior lies."""
        lower, upper = self.lower.copy(), self.upper.copy()
        for unknown in (unknown for unknown in self.unknowns if unknown.variable.period is None):
            lower[unknown.slots] = np.maximum(lower[unknown.slots], unknown.prior.support[0])
            upper[unknown.slots] = np.minimum(upper[unknown.slots], unknown.prior.support[1])
        return lower, upper

    @compiled
    def natural_value(self, slot: int, value: float) -> float:
        lower, upper = self.lower[slot], self.upper[slot]
        if self.warps[slot] < 0:
            return min(max(value, lower), upper)
        table = self.quantiles[self.warps[slot]]
        position = (value + _REACH) / (2 * _REACH) * (_NODES - 1)
        node = int(min(max(position, 0.0), _NODES - 2.0))
        return bounded(table[node] + (position - node) * (table[node + 1] - table[node]), lower, upper)

    @compiled
    def to_natural(self, points: Matrix, out: Matrix) -> None:
        """Points as the model's functions see them: in their own units and inside their bounds."""
        for slot in range(self.size):
            if self.warps[slot] < 0 and self.lower[slot] == -np.inf and self.upper[slot] == np.inf:
                assign(out[slot], points[slot])
            else:
                for p in range(points.shape[1]):
                    out[slot, p] = self.natural_value(slot, points[slot, p])

    def natural(self, points: Matrix) -> Matrix:
        if not self.distorts:
            return points
        out = np.empty(points.shape)
        self.to_natural(np.ascontiguousarray(points), out)
        return out

    @compiled
    def confine_value(self, slot: int, value: float) -> float:
        return wrap(min(max(value, self.lower[slot]), self.upper[slot]), self.periods[slot])

    @compiled
    def confine(self, points: Matrix) -> None:
        """Clip states to their bounds and wrap angles, in place."""
        for slot in self.confined:
            for p in range(points.shape[1]):
                points[slot, p] = self.confine_value(slot, points[slot, p])

    @compiled
    def wrap_angles(self, points: Matrix) -> None:
        for slot in self.confined:
            for p in range(points.shape[1]):
                points[slot, p] = wrap(points[slot, p], self.periods[slot])


@compiled
def bounded(value: float, lower: float, upper: float) -> float:
    """The inverse of `unbounded`."""
    if lower > -np.inf and upper < np.inf:
        return lower + (upper - lower) / (1 + math.exp(-value))
    if lower > -np.inf:
        return lower + math.exp(value)
    return upper - math.exp(-value) if upper < np.inf else value


def from_unbounded(points: Matrix, lower: Vector, upper: Vector) -> Matrix:
    """`bounded`, in place, with bounds for each row."""
    for row in np.flatnonzero(np.isfinite(lower) | np.isfinite(upper)):
        _bound_each(points[row], lower[row], upper[row])
    return points


@compiled
def _bound_each(values: Vector, lower: float, upper: float) -> None:
    for p in range(len(values)):
        values[p] = bounded(values[p], lower, upper)


def unbounded(values: Any, lower: Any, upper: Any) -> Any:
    """Stretch an interval over the whole line, by a logarithm at each finite end."""
    if not (np.isfinite(lower).any() or np.isfinite(upper).any()):
        return np.array(values)
    tiny = np.finfo(float).tiny
    above = np.log(np.where(np.isfinite(lower), np.maximum(values - lower, tiny), 1.0))
    below = np.log(np.where(np.isfinite(upper), np.maximum(upper - values, tiny), 1.0))
    return np.where(np.isfinite(lower) | np.isfinite(upper), above - below, values)


def _quantile_table(prior: Distribution) -> Matrix:
    if prior.discrete:
        raise ModelError(f"a Kalman-type method cannot move {prior.name!r}, which is discrete; use ParticleFilter")
    grid = np.tile(np.linspace(-_REACH, _REACH, _NODES), (prior.size, 1))
    return unbounded(prior.from_normal(grid), *(limit[:, None] for limit in prior.support))
