"""Runge-Kutta steps through one interval, for a block of points at once."""

import math

import numpy as np

from seqbayes.kernels.compiled import (
    Flags,
    Indices,
    Matrices,
    Matrix,
    Struct,
    Vector,
    compiled,
    flat,
    interpreted,
    simd,
)
from seqbayes.kernels.vectors import assign, fill
from seqbayes.model.field import Field
from seqbayes.model.row import DEPARTURE, INTERVAL

TOLERANCE, COVARIANCE_TOLERANCE = 1e-8, 1e-7  # relative, for each step
ROUGH_TOLERANCE = 1e-3  # for the noise of a drawn path, whose being Gaussian is a larger approximation
NEGLIGIBLE = 1e-7  # of a value's usual size; below that, errors count as absolute
SHORTEST = 1e-13  # of the interval
MOST_STEPS = 200_000  # that one point may need in one interval
WINDOW = 2_000  # steps between looks at the pace

# Row s says how the earlier slopes lead to stage s; the last stage is the step's end, and the next one's first.
RK4 = np.array([[0, 0, 0, 0], [3, 0, 0, 0], [0, 3, 0, 0], [0, 0, 6, 0], [1, 2, 2, 1]]) / 6
DORMAND_PRINCE = np.array([
    [0, 0, 0, 0, 0, 0],
    [1 / 5, 0, 0, 0, 0, 0],
    [3 / 40, 9 / 40, 0, 0, 0, 0],
    [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
])  # fmt: skip
_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])


