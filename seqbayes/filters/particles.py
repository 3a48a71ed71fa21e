"""The particle filter's belief."""

import math

import numpy as np

from seqbayes.kernels.compiled import Indices, Matrix, Struct, Vector, compiled, simd
from seqbayes.kernels.vectors import fill

UNTRACEABLE = -1


class Particles(Struct):
    points: Matrix  # unknowns × particles
    log_weights: Vector  # normalised
    weights: Vector
    ess: float
    untouched: bool  # still the prior's own draws
    streaks: Vector  # for each sensor, how many times running its gate has rejected it
    parents: Indices  # each particle's place before the latest step
    reordered: bool  # whether any may have changed places
    generation: int  # how many steps there have been

    def __init__(self, points: Matrix, sensors: int) -> None:
        count, self.streaks = points.shape[1], np.zeros(sensors)
        self.points, self.ess, self.untouched, self.parents = points, count, True, np.arange(count)
        self.log_weights, self.weights = np.full(count, -math.log(count)), np.full(count, 1 / count)

    def become(self, other: "Particles", chosen: Indices) -> None:
        """Take these of another's particles, with equal weights."""
        self.points[:], self.parents[:] = other.points.take(chosen, axis=1), other.parents[chosen]
        self.generation, self.reordered = other.generation, True
        self.equalise()

    @simd
    def begin_generation(self) -> None:
        self.generation, parents = self.generation + 1, self.parents
        for p in range(len(parents) if self.reordered else 0):
            parents[p] = p
        self.reordered = False

    @simd
    def inherit_parents(self, ancestors: Indices) -> None:
        """After resampling; `ancestors` is used up."""
        parents, self.reordered = self.parents, True
        for p in range(len(parents)):
            ancestors[p] = parents[ancestors[p]]
        for p in range(len(parents)):
            parents[p] = ancestors[p]

    @compiled
    def equalise(self) -> None:
        self.ess = count = len(self.weights)
        fill(self.weights, 1 / count)
        fill(self.log_weights, -math.log(count))
