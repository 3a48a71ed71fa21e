"""One backward step of the Rauch-Tung-Striebel smoother, in square-root form.

The joint root of the next state x′ and the present one x is made triangular, [[A, B], [0, C]], so that for
independent standard normal w and u

    x′ = m′ + Aᵀw,    x = m + Bᵀw + Cᵀu.

Later observations bear on x′ alone. So the smoothed x′ says what w is, and u stays as it was.
"""

import numpy as np

from seqbayes.filters.linearisation import Linearisation
from seqbayes.kernels.compiled import Matrix, Struct, Vector, compiled, flat
from seqbayes.kernels.roots import EPSILON, absorb, eliminate, whiten
from seqbayes.kernels.vectors import add_multiple, fill, wrap
from seqbayes.model.row import Row

_ROUNDING = 64 * EPSILON


class RauchTungStriebel(Struct):
    line: Linearisation
    joint: Matrix
    rows: Matrix
    floors: Vector  # for each component of x′, the spread that rounding alone could give it
    draw: Vector

    def __init__(self, line: Linearisation) -> None:
        size = len(line.slopes)
        self.line, self.floors, self.draw = line, np.empty(size), np.empty(size)
        self.joint, self.rows = np.empty((2, 2 * size, 2 * size))

    @compiled
    def factorise_step(self, mean: Vector, root: Matrix, predicted: Vector, row: Row) -> None:
        """Set `joint`, from the filtered belief and the mean that was predicted from it."""
        line, joint, size, states = self.line, self.joint, len(mean), self.line.conditional.space.states
        rows = self.rows[: size if line.tangent else 2 * size]
        line.fit(mean, root, row)
        fill(flat(joint), 0.0)
        fill(flat(rows), 0.0)
        line.conditional.kalman_root(line.weights, states, joint)
        for j in range(size):
            for i in range(size):
                rows[j, i] = line.slopes[j, i] if i < states else root[j, i]
                rows[j, size + i] = root[j, i]
            for i in range(0 if line.tangent else states):
                rows[size + j, i] = line.residuals[j, i]
        for i in range(size):
            self.floors[i] = _ROUNDING * (_length(rows, i) + abs(predicted[i]))
        for i in range(size):
            # Where x′ cannot vary it says nothing of x, and dividing by what rounding left would say a lot.
            if joint[i, i] == 0 and _length(rows, i) <= self.floors[i]:
                for j in range(len(rows)):
                    rows[j, i] = 0.0
            eliminate(joint, rows, i, 2 * size)
        for i in range(size, 2 * size):
            eliminate(joint, rows, i, 2 * size)

    @compiled
    def carry_back(self, filtered: Vector, predicted: Vector, mean: Vector, root: Matrix) -> None:
        """Turn the smoothed `mean` and `root` of x′ into those of x."""
        size, periods = len(mean), self.line.conditional.space.periods
        rows = self.rows[:size]
        for i in range(size):
            self.draw[i] = wrap(mean[i] - predicted[i], periods[i])
            mean[i] = filtered[i]
        self.add_pull(self.draw, mean)
        for j in range(size):
            fill(rows[j], 0.0)
            self.add_pull(root[j], rows[j])
            for i in range(size):
                root[j, i] = self.joint[size + j, size + i]
        absorb(root, rows, size)

    @compiled
    def add_pull(self, deviation: Vector, out: Vector) -> None:
        """Add Bᵀw, for the w that moves x′ by `deviation`, which is used up."""
        size = len(deviation)
        whiten(self.joint, deviation, size)
        for j in range(size):
            if deviation[j] != 0:
                add_multiple(out, deviation[j], self.joint[j][size:], 0, size)


@compiled
def _length(rows: Matrix, column: int) -> float:
    square = 0.0
    for j in range(len(rows)):
        square += rows[j, column] ** 2
    return np.sqrt(square)
