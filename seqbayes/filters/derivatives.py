"""The derivatives of a transition or sensor at one point: exact from its tape, or else by differences."""

import copy
import math

import numpy as np

from seqbayes.errors import ModelError
from seqbayes.kernels.compiled import Matrix, Struct, Vector, compiled, flat, interpreted
from seqbayes.kernels.compiled.addresses import address_of
from seqbayes.kernels.random import Random
from seqbayes.kernels.vectors import fill, total, wrap
from seqbayes.model.conditional import Conditional
from seqbayes.model.noise import LOG_NORMAL
from seqbayes.model.row import Row
from seqbayes.tracing.function import NO_RNG, Function

# A difference reaches this share of the belief's spread, so units do not matter, and this share of the value.
SPREAD_SHARE, VALUE_SHARE = 1e-4, 1e-8


class Derivatives(Struct):
    """By the unknowns as a Kalman filter holds them, of the values as `centre_for_kalman` leaves them."""

    conditional: Conditional  # at the one point
    function: Function
    exact: bool
    differential: Function
    directions: Matrix  # for each unknown, a column of the point and then of a step along that unknown
    around: Matrix  # for each unknown, a point above and a point below
    ends: Matrix  # the function's values there
    ups: Vector
    downs: Vector
    values: Matrix  # outputs × unknowns
    no_rng: Random
    take_at: int  # the address of `take`, which filters that never call it need not compile

    def __init__(self, conditional: Conditional) -> None:
        function, size = conditional.part.function, conditional.space.size
        self.conditional, self.no_rng = conditional, NO_RNG
        self.function = copy.copy(function) if function.solved else function  # a solver suits one number of points
        differential = function.differential(size)
        self.exact, self.differential = differential is not None, differential or function
        self.directions, self.around = np.zeros((2 * size, size)), np.empty((size, 2 * size))
        self.ends, self.values = np.empty((function.size, 2 * size)), np.empty((function.size, size))
        self.ups, self.downs = np.empty((2, size))
        self.take_at = address_of(Derivatives.take, Derivatives, Vector, Matrix, Row, Matrix)

    @compiled
    def take(self, mean: Vector, root: Matrix, row: Row, points: Matrix) -> None:
        """Evaluate and differentiate at the mean, or the nearest point in bounds, which is left in `points`."""
        conditional, space, point = self.conditional, self.conditional.space, flat(points)
        for k in range(len(mean)):
            point[k] = mean[k] if space.warps[k] >= 0 else space.natural_value(k, mean[k])
        conditional.at(points, row, self.no_rng)
        if self.exact:
            self.play_tape(point, row)
        # The tape can give 0 × ∞ where the function is smooth, as v·√(v²) is at rest.
        if not (self.exact and abs(total(flat(self.values))) < np.inf):
            self.place_points(point, root)
            self.function.evaluate(self.around, row.values, self.no_rng, self.ends)
            self.take_differences()
        if conditional.part.family == LOG_NORMAL:
            for i in range(len(self.values)):
                median, sd = conditional.values[i, 0], conditional.spread(i, 0)
                factor = 1 / median if conditional.part.is_sensor else math.exp(sd**2 / 2)
                for k in range(len(point)):
                    self.values[i, k] *= factor
        conditional.centre_for_kalman()

    @compiled
    def play_tape(self, point: Vector, row: Row) -> None:
        space, size = self.conditional.space, len(point)
        for k in range(size):
            fill(self.directions[k], space.natural_value(k, point[k]))
            self.directions[size + k, k] = 1.0
            if space.warps[k] >= 0:
                rise = space.natural_value(k, point[k] + 1e-5) - space.natural_value(k, point[k] - 1e-5)
                self.directions[size + k, k] = rise / 2e-5
        self.differential.evaluate(self.directions, row.values, self.no_rng, self.values)

    @compiled
    def place_points(self, point: Vector, root: Matrix) -> None:
        space = self.conditional.space
        for k in range(len(point)):
            variance = 0.0
            for j in range(k + 1):
                variance += root[j, k] ** 2
            reach = SPREAD_SHARE * math.sqrt(variance) + VALUE_SHARE * abs(point[k])
            fill(self.around[k], space.natural_value(k, point[k]))
            above, below = point[k] + reach, point[k] - reach
            self.around[k, 2 * k] = space.natural_value(k, above)
            self.around[k, 2 * k + 1] = space.natural_value(k, below)
            if space.warps[k] < 0:  # at a bound the difference is one-sided
                above, below = self.around[k, 2 * k], self.around[k, 2 * k + 1]
            self.ups[k], self.downs[k] = above - point[k], point[k] - below

    @compiled
    def take_differences(self) -> None:
        """Central ones, or one-sided where the other side fails."""
        for i in range(len(self.values)):
            centre, period = self.conditional.values[i, 0], self.conditional.part.periods[i]
            for k in range(len(self.ups)):
                if self.exact and abs(self.values[i, k]) < np.inf:
                    continue
                up, down = self.ends[i, 2 * k] - centre, centre - self.ends[i, 2 * k + 1]
                rise = run = 0.0
                if abs(up) < np.inf:
                    rise, run = wrap(up, period), self.ups[k]
                if abs(down) < np.inf:
                    rise, run = rise + wrap(down, period), run + self.downs[k]
                elif not abs(up) < np.inf:
                    self.refuse(k)
                self.values[i, k] = rise / run if run > 0 else 0.0

    @interpreted
    def refuse(self, slot: int) -> None:
        raise ModelError(
            f"{self.function.label} has no derivative by {self.conditional.space.labels[slot]}, "
            "since it fails on both sides of the estimate"
        )
