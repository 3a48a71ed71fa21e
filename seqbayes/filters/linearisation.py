"""The best straight line through a transition or sensor, over a Gaussian belief."""

import numpy as np

from seqbayes.kernels.compiled import Matrix, Struct, Vector, compiled, flat
from seqbayes.kernels.random import Random
from seqbayes.kernels.unscented import SigmaRule
from seqbayes.kernels.vectors import fill, wrap
from seqbayes.model.bound import BoundModel
from seqbayes.model.conditional import Conditional
from seqbayes.model.noise import GAUSSIAN, NO_NOISE, STUDENT_T
from seqbayes.model.part import Part
from seqbayes.model.row import Row
from seqbayes.tracing.function import NO_RNG, Function
from seqbayes.tracing.watch import Watch


class Linearisation(Struct):
    """For unknowns `mean + root.T @ z` the function is about `value + shift + slopes.T @ z`.

    What that leaves out has the covariance `residuals.T @ residuals`. An affine function's slopes come from its
    exact derivatives, and any other's from sigma points; `kernels.unscented` has the algebra.
    """

    conditional: Conditional
    rule: SigmaRule
    tangent: bool
    watch: Watch
    jacobian: Function
    derivatives: Matrix
    points: Matrix
    weights: Vector
    reaches: Vector  # the spread used along each axis
    value: Vector
    shift: Vector
    slopes: Matrix  # unknowns × outputs, like the next two
    bends: Matrix
    residuals: Matrix
    no_rng: Random

    def __init__(self, model: BoundModel, part: Part, rule: SigmaRule) -> None:
        function, size = part.function, model.size
        additive = part.family in (NO_NOISE, GAUSSIAN, STUDENT_T) and part.spread.shared and part.df.shared
        self.tangent = additive and not model.space.quantiles.size and bool(function.affine)
        self.jacobian = function.jacobian(size) if self.tangent else Function.constant("unused", [])
        self.derivatives = self.jacobian.value if self.jacobian.shared else np.empty((self.jacobian.size, 1))
        self.rule, self.weights = rule, np.ones(1) if self.tangent else rule.weights
        self.conditional = Conditional(part, model.space, len(self.weights))
        self.points, self.reaches, self.no_rng = np.empty((size, len(self.weights))), np.empty(size), NO_RNG
        if self.tangent:  # drawn through the origin, or the nearest point that the bounds allow
            self.points[:, 0] = np.clip(0.0, model.space.lower, model.space.upper)
        self.watch = Watch(np.concatenate([each.row_slots for each in part.functions]))
        self.value, self.shift = np.zeros((2, part.size))
        self.slopes, self.bends, self.residuals = np.zeros((3, size, part.size))

    @compiled
    def fit(self, mean: Vector, root: Matrix, row: Row) -> None:
        if self.tangent:
            self.follow_tangent(mean, root, row)
            return
        self.place_sigma_points(mean, root)
        self.conditional.at(self.points, row, self.no_rng)
        self.conditional.centre_for_kalman()
        self.take_differences(root)

    @compiled
    def follow_tangent(self, mean: Vector, root: Matrix, row: Row) -> None:
        slopes, size = self.slopes, len(root)
        if self.watch.notices(row.values):  # an affine function's line changes only with the row
            self.conditional.at(self.points, row, self.no_rng)
            self.jacobian.evaluate(self.points, row.values, self.no_rng, self.derivatives)
            self.watch.settled = True
        fill(flat(slopes), 0.0)
        for i in range(slopes.shape[1]):
            value = 0.0
            for k in range(size):
                derivative = self.derivatives[i * size + k, 0]
                if derivative != 0:
                    value += derivative * (mean[k] - self.points[k, 0])
                    for j in range(k + 1):
                        slopes[j, i] += root[j, k] * derivative
            self.value[i] = value + self.conditional.values[i, 0]

    @compiled
    def place_sigma_points(self, mean: Vector, root: Matrix) -> None:
        space, size = self.conditional.space, len(mean)
        for j in range(size):
            self.points[j, 0], reach = mean[j], self.rule.spreads[j]
            if self.conditional.part.is_sensor:
                # A point far round the circle would look near, and the sensor blind to the angle.
                for slot in space.confined:
                    if space.periods[slot] > 0 and reach * abs(root[j, slot]) > space.periods[slot] / 4:
                        reach = space.periods[slot] / 4 / abs(root[j, slot])
            self.reaches[j] = reach
            for i in range(size):
                self.points[i, 1 + j] = mean[i] + reach * root[j, i]
                self.points[i, 1 + size + j] = mean[i] - reach * root[j, i]

    @compiled
    def take_differences(self, root: Matrix) -> None:
        conditional, rule, size = self.conditional, self.rule, len(root)
        values, part = conditional.values, conditional.part
        if conditional.failures:
            self.reflect_failures()
        for i in range(part.size):
            self.value[i], self.shift[i] = values[i, 0], 0.0
        for j in range(size):
            reach = self.reaches[j]
            odd, even, share = 0.5 / reach, 0.5 / rule.spreads[j], 1 / rule.spreads[j]
            for i in range(part.size):
                up, down = values[i, 1 + j] - values[i, 0], values[i, 1 + size + j] - values[i, 0]
                if part.periods[i] > 0:
                    # A transition carries an angle's own offset along, however wide that is.
                    own = 0.0 if part.is_sensor else reach * root[j, i]
                    up, down = own + wrap(up - own, part.periods[i]), wrap(down + own, part.periods[i]) - own
                self.slopes[j, i], self.bends[j, i] = (up - down) * odd, (up + down) * even
                self.shift[i] += self.bends[j, i] * share
        for j in range(size):
            share = rule.recentring / rule.spreads[j]
            for i in range(part.size):
                self.residuals[j, i] = self.bends[j, i] - share * self.shift[i]
        if not rule.shifts_mean:
            fill(self.shift, 0.0)

    @compiled
    def reflect_failures(self) -> None:
        """A failed point mirrors its partner through the centre, which is exact where the function is linear."""
        values, failed, size = self.conditional.values, self.conditional.failed, len(self.points)
        for point in range(1, 2 * size + 1):
            partner = point + size if point <= size else point - size
            if failed[0] or (failed[point] and failed[partner]):
                self.conditional.give_up()
            if failed[point]:
                for i in range(len(values)):
                    values[i, point] = 2 * values[i, 0] - values[i, partner]

    @compiled
    def variance(self, i: int) -> float:
        """Of one output, without the noise."""
        result = 0.0
        for j in range(len(self.slopes)):
            result += self.slopes[j, i] ** 2 + self.residuals[j, i] ** 2
        return result
