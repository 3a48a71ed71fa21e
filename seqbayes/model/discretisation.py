"""The exact step of x′ = Ax + b with diffusion D, where none of the three changes within the interval."""

import math

import numpy as np

from seqbayes.kernels.compiled import Matrix, PaddedMatrix, Struct, Vector, compiled, flat
from seqbayes.kernels.products import combine
from seqbayes.kernels.random import Random
from seqbayes.kernels.vectors import add_scaled, assign, fill
from seqbayes.model.row import INTERVAL
from seqbayes.tracing.function import NO_RNG, Function

_TERMS = 18  # of series whose argument is below ½


class Discretisation(Struct):
    """Gives the step's matrix F, offset and covariance Q, flattened in that order.

    Taylor series cover a short step, which is then doubled: F ← FF and Q ← FQFᵀ + Q. Van Loan's single
    exponential holds e^(−A dt) too, and overflows on a long interval.
    """

    rates: Function
    jacobian: Function
    diffusion: Function
    origin: Matrix
    offset: Matrix
    generator: PaddedMatrix  # over the unknowns and a constant one, like the next four
    change: PaddedMatrix  # F − I, which keeps the digits of slow modes
    covariance: PaddedMatrix
    term: PaddedMatrix
    product: PaddedMatrix
    no_rng: Random

    def __init__(self, rates: Function, diffusion: Function, unknowns: int) -> None:
        self.rates, self.jacobian, self.diffusion, self.no_rng = rates, rates.jacobian(unknowns), diffusion, NO_RNG
        self.origin, self.offset = np.zeros((unknowns, 1)), np.zeros((rates.size, 1))
        squares = np.zeros((5, unknowns + 1, unknowns + 1))
        self.generator, self.change, self.covariance, self.term, self.product = squares

    @compiled
    def solve(self, points: Matrix, row: Vector, out: Matrix) -> None:
        states, unknowns = len(self.offset), len(self.origin)
        doublings = max(math.frexp(4 * self.load(row) * row[INTERVAL])[1], 0)
        self.expand(math.ldexp(row[INTERVAL], -doublings))
        for _ in range(doublings):
            self.double()
        for i in range(states):
            for j in range(unknowns):
                out[i * unknowns + j, 0] = self.change[i, j] + (i == j)
            out[states * unknowns + i, 0] = self.change[i, unknowns]
            for j in range(states):
                out[states * (unknowns + 1 + i) + j, 0] = self.covariance[i, j]

    @compiled
    def load(self, row: Vector) -> float:
        """Set the generator, and `term` to D; returns the norm of A."""
        states, unknowns, diffusion, norm = len(self.offset), len(self.origin), self.diffusion, 0.0
        self.rates.evaluate(self.origin, row, self.no_rng, self.offset)
        self.jacobian.evaluate(self.origin, row, self.no_rng, self.jacobian.value)
        diffusion.evaluate(self.origin, row, self.no_rng, diffusion.value)
        fill(flat(self.term), 0.0)
        for i in range(states):
            for j in range(unknowns):
                self.generator[i, j] = self.jacobian.value[i * unknowns + j, 0]
            self.generator[i, unknowns], total = self.offset[i, 0], 0.0
            for j in range(states):
                total += abs(self.generator[i, j])
                if diffusion.size > states or (diffusion.size and i == j):
                    self.term[i, j] = diffusion.value[i * states + j if diffusion.size > states else i, 0]
            norm = max(norm, total)
        return norm

    @compiled
    def expand(self, step: float) -> None:
        term, product, size = self.term, self.product, len(self.term)
        fill(flat(self.covariance), 0.0)
        factor = 1.0
        for order in range(1, _TERMS):
            factor /= order
            _add(self.covariance, step * factor, term)
            if not _multiply(self.generator, term, product):
                break
            for i in range(size):
                for j in range(size):
                    term[i, j] = step * (product[i, j] + product[j, i])
        fill(flat(self.change), 0.0)
        fill(flat(term), 0.0)
        _add(term, step, self.generator)
        for order in range(2, _TERMS):
            _add(self.change, 1.0, term)
            if not _multiply(self.generator, term, product):
                break
            fill(flat(term), 0.0)
            _add(term, step / order, product)

    @compiled
    def double(self) -> None:
        change, term, product, size = self.change, self.term, self.product, len(self.term)
        if self.diffusion.size:
            _multiply(change, self.covariance, product)
            for i in range(size):
                for j in range(size):
                    term[j, i] = product[i, j] + self.covariance[i, j]
            _multiply(change, term, product)
            _add(self.covariance, 1.0, term)
            _add(self.covariance, 1.0, product)
        _multiply(change, change, product)
        _add(product, 2.0, change)
        assign(flat(change), flat(product))


class Reading(Struct):
    """A stretch of what a `Discretisation` gives, or if `start` is negative its step applied to the points."""

    step: Function
    start: int
    no_rng: Random

    def __init__(self, step: Function, start: int) -> None:
        self.step, self.start, self.no_rng = step, start, NO_RNG

    @compiled
    def solve(self, points: Matrix, row: Vector, out: Matrix) -> None:
        self.step.evaluate(points, row, self.no_rng, self.step.value)
        numbers = flat(self.step.value)
        if self.start >= 0:
            assign(flat(out), numbers[self.start : self.start + len(out)])
            return
        for i in range(len(out)):
            fill(out[i], numbers[len(out) * len(points) + i])
            for j in range(len(points)):
                add_scaled(out[i], numbers[i * len(points) + j], points[j])


@compiled
def _add(total: Matrix, scale: float, matrix: Matrix) -> None:
    add_scaled(flat(total), scale, flat(matrix))


@compiled
def _multiply(left: Matrix, right: PaddedMatrix, out: PaddedMatrix) -> bool:
    """False if the product is zero."""
    something = False
    fill(flat(out), 0.0)
    for i in range(len(out)):
        combine(out[i], 1.0, left[i], right, 0, len(out), out[i])
        for value in out[i]:
            something |= value != 0
    return something
