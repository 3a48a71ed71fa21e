"""A cloud of particles smoothed into a mixture of small Gaussians, for where no noise would renew it.

Each particle is drawn in toward the mean by just as much as its kernel spreads it out (Liu and West), so the
mixture keeps the cloud's mean and covariance. The kernels narrow as the particles grow in number.
"""

import math

import numpy as np

from seqbayes.kernels.clouds import columns
from seqbayes.kernels.compiled import Flags, Indices, Matrix, Vector
from seqbayes.kernels.moments import root_of_cloud, standardised, unwrapped
from seqbayes.model.bound import BoundModel
from seqbayes.model.space import Space, from_unbounded, unbounded

# A variance taken from n effective particles typically falls short by a few parts in n. Left to compound over
# hundreds of resamplings, that would halve the spread of a parameter.
_LOST_PARTICLES = 3.0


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
        # A parameter gets there only by rounding, far out in its prior's tail, and keeps its bounds.
        firm, above, below = (
            self.smoothed & (np.arange(len(points)) >= space.states),
            points > lower,
            points < upper,
        )
        self.lower = np.where((firm | above.all(axis=1))[:, None], lower, -np.inf)
        self.upper = np.where((firm | below.all(axis=1))[:, None], upper, np.inf)
        self.centres = np.array(unwrapped(points, weights, space.periods))
        for slot in np.flatnonzero(np.isfinite(self.lower) | np.isfinite(self.upper)):
            self.centres[slot] = unbounded(self.centres[slot], self.lower[slot, 0], self.upper[slot, 0])
        for slot in np.flatnonzero(firm & ~(inside := above & below).all(axis=1) & inside.any(axis=1)):
            within = self.centres[slot, inside[slot]]
            self.centres[slot] = self.centres[slot].clip(within.min(), within.max())
        if not self.dimension:
            return

        own, others = self.centres[self.smoothed], standardised(self.centres[~self.smoothed], weights)
        residuals = own - (own @ weights)[:, None]
        residuals -= (residuals * weights) @ others.T @ others
        width = width or min((4 / (len(weights) * (self.dimension + 2))) ** (1 / (self.dimension + 4)), 1)
        slots = np.flatnonzero(self.smoothed)[:, None]
        inflation = np.sqrt(1 + min(_LOST_PARTICLES * float(weights @ weights), 1) * (slots >= space.states))
        kept = np.where(slots < widens, 1.0, inflation * math.sqrt(1 - width**2))
        self.centres[self.smoothed] -= (1 - kept) * residuals
        self.root = width * root_of_cloud(inflation * residuals, weights)

    def place(self, ancestors: Indices, draws: Matrix) -> Matrix:
        """Points in these particles' kernels, from standard normal draws."""
        points, smoothed = columns(self.points, ancestors), self.smoothed
        moved = columns(self.centres[smoothed], ancestors) + self.root.T @ draws
        points[smoothed] = from_unbounded(moved, self.lower[smoothed, 0], self.upper[smoothed, 0])
        self.space.confine(points)
        return points
