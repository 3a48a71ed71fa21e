"""A cloud of particles smoothed into a mixture of small Gaussians, for where no noise would renew it.

Each particle is drawn in toward the mean by just as much as its kernel spreads it out (Liu and West), so the
mixture keeps the cloud's mean and covariance. The kernels narrow as the particles grow in number.
"""

import math

import numpy as np

from seqbayes.kernels.compiled import Flags, Indices, Matrix, Vector
from seqbayes.kernels.moments import root_of_cloud, standardised, unwrapped
from seqbayes.model.bound import BoundModel
from seqbayes.model.space import Space, from_unbounded, unbounded


def widened_by_kernels(model: BoundModel) -> int:
    """The states of a curved transition, which may be chaotic: a cloud that only keeps its spread gets lost."""
    return 0 if model.transition.function.affine else model.space.states


class KernelDensity:
    """Smooths the `chosen` unknowns, given the others. Whole numbers are never smoothed."""

    def __init__(
        self,
        space: Space,
        points: Matrix,
        weights: Vector,
        chosen: Flags,
        width: float | None = None,
        widens: int = 0,
    ) -> None:
        """`width` is the kernels' share of the cloud's spread; by default, Silverman's rule.

        The first `widens` unknowns are not drawn in, so their spread grows a little.
        """
        self.space, self.points, self.weights = space, points, weights
        self.smoothed = chosen & (points != np.round(points)).any(axis=1)
        self.dimension = min(int(self.smoothed.sum()), len(weights))
        # Smooth on a scale where the bounds cannot be crossed, unless particles already lie on or past them.
        lower, upper = (limit[:, None] for limit in space.supports)
        self.lower = np.where((points > lower).all(axis=1, keepdims=True), lower, -np.inf)
        self.upper = np.where((points < upper).all(axis=1, keepdims=True), upper, np.inf)
        self.centres = unbounded(unwrapped(points, weights, space.periods), self.lower, self.upper)
        if not self.dimension:
            return

        own, others = self.centres[self.smoothed], standardised(self.centres[~self.smoothed], weights)
        residuals = own - (own @ weights)[:, None]
        residuals -= (residuals * weights) @ others.T @ others
        width = width or min((4 / (len(weights) * (self.dimension + 2))) ** (1 / (self.dimension + 4)), 1)
        shrinkage = (1 - math.sqrt(1 - width**2)) * (np.flatnonzero(self.smoothed) >= widens)
        self.centres[self.smoothed] -= shrinkage[:, None] * residuals
        self.root = width * root_of_cloud(residuals, weights)

    def place(self, ancestors: Indices, draws: Matrix) -> Matrix:
        """Points in these particles' kernels, from standard normal draws."""
        points, smoothed = self.points.take(ancestors, axis=1), self.smoothed
        moved = self.centres[smoothed].take(ancestors, axis=1) + self.root.T @ draws
        points[smoothed] = from_unbounded(moved, self.lower[smoothed, 0], self.upper[smoothed, 0])
        self.space.confine(points)
        return points
