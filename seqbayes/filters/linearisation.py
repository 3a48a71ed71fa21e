"""The best straight line through a transition or sensor, over a Gaussian belief."""

import math

import numpy as np

from seqbayes.filters.derivatives import Derivatives
from seqbayes.kernels.compiled import (
    Matrix,
    PaddedMatrix,
    PaddedVector,
    Struct,
    Vector,
    compiled,
    flat,
    interpreted,
)
from seqbayes.kernels.compiled.addresses import call_compiled
from seqbayes.kernels.moments import wrapped
from seqbayes.kernels.products import clear, column_squares, combine, copy, copy_columns, multiply
from seqbayes.kernels.random import Random
from seqbayes.kernels.roots import agree
from seqbayes.kernels.unscented import SigmaRule
from seqbayes.kernels.vectors import wrap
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
    tangent: bool  # if so, `shift`, the residuals and the bends stay zero
    affine: bool  # whether the line is the same over any belief
    remembers: bool  # whether to look out for the same root as last time, `basis`, which gives the same slopes
    basis: PaddedMatrix
    version: int  # changes with the slopes or the noise
    watch: Watch
    jacobian: Function  # if affine
    entries: Matrix  # its values
    derivatives: Derivatives  # if a tangent to a curve
    gradients: PaddedMatrix  # of either, unknowns × outputs
    points: Matrix
    weights: Vector
    reaches: Vector  # the spread used along each axis
    odds: Vector  # half their reciprocals
    offsets: Vector  # of the mean from where a tangent touches
    touch: PaddedVector  # the function's value there
    value: PaddedVector
    shift: Vector
    strengths: PaddedVector  # for each output, the sum of its squared slopes
    slopes: PaddedMatrix  # unknowns × outputs, like the residuals
    residuals: PaddedMatrix
    leftovers: Vector  # the sums of the squared residuals, and of the squared bends
    bending: Vector
    noise: PaddedMatrix  # the root of a noise that is the same for any belief
    noise_version: int
    height: int  # of the slopes and any residuals, stacked
    no_rng: Random

    def __init__(self, model: BoundModel, part: Part, rule: SigmaRule | None) -> None:
        function, size = part.function, model.size
        additive = part.family in (NO_NOISE, GAUSSIAN, STUDENT_T) and part.spread.shared and part.df.shared
        self.affine = additive and not model.space.quantiles.size and bool(function.affine)
        self.tangent, self.rule = self.affine or rule is None, rule or _NO_RULE
        self.weights = np.ones(1) if self.tangent else self.rule.weights
        self.conditional = Conditional(part, model.space, len(self.weights))
        self.points, self.no_rng = np.empty((size, len(self.weights))), NO_RNG
        self.reaches, self.odds, self.offsets = np.empty((3, size))
        if self.affine:  # drawn through the origin, or the nearest point that the bounds allow
            self.points[:, 0] = np.clip(0.0, model.space.lower, model.space.upper)
        self.jacobian = function.jacobian(size) if self.affine else function
        self.derivatives = Derivatives(self.conditional) if self.tangent and not self.affine else _NO_DERIVATIVES
        self.entries = np.empty((part.size * size * self.affine, 1))
        self.watch = Watch(np.concatenate([each.row_slots for each in part.functions]))
        self.shift, self.leftovers, self.bending = np.zeros((3, part.size))
        self.touch = self.value = self.strengths = self.shift
        self.slopes = self.residuals = self.gradients = np.zeros((size, part.size))
        self.basis = np.zeros((size * self.affine,) * 2)
        self.noise, self.noise_version = np.zeros((part.size if part.is_sensor else size,) * 2), -1
        self.height = size * (1 if self.tangent else 2)

    @compiled
    def fit(self, mean: Vector, root: PaddedMatrix, row: Row) -> None:
        if self.tangent:
            self.follow_tangent(mean, root, row)
            return
        self.version += 1
        if len(self.rule.corners):
            self.fit_simplex(mean, root, row)
            return
        self.place_sigma_points(mean, root)
        self.conditional.at(self.points, row, self.no_rng)
        self.conditional.centre_for_kalman()
        self.take_differences(root)

    @compiled
    def follow_tangent(self, mean: Vector, root: PaddedMatrix, row: Row) -> None:
        conditional, point, size = self.conditional, flat(self.points), len(mean)
        as_before = False
        if not self.affine:
            call_compiled(self.derivatives.take_at, (self.derivatives, mean, root, row, self.points))
            self.take_tangent(flat(self.derivatives.values))
        elif self.watch.notices(row.values):  # an affine function's line changes only with the row
            conditional.at(self.points, row, self.no_rng)
            self.jacobian.evaluate(self.points, row.values, self.no_rng, self.entries)
            self.take_tangent(flat(self.entries))
            self.watch.settled = True
        elif self.remembers:
            as_before = agree(root, self.basis, 0.0)
        for k in range(size):
            self.offsets[k] = mean[k] - point[k]
        combine(self.touch, 1.0, self.offsets, self.gradients, 0, size, self.value)
        if not as_before:
            multiply(root, self.gradients, False, self.slopes)
            column_squares(self.slopes, self.strengths)
            self.version += 1
            if self.remembers:
                copy(root, self.basis)
        if conditional.part.family == POISSON or conditional.part.family == NEGATIVE_BINOMIAL:
            # A count's variance follows its mean, which averages 0.4 of the spread even for a belief centred on
            # zero. Taken at that centre alone it would vanish, and the count would pass for exact.
            for i in range(len(self.value)):
                conditional.values[i, 0] = max(conditional.values[i, 0], 0.4 * math.sqrt(self.variance(i)))

    @compiled
    def take_tangent(self, derivatives: Vector) -> None:
        size = len(self.gradients)
        for i in range(len(self.touch)):
            self.touch[i] = self.conditional.values[i, 0]
            for k in range(size):
                self.gradients[k, i] = derivatives[i * size + k]

    @interpreted
    def fit_simplex(self, mean: Vector, root: Matrix, row: Row) -> None:
        """A line passes through all N + 1 points, so it leaves no residuals."""
        conditional, part, size = self.conditional, self.conditional.part, len(mean)
        offsets = root[:, :size].T @ self.rule.corners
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
        self.slopes[:] = self.rule.corners @ changes.T / (size + 1)
        self.strengths[:], self.bending[:] = (self.slopes**2).sum(axis=0), self.shift**2

    @compiled
    def place_sigma_points(self, mean: Vector, root: Matrix) -> None:
        space, size, reaches = self.conditional.space, len(mean), self.reaches
        for j in range(size):
            reach = self.rule.spreads[j]
            if self.conditional.part.is_sensor:
                # A point far round the circle would look near, and the sensor blind to the angle.
                for slot in space.confined:
                    if space.periods[slot] > 0 and reach * abs(root[j, slot]) > space.periods[slot] / 4:
                        reach = space.periods[slot] / 4 / abs(root[j, slot])
            reaches[j], self.odds[j] = reach, 0.5 / reach
        for i in range(size):
            points, centre = self.points[i], mean[i]
            points[0] = centre
            for j in range(size):
                step = reaches[j] * root[j, i]
                points[1 + j], points[1 + size + j] = centre + step, centre - step

    @compiled
    def take_differences(self, root: Matrix) -> None:
        conditional, rule, size = self.conditional, self.rule, len(root)
        part, slopes, bends, odds, shares = conditional.part, self.slopes, self.residuals, self.odds, rule.shares
        if conditional.failures:
            self.reflect_failures()
        for i in range(part.size):
            values, period = conditional.values[i], part.periods[i]
            centre, shift, strength, bending, leftover = values[0], 0.0, 0.0, 0.0, 0.0
            for j in range(size):
                up, down = values[1 + j] - centre, values[1 + size + j] - centre
                if period > 0:
                    # A transition carries an angle's own offset along, however wide that is.
                    own = 0.0 if part.is_sensor else self.reaches[j] * root[j, i]
                    up, down = own + wrap(up - own, period), wrap(down + own, period) - own
                slopes[j, i] = slope = (up - down) * odds[j]
                bends[j, i] = bend = (up + down) * 0.5 * shares[j]
                shift, strength, bending = shift + bend * shares[j], strength + slope**2, bending + bend**2
            recentred = rule.recentring * shift
            for j in range(size):
                bends[j, i] = residual = bends[j, i] - recentred * shares[j]  # now it is one of `residuals`
                leftover += residual**2
            self.value[i], self.shift[i] = centre, shift if rule.shifts_mean else 0.0
            self.strengths[i], self.bending[i], self.leftovers[i] = strength, bending, leftover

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
        return self.strengths[i] + self.leftovers[i]

    @compiled
    def stack(self, count: int, rows: PaddedMatrix) -> None:
        """Fill `rows` with the slopes above the residuals, of the first `count` outputs that are `present`."""
        present, size = self.conditional.present[:count], len(self.slopes)
        for lower in range(1 if self.tangent else 2):
            source, target = (self.residuals, rows[size:]) if lower else (self.slopes, rows)
            if count == len(self.value) and source.shape[1] == rows.shape[1]:
                copy(source, target)
            else:
                copy_columns(source, present, target)

    @compiled
    def noise_root(self, count: int, out: PaddedMatrix) -> None:
        """Of the first `count` outputs that are `present`, with zeros around it."""
        part = self.conditional.part
        lasting = part.family == GAUSSIAN and part.spread.shared and count == part.size
        if lasting and self.noise_version == part.spread.version:
            copy(self.noise, out)
            return
        clear(out, 0, count if part.is_sensor else len(out))
        self.conditional.kalman_root(self.weights, count, out)
        if lasting:
            copy(out, self.noise)
            self.noise_version = part.spread.version
