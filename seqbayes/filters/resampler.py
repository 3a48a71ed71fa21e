"""When and how the particle filter resamples."""

import math
from typing import Any

import numpy as np

from seqbayes.filters.kernel_density import KernelDensity, widened_by_kernels
from seqbayes.filters.particles import Particles
from seqbayes.kernels.clouds import gather
from seqbayes.kernels.compiled import Flags, Indices, Struct, Vector, compiled, interpreted
from seqbayes.kernels.random import Random
from seqbayes.kernels.resampling import SCHEMES, clumped, draw_ancestors
from seqbayes.kernels.vectors import assign
from seqbayes.kernels.weights import effective_size, normalised
from seqbayes.model.bound import BoundModel
from seqbayes.model.structure import never_shaken

_UNTILTED = 0.2  # the share of auxiliary ancestors drawn by weight alone, which bounds the weights that result


class Resampler(Struct):
    """Resampling makes copies, which only noise can part. Where there is too little, kernels take its place."""

    scheme: int
    least_ess: float
    smooths: bool  # whether some unknown always needs the kernels
    watched: Indices  # the states whose noise may prove too weak,
    weak: Flags  # and those among all the unknowns where it has
    ancestors: Indices
    scratch: Vector

    def __init__(self, method: Any, model: BoundModel) -> None:
        count, automatic = method.particles, method.proposal == "auto"
        self.model, self.scheme = model, SCHEMES.index(method.resampling)
        self.least_ess = method.resample_below * count
        self.weak = np.full(model.size, method.proposal == "regularised")
        self.smooths = bool(self.weak.any() or (automatic and never_shaken(model, self.weak).any()))
        self.watched = np.flatnonzero(model.transition.noisy & automatic)
        self.widens = model.space.states if self.weak.any() else widened_by_kernels(model)
        self.ancestors, self.scratch = np.empty(count, np.int64), np.empty(count + 1)

    @compiled
    def resample_if_thin(self, belief: Particles, rng: Random) -> bool:
        if belief.ess >= self.least_ess:
            return False
        smooths = self.smooths
        for slot in self.watched:
            self.weak[slot] = clumped(belief.points[slot])
            smooths |= self.weak[slot]
        draw_ancestors(self.scheme, belief.weights, rng, self.scratch, self.ancestors)
        if not (smooths and self.draw_from_kernels(belief, rng)):
            for values in belief.points:
                assign(self.scratch, values)
                gather(self.scratch, self.ancestors, values)
        belief.inherit_parents(self.ancestors)
        belief.equalise()
        return True

    @interpreted
    def draw_from_kernels(self, belief: Particles, rng: Random) -> float:
        if not (unshaken := never_shaken(self.model, self.weak)).any():
            return 0
        density = KernelDensity(self.model.space, belief.points, belief.weights, unshaken, widens=self.widens)
        if density.dimension:
            belief.points[:] = density.place(self.ancestors, rng.normals(density.dimension, len(self.ancestors)))
        return density.dimension

    @interpreted
    def resample_toward(self, belief: Particles, y: Vector, rng: Random) -> None:
        """Pitt and Shephard's first stage: favour the ancestors whose expected child explains the coming `y`."""
        model, count, expected = self.model, len(self.ancestors), belief.points.copy()
        transition = model.evaluate(model.transition, expected, model.row, rng, tolerant=True)
        expected[: model.space.states] = transition.values
        model.space.confine(expected)
        fits = model.log_likelihood(expected, model.row, y, tolerant=True)
        tilted, log_total = normalised(belief.log_weights + fits)
        chances = belief.weights + (1 - _UNTILTED) * (tilted - belief.weights) * (log_total > -np.inf)
        if min(effective_size(chances), belief.ess) >= self.least_ess:
            return
        draw_ancestors(self.scheme, chances, rng, self.scratch, self.ancestors)
        # These weights sum to one only on average. Left so, they keep the evidence unbiased.
        log_weights = np.log(belief.weights[self.ancestors] / chances[self.ancestors]) - math.log(count)
        belief.points[:], belief.log_weights[:] = belief.points.take(self.ancestors, axis=1), log_weights
        belief.weights[:] = normalised(log_weights)[0]
        belief.ess = effective_size(belief.weights)
        belief.inherit_parents(self.ancestors)
