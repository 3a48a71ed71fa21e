"""Where an attempt at an inversion ended, and what its last runs say about it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from seqbayes.inference.schemes import MeanField, Scheme
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.ensemble import Line, linear_evidence, triangle_of

_UNLIKELY = 1e-6  # the chance that the right answer to the right model is called a poor fit
_SUSPICIOUS = 0.01  # and that a better one is looked for
_STRAIGHT = 1e-8  # a nonlinearity that is only rounding


def plausible(misfit: float, data: int) -> bool:
    """Whether a sum of squared misfits is near enough to the number of data."""
    return bool(misfit <= 2 * data or misfit <= special.chdtri(data, _UNLIKELY))


@dataclass
class Answer:
    scheme: Scheme
    points: Matrix  # where the last runs were made
    misfits: Matrix
    log_constant: float
    leniency: float  # like the constant, the `Whitening`'s
    failed: int

    @property
    def mean(self) -> Matrix:
        return self.scheme.draws().mean(axis=(1, 2))[:, None]

    @property
    def misfit(self) -> float:
        """The sum of squared misfits at the posterior mean."""
        if isinstance(self.scheme, MeanField) and self.scheme.unscented:
            return self.leniency * float(np.sum(self.misfits[:, 0] ** 2))
        if self.scheme.step == 0:  # the last runs were made where it ended
            return self.leniency * float(np.sum(self.misfits.mean(axis=1) ** 2))
        return self.leniency * float(np.sum(Line.fit(self.points, self.misfits)(self.mean) ** 2))

    @property
    def fits(self) -> bool:
        return plausible(self.misfit, len(self.misfits))

    @property
    def suspicious(self) -> bool:
        """Whether it may be a local optimum that nearly fits. A linear model has none."""
        limit = special.chdtri(len(self.misfits), _SUSPICIOUS)
        return self.scheme.converged and self.cost > limit and self.nonlinearity > _STRAIGHT

    @property
    def cost(self) -> float:
        """Twice the negative log posterior at the mean, but for a constant."""
        return self.misfit + float(np.sum(self.mean**2))

    @property
    def better_point(self) -> Vector | None:
        """The best of the last runs, if it did far better than the answer: wild runs have misled that."""
        costs = self.leniency * np.sum(self.misfits**2, axis=0) + np.sum(self.points**2, axis=0)
        return self.points[:, costs.argmin()].copy() if costs.min() < self.cost / 2 else None

    @property
    def log_evidence(self) -> float:
        if len(self.points) >= self.points.shape[1]:
            return math.nan
        return self.log_constant - sum(linear_evidence(self.misfits, self.points)) / 2

    @property
    def nonlinearity(self) -> float:
        """How far the last runs were from a line, in standard deviations of the noise, over all the data."""
        if len(self.points) + 1 >= self.points.shape[1]:
            return math.nan  # a line goes through so few points
        line = Line.fit(self.points, self.misfits)
        spare, bends = self.points.shape[1] - 1 - line.rank, self.misfits - line(self.points)
        if not isinstance(self.scheme, MeanField):
            return math.sqrt(np.sum(bends**2) / spare)
        # The points were wider than the posterior, and a bend grows as the square of the width.
        narrowing = 1 - self.scheme.step
        if not self.scheme.unscented:
            return narrowing * math.sqrt(np.sum(bends**2) / spare)
        ends = self.misfits[:, 1:].reshape(len(self.misfits), 2, -1)
        curvatures = (ends.mean(axis=1) - self.misfits[:, :1]) / self.scheme.design.max() ** 2
        return narrowing * math.sqrt(2 * np.sum(curvatures**2))

    @property
    def offset(self) -> float:
        """How far any unknown's mean is from the posterior of a line through the last runs, in its deviations.

        Tempering never looks back, so what it got wrong on the way shows only here.
        """
        line, size = Line.fit(self.points, self.misfits), len(self.points)
        # In square-root information form, which holds however exact the data are.
        stacked = np.vstack([np.hstack([line.slopes, -line(np.zeros(1))]), np.eye(size, size + 1)])
        solved = triangle_of(stacked)[:size]
        root = np.linalg.inv(solved[:, :-1])
        return float(np.max(abs(root @ solved[:, -1] - self.mean[:, 0]) / np.linalg.norm(root, axis=1)))
