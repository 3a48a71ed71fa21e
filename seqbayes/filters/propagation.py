"""Carrying a Gaussian through the transition: forward to predict, and back again to smooth.

For Rauch, Tung and Striebel's backward step, the joint root of the next state x′ and the present one x is made
triangular, [[A, B], [0, C]], so that for independent standard normal w and u

    x′ = m′ + Aᵀw,    x = m + Bᵀw + Cᵀu.

Later observations bear on x′ alone. So the smoothed x′ says what w is, and u stays as it was.
"""

import numpy as np

from seqbayes.filters.linearisation import Linearisation
from seqbayes.kernels.compiled import PaddedMatrix, PaddedVector, Struct, Vector, compiled
from seqbayes.kernels.products import clear, column_squares, combine, copy, multiply
from seqbayes.kernels.roots import EPSILON, solve
from seqbayes.kernels.rotations import Stack, triangularise
from seqbayes.kernels.vectors import wrap
from seqbayes.model.row import Row

_ROUNDING = 64 * EPSILON


class Propagator(Struct):
    line: Linearisation
    stack: Stack
    predicted: PaddedMatrix  # the root that came of this version of the line
    made_for: int
    back: Stack
    ahead: PaddedMatrix  # A
    gain: PaddedMatrix  # B, and then A⁻¹B
    rest: PaddedMatrix  # C
    floors: PaddedVector  # for each component of x′, the variance that rounding alone could give it
    deviation: Vector

    def __init__(self, line: Linearisation) -> None:
        size = len(line.slopes)
        self.line, self.stack, self.back = line, Stack(line.height, size), Stack(2 * size, size)
        self.predicted = self.ahead = self.gain = self.rest = np.zeros((size, size))
        self.floors = self.deviation = np.zeros(size)

    @compiled
    def carry_forward(self, mean: PaddedVector, root: PaddedMatrix, row: Row) -> None:
        line = self.line
        line.fit(mean, root, row)
        if self.made_for == line.version:
            copy(self.predicted, root)
        else:
            self.lay_out(root, root)
            self.stack.absorb_into(root, len(mean))
            if line.remembers:
                copy(root, self.predicted)
                self.made_for = line.version
        for i in range(len(line.value)):
            mean[i] = line.value[i] + line.shift[i]

    @compiled
    def lay_out(self, root: PaddedMatrix, noise: PaddedMatrix) -> None:
        """Fill the stack, and set `noise` to the noise's root; together they make up the covariance of x′."""
        line, rows, states = self.line, self.stack.rows, len(self.line.value)
        line.stack(states, rows)
        for j in range(len(root) if states < len(root) else 0):
            for i in range(states, len(root)):
                rows[j, i] = root[j, i]
        clear(noise, 0, len(noise))
        line.conditional.kalman_root(line.weights, states, noise)

    @compiled
    def find_gain(self, mean: PaddedVector, root: PaddedMatrix, predicted: Vector, row: Row) -> None:
        """From the filtered belief, and the mean that was predicted from it."""
        size, floors, rest = len(mean), self.floors, self.rest
        self.line.fit(mean, root, row)
        self.lay_out(root, self.ahead)
        # Where x′ cannot vary it says nothing of x, and dividing by what rounding left would say a lot.
        column_squares(self.stack.rows, floors)
        for i in range(size):
            floors[i] = (_ROUNDING * (np.sqrt(floors[i]) + abs(predicted[i]))) ** 2
        copy(root, rest)
        triangularise(self.stack, self.ahead, self.stack.rows, size, floors, self.gain, rest)
        solve(self.ahead, self.gain)

    @compiled
    def carry_back(self, filtered: PaddedVector, predicted: Vector, mean: PaddedVector, root: PaddedMatrix) -> None:
        """Turn the smoothed `mean` and `root` of x′ into those of x."""
        size, periods = len(mean), self.line.conditional.space.periods
        for i in range(size):
            self.deviation[i] = wrap(mean[i] - predicted[i], periods[i])
        combine(filtered, 1.0, self.deviation, self.gain, 0, size, mean)
        multiply(root, self.gain, False, self.back.rows)
        copy(self.rest, self.back.rows[size:])
        clear(root, 0, size)
        self.back.absorb_into(root, size)
