"""What an ODE's stepper integrates: the states' rates, and those of the covariance that diffusion builds up."""

import math

import numpy as np

from seqbayes.kernels.compiled import Indices, Matrix, Struct, Vector, compiled, flat, simd
from seqbayes.kernels.random import Random
from seqbayes.kernels.vectors import assign, fill
from seqbayes.model.row import DEPARTURE
from seqbayes.model.space import Space
from seqbayes.tracing.function import NO_RNG, Function, Probe

NO_DIFFUSION = Function.constant("no diffusion", [])


class Field(Struct):
    """The values are the states and then, given a diffusion D, the entries of Q, where Q′ = JQ + QJᵀ + D.

    J holds the derivatives of the rates along the path, by central differences.
    """

    rates: Function
    diffusion: Function  # a matrix, or its diagonal
    space: Space
    states: int
    size: int
    bounded: Indices
    usual_sizes: Vector  # of each state, by its prior
    usual_rates: Vector  # of a state that starts at zero
    anywhere: bool  # whether the result is the same from any point, so that `points` can keep a typical one
    row: Vector
    points: Matrix  # unknowns × the block's points
    ahead: Matrix
    behind: Matrix
    nudges: Vector
    spreading: Matrix
    no_rng: Random

    def __init__(self, rates: Function, diffusion: Function, space: Space, probe: Probe, width: int) -> None:
        self.rates, self.diffusion, self.space, self.no_rng = rates, diffusion, space, NO_RNG
        self.states = states = space.states
        self.size = states + states**2 * bool(diffusion.size)
        self.bounded = np.flatnonzero(np.isfinite(space.lower[:states]) | np.isfinite(space.upper[:states]))
        self.usual_sizes, self.usual_rates = abs(probe.points[:states]).max(axis=1), np.zeros(states)
        self.row, self.points = probe.row.copy(), probe.points[:, :1].repeat(width, axis=1)
        self.ahead, self.behind = np.zeros((2, states, width))
        self.nudges, self.spreading = np.zeros(width), np.zeros((diffusion.size, width))

    @compiled
    def load(self, points: Matrix, start: int, count: int, values: Matrix) -> None:
        """Take a block of points; the last of them fills any room that is left."""
        fill(flat(values), 0.0)
        for i in range(len(self.points)):
            for p in range(values.shape[1]):
                if not self.anywhere:
                    self.points[i, p] = points[i, min(start + p, count - 1)]
                if i < self.states:
                    values[i, p] = 0.0 if self.anywhere else self.points[i, p]

    @compiled
    def clip(self, values: Matrix) -> None:
        for i in self.bounded:
            for p in range(values.shape[1]):
                values[i, p] = min(max(values[i, p], self.space.lower[i]), self.space.upper[i])

    @compiled
    def slope(self, time: float, values: Matrix, out: Matrix) -> None:
        count = self.states * values.shape[1]
        self.row[DEPARTURE] = time
        assign(flat(self.points), flat(values)[:count])
        self.clip(self.points)
        self.rates.evaluate(self.points, self.row, self.no_rng, self.ahead)
        assign(flat(out), flat(self.ahead))
        if self.diffusion.size:
            self.slope_of_covariance(values, out)

    @compiled
    def slope_of_covariance(self, values: Matrix, out: Matrix) -> None:
        states, width = self.states, values.shape[1]
        fill(flat(out)[states * width :], 0.0)
        for j in range(states):
            self.differentiate(j, values[states + j * states + j])
            for i in range(states):
                for k in range(states):
                    _add_products(self.ahead[i], values[states + j * states + k], out[states + i * states + k])
        self.diffusion.evaluate(self.points, self.row, self.no_rng, self.spreading)
        for i in range(states):
            for k in range(i + 1):
                upper, lower = out[states + k * states + i], out[states + i * states + k]
                for p in range(width):
                    total = upper[p] + lower[p]
                    if self.diffusion.size > states:
                        upper[p] = total + self.spreading[k * states + i, p]
                        lower[p] = total + self.spreading[i * states + k, p]
                    else:
                        upper[p] = lower[p] = total + (self.spreading[i, p] if i == k else 0.0)

    @compiled
    def differentiate(self, j: int, variances: Vector) -> None:
        """Leave column j of J in `ahead`."""
        state, nudges = self.points[j], self.nudges
        for p in range(len(state)):
            nudges[p] = state[p]
            state[p] = min(nudges[p] + _reach(nudges[p], variances[p]), self.space.upper[j])
        self.rates.evaluate(self.points, self.row, self.no_rng, self.ahead)
        for p in range(len(state)):
            state[p] = max(nudges[p] - _reach(nudges[p], variances[p]), self.space.lower[j])
        self.rates.evaluate(self.points, self.row, self.no_rng, self.behind)
        for p in range(len(state)):
            span = min(nudges[p] + _reach(nudges[p], variances[p]), self.space.upper[j]) - state[p]
            state[p] = nudges[p]
            for i in range(self.states):
                self.ahead[i, p] = (self.ahead[i, p] - self.behind[i, p]) / span if span > 0 else 0.0


@compiled
def _reach(value: float, variance: float) -> float:
    return 1e-3 * math.sqrt(abs(variance)) + 1e-7 * abs(value)


@simd
def _add_products(left: Vector, right: Vector, out: Vector) -> None:
    for p in range(len(out)):
        out[p] += left[p] * right[p]
