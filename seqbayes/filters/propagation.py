"""Carrying a Gaussian through the transition: forward to predict, and back again to smooth.

For Rauch, Tung and Striebel's backward step, write the filtered state as x = m + Sᵀz. The joint root of the next
state x′ and of z is made triangular, [[A, B], [0, C]], so that for independent standard normal w and u

    x′ = m′ + Aᵀw,    z = Bᵀw + Cᵀu.

Later observations bear on x′ alone. So they say what w is, and u stays as it was. The filter's updates give w
itself. Finding it from x′ would divide by A, which magnifies rounding wherever motion without noise contracts.
"""

import numpy as np

from seqbayes.filters.gaussian_belief import GaussianBelief
from seqbayes.filters.linearisation import Linearisation
from seqbayes.kernels.compiled import PaddedMatrix, PaddedVector, Struct, Vector, compiled
from seqbayes.kernels.products import column_squares, combine, copy, multiply, set_identity
from seqbayes.kernels.roots import EPSILON, solve, unwhiten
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
    gain: PaddedMatrix  # B
    rest: PaddedMatrix  # C, and then the smoothed root of z
    floors: PaddedVector  # for each component of x′, the variance that rounding alone could give it
    origin: PaddedVector
    z_mean: PaddedVector

    def __init__(self, line: Linearisation) -> None:
        size = len(line.slopes)
        self.line, self.stack, self.back = line, Stack(line.height, size), Stack(size, size)
        self.predicted = self.ahead = self.gain = self.rest = np.zeros((size, size))
        self.floors = self.origin = self.z_mean = np.zeros(size)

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
        line.noise_root(states, noise)

    @compiled
    def carry_back(self, filtered: GaussianBelief, later: GaussianBelief, row: Row) -> None:
        """Turn the smoothed belief about x′ into that about x."""
        size, stack, back, gain, rest = len(filtered.mean), self.stack, self.back, self.gain, self.rest
        self.line.fit(filtered.mean, filtered.root, row)
        self.lay_out(filtered.root, self.ahead)
        knows_w = later.standardised and later.steps == filtered.steps + 1  # a detour takes a step more
        if not knows_w:
            self.measure_from_prediction(filtered.mean, later)
        set_identity(rest)
        triangularise(stack, self.ahead, stack.rows, size, self.floors[: 0 if knows_w else size], gain, rest)
        if not knows_w:
            solve(self.ahead, gain)

        combine(self.origin, 1.0, later.shift, gain, 0, size, self.z_mean)
        multiply(later.shrink, gain, False, back.rows)
        back.absorb_into(rest, size)
        unwhiten(self.z_mean, rest, filtered.mean, filtered.root, later.mean, later.root)
        unwhiten(self.z_mean, rest, filtered.shift, filtered.shrink, later.shift, later.shrink)
        later.steps, later.standardised = filtered.steps, filtered.standardised

    @compiled
    def measure_from_prediction(self, filtered: Vector, later: GaussianBelief) -> None:
        """Put Aᵀw in the place of w, and set the floors.

        Where x′ cannot vary it says nothing of x, and dividing by what rounding left would say a lot.
        """
        line, space = self.line, self.line.conditional.space
        column_squares(self.stack.rows, self.floors)
        for i in range(len(filtered)):
            predicted = space.confine_value(i, line.value[i] + line.shift[i]) if i < space.states else filtered[i]
            later.shift[i] = wrap(later.mean[i] - predicted, space.periods[i])
            self.floors[i] = (_ROUNDING * (np.sqrt(self.floors[i]) + abs(predicted))) ** 2
        copy(later.root, later.shrink)
