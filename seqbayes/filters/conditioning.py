"""The Kalman update for one sensor, repeated where a single straight line will not do.

Write the unknowns as `mean + root.T @ z`, so that the prediction is z ~ N(0, I). One pass rotates

    [ noise root   0 ]         [ innovation root   gain ]
    [ slopes       I ]   into  [ 0                 T    ]
    [ residuals    0 ]         [ 0                 0    ]

and the posterior is z ~ N(gain.T @ whitened innovation, T.T @ T). Where the sensor curves, the line is fitted
again over that posterior and the *prediction* is updated with it, until the two agree: posterior linearisation.
Student-t noise is reweighted in the same passes, by variational Bayes.
"""

import math

import numpy as np

from seqbayes.errors import DataError
from seqbayes.filters.linearisation import Linearisation
from seqbayes.kernels.compiled import PaddedMatrix, PaddedVector, Struct, Vector, compiled, interpreted
from seqbayes.kernels.products import combine, copy, set_identity
from seqbayes.kernels.roots import solve, unwhiten, whiten
from seqbayes.kernels.rotations import Stack, triangularise
from seqbayes.kernels.vectors import assign, dot, fill, wrap
from seqbayes.model.noise import LOG_NORMAL, STUDENT_T
from seqbayes.model.row import Row
from seqbayes.model.sampling import LOG_ROOT_TWO_PI, reweight_student

STRAIGHT = 0.01  # a line is good if it errs by less than this, squared, in units of the noise
STRONG = 10.0  # an update is strong if the prediction's variance is this many times the noise's
SETTLED = 1e-4  # the passes end when one moves the belief less than this, squared, in units of its spread
PINNED = 1e-6  # of the prediction's spread
ROUNDING = 1e-13


