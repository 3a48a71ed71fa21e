"""Distributions that can be drawn from and evaluated: priors, proposals and starts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqbayes.errors import SeqbayesError
from seqbayes.kernels.compiled import Vector
from seqbayes.montecarlo.arguments import Array, Function, log_density_at
from seqbayes.tracing.vectorized import vectorized


@dataclass(frozen=True)
class Distribution:
    """A distribution of your own, accepted wherever one from `scipy.stats` is.

    `draw(count, rng)` gives points with the draws on the last axis. `log_density` is normalised, and may be
    left out for a method that only draws.
    """

    draw: Callable[[int, np.random.Generator], Any]
    log_density: Function | None = None

    def points(self, count: int, rng: np.random.Generator) -> Array:
        points = np.asarray(self.draw(count, rng))
        if points.shape[-1:] != (count,):
            raise SeqbayesError(f"draw must give {count} points on the last axis, not shape {points.shape}")
        if not np.isfinite(points).all():
            raise SeqbayesError("the distribution drew a point that is not finite")
        return points

    def log_density_at(self, points: Array) -> Vector:
        if self.log_density is None:
            raise SeqbayesError("this method evaluates the distribution, so give it a log_density")
        return log_density_at(points, self.log_density, "the distribution's log density")

    def points_with_density(self, count: int, rng: np.random.Generator) -> tuple[Array, Vector]:
        points = self.points(count, rng)
        log_density = self.log_density_at(points)
        if log_density.min() == -np.inf:
            point = points[..., log_density.argmin()]
            raise SeqbayesError(f"the distribution drew the point {point}, where its own density is zero")
        return points, log_density


def is_distribution(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return len(source) > 0 and all(map(is_distribution, source))
    return isinstance(source, Distribution) or hasattr(source, "rvs")


def as_distribution(source: Any) -> Distribution:
    """From a frozen `scipy.stats` distribution, or from a list of them, one for each unknown."""
    if not is_distribution(source):
        raise SeqbayesError(
            f"expected a frozen scipy.stats distribution, a list of them or a Distribution, not {source!r}"
        )
    if isinstance(source, list | tuple):
        return _independent([as_distribution(part) for part in source])
    return source if isinstance(source, Distribution) else _from_scipy(source)


def _from_scipy(frozen: Any) -> Distribution:
    # Array arguments make a univariate distribution into an array of independent unknowns.
    shape = np.shape(frozen.support()[0]) if hasattr(frozen, "support") else ()

    def draw(count: int, rng: np.random.Generator) -> Array:
        # SciPy would squeeze away the axis of a lone multivariate draw.
        return np.moveaxis(frozen.rvs(size=(max(count, 2), *shape), random_state=rng)[:count], 0, -1)

    def log_density(points: Array) -> Vector:
        evaluate = frozen.logpmf if hasattr(frozen, "logpmf") else frozen.logpdf
        return np.reshape(evaluate(np.moveaxis(points, -1, 0)), (points.shape[-1], -1)).sum(axis=1)

    return Distribution(draw, vectorized(log_density))


def _independent(parts: list[Distribution]) -> Distribution:
    def draw(count: int, rng: np.random.Generator) -> Array:
        rows = [part.points(count, rng) for part in parts]
        if any(row.ndim > 1 for row in rows):
            raise SeqbayesError("each distribution in a list must be of a single number")
        return np.array(rows)

    def log_density(points: Array) -> Vector:
        return np.sum([part.log_density_at(row) for part, row in zip(parts, points, strict=True)], axis=0)

    return Distribution(draw, vectorized(log_density))
