"""The best straight line through a transition or sensor, over a Gaussian belief."""

import math

import numpy as np

from seqbayes.filters.derivatives import Derivatives
from seqbayes.kernels.compiled import Matrix, Struct, Vector, compiled, flat, interpreted
from seqbayes.kernels.compiled.addresses import call_compiled
from seqbayes.kernels.moments import wrapped
from seqbayes.kernels.random import Random
from seqbayes.kernels.unscented import SigmaRule
from seqbayes.kernels.vectors import combine, fill, wrap
from seqbayes.model.bound import BoundModel
from seqbayes.model.conditional import Conditional
from seqbayes.model.noise import GAUSSIAN, NEGATIVE_BINOMIAL, NO_NOISE, POISSON, STUDENT_T
from seqbayes.model.part import Part
from seqbayes.model.row import Row
from seqbayes.tracing.function import NO_RNG, Function
from seqbayes.tracing.watch import Watch

_NO_RULE, _NO_DERIVATIVES = SigmaRule.__new__(SigmaRule), Derivatives.__new__(Derivatives)


class Linearisation(Struct):
    """For unknowns `mean + root.T @ z` the function is about `value + shift + slopes.T @ z`.

    What that leaves out has the covariance `residuals.T @ residuals`. An affine function's slopes come from its
    exact derivatives, and any other's from sigma points; `kernels.unscented` has the algebra. Without a `rule`
    for those, the line is the tangent at the mean.
    """

    conditional: Conditional
    rule: SigmaRule
    tangent: bool  # if so, `shift`, `bends` and `residuals` stay zero
    affine: bool  # whether the line is the same over any belief
    watch: Watch
    jacobian: Function  # if affine
    entries: Matrix  # its values
    derivatives: Derivatives  # if a tangent to a curve
    gradients: Matrix  # of either, unknowns × outputs
    points: Matrix
    weights: Vector
    reaches: Vector  # the spread used along each axis
    offsets: Vector  # of the mean from where a tangent touches
    value: Vector
    shift: Vector
    slopes: Matrix  # unknowns × outputs, like the next two
    bends: Matrix
    residuals: Matrix
    no_rng: Random

    def __init__(self, model: BoundModel, part: Part, rule: SigmaRule | None) -> None:
        function, size = part.function, model.size
        additive = part.family in (NO_NOISE, GAUSSIAN, STUDENT_T) and part.spread.shared and part.df.shared
        self.affine = additive and not model.space.quantiles.size and bool(function.affine)
        self.tangent, self.rule = self.affine or rule is None, rule or _NO_RULE
        self.weights = np.ones(1) if self.tangent else self.rule.weights
        self.conditional = Conditional(part, model.space, len(self.weights))
        self.points, self.no_rng = np.empty((size, len(self.weights))), NO_RNG
        self.reaches, self.offsets = np.empty((2, size))
        if self.affine:  # drawn through the origin, or the nearest point that the bounds allow
            self.points[:, 0] = np.clip(0.0, model.space.lower, model.space.upper)
        self.jacobian = function.jacobian(size) if self.affine else function
        self.derivatives = Derivatives(self.conditional) if self.tangent and not self.affine else _NO_DERIVATIVES
        self.entries = np.empty((part.size * size * self.affine, 1))
        self.watch = Watch(np.concatenate([each.row_slots for each in part.functions]))
        self.value, self.shift = np.zeros((2, part.size))
        self.slopes, self.bends, self.residuals, self.gradients = np.zeros((4, size, part.size))

    @compiled
    def fit(self, mean: Vector, root: Matrix, row: Row) -> None:
        if self.tangent:
            self.follow_tangent(mean, root, row)
            return
        if len(self.rule.corners):
            self.fit_simplex(mean, root, row)
            return
        self.place_sigma_points(mean, root)
        self.conditional.at(self.points, row, self.no_rng)
        self.conditional.centre_for_kalman()
        self.take_differences(root)

    @compiled
    def follow_tangent(self, mean: Vector, root: Matrix, row: Row) -> None:
        conditional, point, size = self.conditional, flat(self.points), len(mean)
        if not self.affine:
            call_compiled(self.derivatives.take_at, (self.derivatives, mean, root, row, self.points))
            _transpose(flat(self.derivatives.values), self.gradients)
        elif self.watch.notices(row.values):  # an affine function's line changes only with the row
            conditional.at(self.points, row, self.no_rng)
            self.jacobian.evaluate(self.points, row.values, self.no_rng, self.entries)
            _transpose(flat(self.entries), self.gradients)
            self.watch.settled = True
        for k in range(size):
            self.offsets[k] = mean[k] - point[k]
            combine(root[k], self.gradients, k, size, 0, self.slopes[k])
        combine(self.offsets, self.gradients, 0, size, 0, self.value)
        for i in range(len(self.value)):
            self.value[i] += conditional.values[i, 0]
        if conditional.part.family == POISSON or conditional.part.family == NEGATIVE_BINOMIAL:
            # A count's variance follows its mean, which averages 0.4 of the spread even for a belief centred on
            # zero. Taken at that centre alone it would vanish, and the count would pass for exact.
            for i in range(len(self.value)):
                conditional.values[i, 0] = max(conditional.values[i, 0], 0.4 * math.sqrt(self.variance(i)))

    @interpreted
    def fit_simplex(self, mean: Vector, root: Matrix, row: Row) -> None:
        """A line passes through all N + 1 points, so it leaves no residuals."""
        conditional, part, size = self.conditional, self.conditional.part, len(mean)
        offsets = root.T @ self.rule.corners
        self.points[:, 0], self.points[:, 1:] = mean, mean[:, None] + offsets
        conditional.at(self.points, row, self.no_rng)
        if conditional.failures:
            conditional.give_up()
        conditional.centre_for_kalman()
        values, own = (
            conditional.values,
            0.0 if part.is_sensor else offsets[: part.size] * (part.periods[:, None] > 0),
        )
        changes = own + wrapped(values[:, 1:] - values[:, :1] - own, part.periods)
        self.value[:], self.shift[:] = values[:, 0], changes.mean(axis=1)
        self.slopes[:], self.bends[:] = self.rule.corners @ changes.T / (size + 1), self.shift / math.sqrt(size)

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


@compiled
def _transpose(entries: Vector, out: Matrix) -> None:
    for k in range(len(out)):
        for i in range(out.shape[1]):
            out[k, i] = entries[i * len(out) + k]
