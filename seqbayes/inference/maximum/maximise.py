"""The maximum within bounds: climb, then look far along each coordinate, and climb again if that gains."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from seqbayes.inference.maximum import newton, noisy
from seqbayes.inference.maximum.surface import FLAT, Summit, Surface
from seqbayes.kernels.compiled import Flags, Matrix, Vector
from seqbayes.model.space import from_unbounded, unbounded

_RUNGS = np.array([-24.0, -12, -6, -2, 2, 4, 6, 9, 12, 16, 20, 24, 32])  # in logarithms
_LOOSE = 1.5  # a logarithm with a larger standard deviation may lie on a plateau
_FARTHER = 10.0  # toward an end that cannot itself be evaluated
_REPEATS = 16  # of a noisy height
_MOST_CLIMBS = 6
_NEGLIGIBLE = 1e-5  # of a height


class Maximum(NamedTuple):
    point: Vector
    height: float
    error: float  # of the height, if it is noisy
    root: Matrix  # the covariance is root @ root.T
    at_bound: Flags  # these are held fixed in the covariance
    undetermined: Flags  # and these can change at no cost
    converged: bool


def maximise(
    function: Callable[[Matrix], Vector],
    start: Vector,
    scales: Vector,
    bounds: tuple[Vector, Vector],
    iterations: int,
    rng: np.random.Generator,
    random: bool = False,
) -> Maximum:
    """`function` is finite at `start`, which lies strictly within the bounds. `scales` guess at the spreads."""
    with np.errstate(all="ignore"):
        return _Search(function, start, scales, bounds, rng, random).run(iterations)


class _Search:
    def __init__(
        self,
        function: Callable[[Matrix], Vector],
        start: Vector,
        scales: Vector,
        bounds: tuple[Vector, Vector],
        rng: np.random.Generator,
        random: bool,
    ) -> None:
        self.function, (self.lower, self.upper), self.rng, self.random = function, bounds, rng, random
        self.surface = Surface(self.heights, np.isfinite(self.lower) | np.isfinite(self.upper))
        self.start, self.scales = unbounded(start, *bounds), np.where(self.surface.stretched, 1.0, scales)

    def natural(self, points: Matrix) -> Matrix:
        return from_unbounded(np.array(points, order="C"), self.lower, self.upper)

    def heights(self, points: Matrix) -> Vector:
        return self.function(self.natural(points))

    def level(self, point: Vector) -> tuple[float, float]:
        """The height, and its standard error."""
        heights = self.heights(point[:, None].repeat(_REPEATS if self.random else 1, axis=1))
        if not (self.random and np.isfinite(heights).all()):
            return heights.min(), 0.0
        # It is the density, and not its logarithm, that a particle filter estimates without bias.
        return np.logaddexp.reduce(heights) - np.log(_REPEATS), heights.std(ddof=1) / np.sqrt(_REPEATS)

    def run(self, iterations: int) -> Maximum:
        self.widen_scales()
        found, point, loose = self.ascend(self.start, iterations)
        if loose.any():  # a plateau may have caught one coordinate while the others were still far off
            again, _, _ = self.ascend(np.where(loose, self.start, point), iterations)
            if again.height > found.height + 0.01 + 2 * found.error:
                return again
        return found

    def ascend(self, point: Vector, iterations: int) -> tuple[Maximum, Vector, Flags]:
        """Also gives the point on the scale of the search, and the coordinates that are only loosely held there."""
        held = np.zeros(len(point), bool)
        for _ in range(_MOST_CLIMBS):
            summit = self.climb(point, held, iterations)
            height, error = self.level(summit.point) if self.random else (summit.height, 0.0)
            spreads = np.linalg.norm(summit.axes / np.sqrt(np.maximum(summit.curvatures, 1e-12)), axis=1)
            loose = self.surface.stretched & (held | (spreads > _LOOSE) | (not summit.converged))
            point = self.leap(summit.point, loose, height, error)
            if point is not summit.point:
                held[:] = False
                continue
            point, ends = self.reach_ends(point, loose & ~held, height, error)
            held |= ends
            if ends.any():
                continue
            summit = summit._replace(height=height)
            if not self.random and not held.all():
                summit = self.look_past_wrinkles(summit, held, iterations)
            if summit.height < height + 0.1:
                return self.describe(summit, held, error), summit.point, loose
            point = summit.point
        return self.describe(summit._replace(height=height, converged=False), held, error), summit.point, loose

    def widen_scales(self) -> None:
        """Until a step of each changes the height, so that a narrow guess does not pass for a flat surface."""
        if (narrow := ~self.surface.stretched).any():
            height, error = self.level(self.start)
            scales = self.scales.copy()
            for _ in range(12):
                heights = self.surface.around(self.start, np.diag(scales)[:, narrow])
                narrow[narrow] = abs(heights - height) < 0.01 + 10 * error
                if not narrow.any():
                    break
                scales[narrow] *= 10
            self.scales = np.where(narrow, self.scales, scales)

    def climb(self, point: Vector, held: Flags, iterations: int) -> Summit:
        axes = np.diag(self.scales)[:, ~held]
        if held.all():
            return Summit(point, self.level(point)[0], axes, np.empty(0), True)
        if self.random:
            return noisy.climb(self.surface, point, axes, iterations, self.rng)
        return newton.climb(self.surface, point, axes, iterations)

    def look_past_wrinkles(self, summit: Summit, held: Flags, iterations: int) -> Summit:
        """A model that branches, or a filter that iterates, has steps in its likelihood that mislead Newton."""
        surface = self.surface
        summit, holds = newton.verified(surface, summit)
        if holds and summit.curvatures.min() > FLAT:
            return summit
        guess = np.diag(self.scales)[:, ~held]
        point, axes, settled = noisy.follow_cloud(surface, summit.point, guess, iterations, self.rng)
        second = newton.climb(surface, point, axes, iterations)
        if second.height > summit.height + 0.01:
            summit, holds = newton.verified(surface, second)
        if holds or not settled:
            return summit
        broad = noisy.fit_parabolas(surface, point, axes, self.rng)
        broad = broad._replace(height=self.level(broad.point)[0])
        if broad.height < summit.height - 1:  # no parabola describes this summit
            return summit._replace(converged=False)
        return broad if broad.height > summit.height else broad._replace(point=summit.point, height=summit.height)

    def leap(self, point: Vector, loose: Flags, height: float, error: float) -> Vector:
        """A clearly higher point far along a `loose` logarithm: near a bound the slope is too faint to follow."""
        if not (slots := np.flatnonzero(loose)).size:
            return point
        # From a bound, or from near one, the rungs lead back past the start.
        origins = np.clip(point, self.start - 20, self.start + 20)[slots]
        inward = np.where(point <= self.start, 1.0, -1.0)[slots]
        trials = point[:, None].repeat(len(slots) * len(_RUNGS), axis=1)
        rungs = origins[:, None] + inward[:, None] * _RUNGS
        trials[slots.repeat(len(_RUNGS)), np.arange(trials.shape[1])] = rungs.ravel()
        heights = self.heights(trials)
        if heights.max() < height + _NEGLIGIBLE + error:
            return point
        best = trials[:, heights.argmax()].copy()
        return best if self.level(best)[0] > height + _NEGLIGIBLE + 4 * error else point

    def reach_ends(self, point: Vector, loose: Flags, height: float, error: float) -> tuple[Vector, Flags]:
        """Hold each coordinate at an end of its range, if that loses nothing while the other end does."""
        held, floor = np.zeros_like(loose), height - _NEGLIGIBLE - 2.5 * error
        for slot in np.flatnonzero(loose):
            along = np.arange(len(point)) == slot
            near = [np.where(along, point + sign * _FARTHER, point) for sign in (-1, 1)]
            gains = [self.level(each)[0] - floor for each in near]
            if max(gains) < 0:
                continue
            far = [np.where(along, self.start + sign * 2 * _FARTHER, point) for sign in (-1, 1)]
            if min(gains) >= 0:  # deep in a plateau, unless the coordinate is of no account at all
                gains = [self.level(each)[0] - floor for each in far]
                if min(gains) >= 0 or max(gains) < 0:
                    continue
            side = int(np.argmax(gains))
            end = np.where(along, np.inf if side else -np.inf, point)
            reachable = np.isfinite(self.natural(end[:, None])).all() and self.level(end)[0] >= floor
            point, held[slot] = end if reachable else near[side], True
        return point, held

    def describe(self, summit: Summit, held: Flags, error: float) -> Maximum:
        point, flat = self.natural(summit.point[:, None])[:, 0], summit.curvatures <= FLAT
        point = np.where(summit.point == np.inf, np.where(np.isfinite(self.upper), self.upper, self.lower), point)
        above, below = point - self.lower, self.upper - point
        # The derivative of the natural scale; at a stationary point nothing else enters the curvature.
        slopes = np.where(np.isfinite(above), 1 / (1 / above + 1 / below), -below)
        slopes = np.where(self.surface.stretched, slopes, 1.0)
        root = summit.axes[:, ~flat] / np.sqrt(summit.curvatures[~flat])
        undetermined = np.linalg.norm(summit.axes[:, flat], axis=1) > 0.3 * np.linalg.norm(root, axis=1)
        return Maximum(point, summit.height, error, slopes[:, None] * root, held, undetermined, summit.converged)