class Conditioner(Struct):
    line: Linearisation
    most_passes: int
    count: int  # of the values that are not missing; the vectors below hold those alone
    y: Vector
    innovation: Vector
    expected: Vector
    precisions: Vector  # of the noise; negative where there is none
    floors: Vector  # the variances that rounding alone could give
    top: PaddedMatrix
    stack: Stack
    gain: PaddedMatrix
    origin: PaddedVector
    shift: PaddedVector  # the latest pass's posterior of z
    shrink: PaddedMatrix
    guess: Vector  # the Gaussian in z over which the line is fitted
    guess_root: PaddedMatrix
    move: Vector
    last_move: Vector
    mean: PaddedVector  # the same Gaussian, in the unknowns
    root: PaddedMatrix
    made_for: int  # the version of the line for which the rotations need not be repeated
    log_constant: float
    nis: float
    passes: int
    log_likelihood: float

    def __init__(self, line: Linearisation, most_passes: int) -> None:
        self.line, self.most_passes, self.made_for = line, most_passes, -1
        size, outputs = line.slopes.shape
        self.y, self.innovation, self.expected, self.precisions, self.floors = np.empty((5, outputs))
        self.top, self.stack = np.zeros((outputs, outputs)), Stack(line.height, outputs)
        self.guess, self.move, self.last_move = np.zeros((3, size))
        self.gain = np.zeros((outputs, size))
        self.origin = self.shift = self.mean = np.zeros(size)
        self.shrink = self.guess_root = self.root = np.zeros((size, size))

    @compiled
    def select(self, y: Vector) -> int:
        """Take this sensor's values from a row's, and count them."""
        part, present = self.line.conditional.part, self.line.conditional.present
        self.count = part.select(y, present)
        for k in range(self.count):
            value = y[part.first + present[k]]
            self.y[k] = math.log(value) if part.family == LOG_NORMAL else value
        return self.count

    @compiled
    def condition(self, mean: PaddedVector, root: PaddedMatrix, row: Row) -> None:
        """Find the posterior of z, `nis` and `log_likelihood`, given a line already fitted to the prediction."""
        line = self.line
        self.passes = 1
        self.update_prediction()
        if self.most_passes > 1 and (not line.affine or line.conditional.part.family == STUDENT_T):
            self.iterate(mean, root, row)

    @compiled
    def iterate(self, mean: PaddedVector, root: PaddedMatrix, row: Row) -> None:
        line, size = self.line, len(mean)
        bend, strength = self.measure_line()
        doubtful = bend >= STRAIGHT or line.conditional.part.family == STUDENT_T
        if not doubtful and strength < STRONG:
            return
        assign(self.guess, self.shift)
        copy(self.shrink, self.guess_root)
        fill(self.last_move, 0.0)
        damping, last_distance, least = 1.0, np.inf, 0.0
        for k in range(self.count):  # an exact sensor leaves no width over which to fit the next line
            least = PINNED if self.precisions[k] < 0 else least
        while self.passes < self.most_passes:
            for j in range(size):
                self.guess_root[j, j] = max(self.guess_root[j, j], least)
            unwhiten(self.guess, self.guess_root, mean, root, self.mean, self.root)
            # An odd function has no bend about its centre, so a strong update is checked where it lands.
            if not doubtful and self.holds_at_guess(row):
                return
            if doubtful:
                line.fit(self.mean, self.root, row)
            if self.guess_is_too_narrow():
                return
            self.passes, doubtful = self.passes + 1, True
            self.update_prediction()

            distance = self.distance_from_guess(least)
            if distance < SETTLED:
                return
            # Passes swing when their points straddle a fold of the sensor: go less far, with points closer in.
            swings = dot(self.move, self.last_move) < 0 and distance > last_distance / 4
            damping = max(damping / 2, 1 / 16) if swings else min(2 * damping, 1.0)
            narrowing = 1 / 4 if swings and distance > 100 * SETTLED else 1.0
            assign(self.last_move, self.move)
            last_distance = distance
            for j in range(size):
                self.guess[j] += damping * (self.shift[j] - self.guess[j])
                for i in range(j, size):
                    self.guess_root[j, i] += damping * (self.shrink[j, i] - self.guess_root[j, i])
                    self.guess_root[j, i] *= narrowing

    @compiled
    def update_prediction(self) -> None:
        """One pass, from the line as it now stands."""
        line, top, count = self.line, self.top, self.count
        present, periods = line.conditional.present, line.conditional.part.periods
        for k in range(count):
            j = present[k]
            self.innovation[k] = wrap(self.y[k] - line.value[j], periods[j]) - line.shift[j]
        if self.made_for != line.version or count < len(top):
            self.rotate()
        self.nis = whiten(top, self.innovation, count)
        self.log_likelihood = self.log_constant - self.nis / 2
        for k in range(count):
            if top[k, k] == 0:
                scale = abs(self.y[k]) + math.sqrt(line.variance(present[k]))
                if abs(self.innovation[k]) > 1e-8 * scale:
                    self.refuse_contradiction(present[k])
        combine(self.origin, 1.0, self.innovation, self.gain, 0, count, self.shift)

    @compiled
    def rotate(self) -> None:
        """Set `top`, `gain`, `shrink` and `log_constant`."""
        line, top, rows, count, shrink = self.line, self.top, self.stack.rows, self.count, self.shrink
        log_constant = self.set_noise()
        line.stack(count, rows)
        if self.passes > 1:  # the line was fitted in the guess's coordinates
            solve(self.guess_root, rows)
            for j in range(len(shrink)):
                for k in range(count):
                    self.innovation[k] += rows[j, k] * self.guess[j]
        set_identity(shrink)
        triangularise(self.stack, top, rows, count, self.floors, self.gain, shrink)

        repeatable, product = line.remembers and count == len(top), 1.0
        for k in range(count):
            repeatable &= self.precisions[k] >= 0  # the floor under an exact reading moves with the mean
            if top[k, k] != 0:
                log_constant, product = log_constant - LOG_ROOT_TWO_PI, product * top[k, k]
            if not 1e-100 < product < 1e100:  # one logarithm serves as many pivots as can be multiplied
                log_constant, product = log_constant - math.log(product), 1.0
        self.log_constant, self.made_for = log_constant - math.log(product), line.version if repeatable else -1

    @compiled
    def set_noise(self) -> float:
        """Start `top` from the noise's root; returns what its family adds to a Gaussian log-likelihood."""
        line, top, conditional = self.line, self.top, self.line.conditional
        line.noise_root(self.count, top)
        correction = 0.0
        for k in range(self.count):
            j = conditional.present[k]
            if conditional.part.family == LOG_NORMAL:
                correction -= self.y[k]
            elif conditional.part.family == STUDENT_T and top[k, k] > 0:
                square = self.innovation[k] ** 2 + line.variance(j)
                top[k, k], term = reweight_student(top[k, k], conditional.df(j, 0), square)
                correction += term
            self.precisions[k] = 1 / top[k, k] ** 2 if top[k, k] > 0 else -1.0
            # An exact reading of what is known exactly has slopes of mere rounding, which must not inform.
            self.floors[k] = ROUNDING**2 * (line.value[j] ** 2 + line.variance(j))
        return correction

    @compiled
    def precision(self, k: int) -> float:
        """Of the noise; an exact sensor is held to a millionth of the prediction's spread."""
        if self.precisions[k] >= 0:
            return self.precisions[k]
        variance = self.line.variance(self.line.conditional.present[k])
        return 1e12 / variance if variance > 0 else 0.0

    @compiled
    def measure_line(self) -> tuple[float, float]:
        """How far the sensor bends and how far it slopes, squared, in units of the noise."""
        line, bend, strength = self.line, 0.0, 0.0
        for k in range(self.count):
            i, precision = line.conditional.present[k], self.precision(k)
            bend, strength = bend + precision * line.bending[i], strength + precision * line.strengths[i]
        return bend, strength

    @compiled
    def holds_at_guess(self, row: Row) -> bool:
        """Fit the line anew, and say whether the old one foretold its value."""
        line, present, periods = self.line, self.line.conditional.present, self.line.conditional.part.periods
        for k in range(self.count):
            self.precisions[k] = self.precision(k)
            self.expected[k] = line.value[present[k]]
            for j in range(len(self.guess)):
                self.expected[k] += line.slopes[j, present[k]] * self.guess[j]
        line.fit(self.mean, self.root, row)
        error = 0.0
        for k in range(self.count):
            error += self.precisions[k] * wrap(line.value[present[k]] - self.expected[k], periods[present[k]]) ** 2
        return error < STRAIGHT

    @compiled
    def guess_is_too_narrow(self) -> bool:
        """Whether along some axis that the data have pinned down, the line's points differ by mere rounding."""
        line, present = self.line, self.line.conditional.present
        for j in range(len(self.guess)):
            resolved = False
            for k in range(self.count):
                resolved |= abs(line.slopes[j, present[k]]) > ROUNDING * abs(line.value[present[k]])
            resolved &= self.root[j, j] > ROUNDING * abs(self.mean[j])
            if not self.guess_root[j, j] > (ROUNDING**2 if resolved else PINNED):
                return True
        return False

    @compiled
    def distance_from_guess(self, least: float) -> float:
        """How far the latest posterior is from the guess, in mean and in width; sets `move`."""
        widening = 0.0
        for j in range(len(self.guess)):
            self.move[j] = self.shift[j] - self.guess[j]
            widening += (max(self.shrink[j, j], least) / self.guess_root[j, j] - 1) ** 2
        return whiten(self.guess_root, self.move, len(self.move)) + widening

    @interpreted
    def refuse_contradiction(self, component: int) -> None:
        raise DataError(
            f"{self.line.conditional.part.name} has no noise, and its value number {component + 1} contradicts "
            "what is already known exactly; give the sensor or the transition some noise"
        )