class Stepper(Struct):
    """The points of a block share their steps, which are as short as the most demanding of them needs.

    A point that blows up, or is too stiff, is dropped: it rests where it is, and comes out as NaN.
    """

    field: Field
    max_step: float  # zero for adaptive steps
    covariance_tolerance: float
    tableau: Matrix
    nodes: Vector
    error_weights: Vector
    values: Matrix  # what is integrated × the block's points, like the next three
    trial: Matrix
    deviations: Matrix
    floors: Matrix
    slopes: Matrices  # for each stage
    watched: Indices  # the values whose errors are controlled
    errors: Vector  # of each point, as a multiple of the tolerance
    blame: Vector  # for how many steps of this window each point came near the tolerance
    dropped: Flags
    lenient: bool  # with variances, in the first step
    left: int  # how many points have not been dropped

    def __init__(self, field: Field, max_step: float | None, rough: bool = False) -> None:
        self.covariance_tolerance = ROUGH_TOLERANCE if rough else COVARIANCE_TOLERANCE
        self.field, self.max_step = field, max_step or 0.0
        self.tableau, self.error_weights = RK4 if max_step else DORMAND_PRINCE, _ERROR
        self.nodes, states, width = self.tableau.sum(axis=1).round(15), field.states, field.points.shape[1]
        self.values, self.trial, self.deviations, self.floors = np.zeros((4, field.size, width))
        self.slopes = np.zeros((len(self.tableau), field.size, width))
        self.watched = np.concatenate([np.arange(states), np.arange(states, field.size, states + 1)])
        self.errors, self.blame = np.zeros((2, width))
        self.dropped = np.zeros(width, bool)

    @compiled
    def solve(self, points: Matrix, row: Vector, out: Matrix) -> None:
        """Fill `out` with the states at the interval's end, or with the covariances if the field has those."""
        field, count, width = self.field, out.shape[1], len(self.errors)
        assign(field.row, row)
        for start in range(0, count, width):
            field.load(points, start, count, self.values)
            self.left = width
            for p in range(width):
                self.dropped[p] = False
            field.slope(row[DEPARTURE], self.values, self.slopes[0])
            if self.max_step:
                self.step_evenly(row[DEPARTURE], row[INTERVAL])
            else:
                field.survey(row[DEPARTURE], row[INTERVAL])
                self.step_adaptively(row[DEPARTURE], row[INTERVAL])
            for i in range(len(out)):
                for p in range(min(width, count - start)):
                    out[i, start + p] = np.nan if self.dropped[p] else self.values[field.size - len(out) + i, p]

    @compiled
    def step_evenly(self, time: float, interval: float) -> None:
        count = max(math.ceil(interval / self.max_step * (1 - 1e-9)), 1)
        for step in range(count):
            self.attempt(time + interval * step / count, interval / count)
            self.accept()
            if step & 0xFFF == 0xFFF:
                self.let_python_interrupt()

    @compiled
    def step_adaptively(self, time: float, interval: float) -> None:
        done, mark, attempts, rejected = 0.0, 0.0, 0, False
        step, shortest = self.begin(interval), SHORTEST * interval
        while done < interval and self.left:
            last = 1.01 * step >= interval - done
            step = interval - done if last else step
            smooth = max(self.field.until_switch(time + done, step), shortest)
            step, last = min(step, smooth), last and smooth >= step
            self.attempt(time + done, step)
            worst = self.judge(step, self.lenient and done == 0)
            if worst > 1 and step <= shortest:
                worst = self.drop_singular()
            if worst <= 1:
                self.accept()
                done = interval if last else done + step
            growth = min(max(0.9 * worst**-0.2, 0.1), 1.0 if rejected else 10.0)
            step, rejected, attempts = max(step * growth, shortest), worst > 1, attempts + 1
            if attempts % WINDOW == 0:
                self.review_pace((interval - done) * WINDOW > MOST_STEPS * (done - mark))
                mark = done

    @compiled
    def begin(self, interval: float) -> float:
        """Drop the points that cannot start, and choose a first step that changes no state by much."""
        field = self.field
        # A variance that no diffusion feeds rises as a high power of time, and no first step is short next to it.
        self.lenient = False
        for i in self.watched[field.states :]:
            for slope in self.slopes[0, i]:
                self.lenient |= slope == 0
        step = interval / 64 if self.lenient else interval
        fill(self.blame, 0.0)
        fill(flat(self.floors), 1e-300)
        for i in range(field.states):
            usual = field.usual_sizes[i] + field.usual_rates[i] * interval
            for p in range(len(self.errors)):
                size, rate = abs(self.values[i, p]) + usual, abs(self.slopes[0, i, p])
                self.floors[i, p] += NEGLIGIBLE * size
                if not size + rate < np.inf:
                    self.drop(p)
                elif 0 < 0.2 * size < step * rate:
                    step = 0.2 * size / rate
        return max(step, 1e-6 * interval)

    @compiled
    def attempt(self, time: float, step: float) -> None:
        for stage in range(1, len(self.tableau)):
            assign(flat(self.trial), flat(self.values))
            _combine(step, self.tableau[stage][:stage], self.slopes, flat(self.trial))
            if self.left < len(self.dropped):
                for i in range(len(self.trial)):
                    for p in range(len(self.dropped)):
                        if self.dropped[p]:
                            self.trial[i, p] = self.values[i, p]
            self.field.slope(time + self.nodes[stage] * step, self.trial, self.slopes[stage])

    @compiled
    def accept(self) -> None:
        assign(flat(self.values), flat(self.trial))
        assign(flat(self.slopes[0]), flat(self.slopes[len(self.slopes) - 1]))
        self.field.clip(self.values)

    @compiled
    def judge(self, step: float, lenient: bool) -> float:
        """The largest of the points' errors."""
        fill(flat(self.deviations), 0.0)
        _combine(step, self.error_weights, self.slopes, flat(self.deviations))
        fill(self.errors, 0.0)
        for i in self.watched:
            is_state = i < self.field.states
            tolerance = TOLERANCE if is_state else 1.0 if lenient else self.covariance_tolerance
            _measure(self.deviations[i], self.values[i], self.trial[i], self.floors[i], tolerance, self.errors)
        worst = 1e-10
        for p in range(len(self.errors)):
            if not self.dropped[p]:
                worst = max(worst, self.errors[p])
                self.blame[p] += self.errors[p] > 0.01
        return worst

    @compiled
    def drop_singular(self) -> float:
        """At the shortest step, a point whose rates merely jump goes on, and one whose state does is dropped."""
        for p in range(len(self.errors)):
            for i in range(self.field.states):
                value, change = self.values[i, p], abs(self.trial[i, p] - self.values[i, p])
                explodes = change > 1e-3 * abs(value) > self.floors[i, p] * 1e4
                if self.errors[p] == np.inf or (self.errors[p] > 1 and explodes and self.floors[i, p] > 1e-300):
                    self.drop(p)
        return 0.01

    @compiled
    def review_pace(self, too_slow: bool) -> None:
        most = 0.0
        for p in range(len(self.blame)):
            most = max(most, self.blame[p])
        for p in range(len(self.blame)):
            if too_slow and self.blame[p] >= max(most / 2, WINDOW / 4):
                self.drop(p)
        fill(self.blame, 0.0)
        self.let_python_interrupt()

    @compiled
    def drop(self, p: int) -> None:
        self.left -= not self.dropped[p]
        self.dropped[p] = True

    @interpreted
    def let_python_interrupt(self) -> None:
        pass


@simd
def _combine(step: float, weights: Vector, slopes: Matrices, out: Vector) -> None:
    for stage in range(len(weights)):
        weight, slope = step * weights[stage], flat(slopes[stage])
        if weight != 0:
            for k in range(len(out)):
                out[k] += weight * slope[k]


@simd
def _measure(deviations: Vector, old: Vector, new: Vector, floors: Vector, tolerance: float, out: Vector) -> None:
    for p in range(len(out)):
        error = abs(deviations[p]) / (tolerance * (max(abs(old[p]), abs(new[p])) + floors[p]))
        out[p] = max(out[p], error) if error + abs(new[p]) < np.inf else np.inf
