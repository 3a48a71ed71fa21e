"""Climbing a surface that is known only through noise, as a particle filter's likelihood is.

A cloud of trial points follows the heights until it spreads about as the density does. The summit is then that
of a parabola fitted through many trials, which averages the noise away.
"""

import itertools
import math

import numpy as np

from seqbayes.inference.maximum.surface import Summit, Surface, principal
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.weights import next_temperature, normalised

_WIDEST = 1.0  # of the cloud, in logarithms
_SHARPEST = 3.0  # the power of the density; at 1, a broad plateau can outweigh a summit above it
_PATIENCE = 4  # generations without a gain
_PER_CUBIC = 6
_MOST_ROUNDS = 8
_LOSS = 0.02  # the height that may be expected to be lost to the noise


def climb(surface: Surface, point: Vector, axes: Matrix, iterations: int, rng: np.random.Generator) -> Summit:
    point, axes, settled = follow_cloud(surface, point, axes, iterations, rng)
    summit = fit_parabolas(surface, point, axes, rng)
    return summit._replace(converged=settled and summit.converged)


def follow_cloud(
    surface: Surface, point: Vector, axes: Matrix, generations: int, rng: np.random.Generator
) -> tuple[Vector, Matrix, bool]:
    """Where the cloud ends, a root of its covariance, and whether it had stopped rising.

    Weighting by a power of the density narrows a cloud, and doubling its covariance widens it again. The two
    balance at that power's own covariance. The more noise there is, the lower the power, and the wider the cloud.
    """
    size, levels = axes.shape[1], []
    count = 12 + 4 * size
    for _ in range(generations):
        draws = _paired_draws(size, count, rng)
        heights = surface.around(point, (axes := surface.shortened(axes, _WIDEST)) @ draws)
        if np.isfinite(heights).sum() < count / 3:
            axes = axes / 3
            continue
        levels.append(np.sort(heights)[-count // 4 :].mean())
        weights, _ = normalised(heights * next_temperature(heights, _SHARPEST, kept=0.3))
        # About the old centre, so that the cloud lengthens along a slope.
        spreads, turn = np.linalg.eigh(0.4 * np.eye(size) + 1.2 * (draws * weights) @ draws.T)
        point, axes = point + axes @ draws @ weights, axes @ turn * np.sqrt(spreads)
        if np.ptp(heights) < 0.5:
            axes = 3 * axes
        earlier, recent = levels[-2 * _PATIENCE : -_PATIENCE], levels[-_PATIENCE:]
        if len(earlier) == _PATIENCE and np.mean(recent) < np.mean(earlier) + 0.1:
            return point, surface.shortened(1.3 * axes, _WIDEST), True
    return point, axes, False


def fit_parabolas(surface: Surface, point: Vector, axes: Matrix, rng: np.random.Generator) -> Summit:
    """Try more points about the parabola's top, until the noise leaves it nearly where it is."""
    size = axes.shape[1]
    count = 2 * (25 + (size + 1) * (size + 2))
    trials, heights = np.empty((len(point), 0)), np.empty(0)  # from `point`, which may be infinite where held
    for round_number in range(_MOST_ROUNDS):
        trials = np.hstack([trials, axes @ _paired_draws(size, count, rng)])
        heights = np.concatenate([heights, surface.around(point, trials[:, -count:])])
        offsets = np.asarray(np.linalg.lstsq(axes, trials)[0], float)
        height, gradient, hessian, noise, error = _parabola(offsets, heights)
        curvatures, axes, turn = principal(axes, hessian)
        firm = np.maximum(curvatures, 0.25)
        along = gradient @ turn / firm
        promise = float(along**2 @ firm) / 2
        step = axes @ along / max(np.linalg.norm(along) / 1.5, 1)
        point, trials = point + step, trials - step[:, None]
        # The trials should reach far enough down to be told from the noise.
        depth = max(noise / 1.5, 1.0)
        summit = Summit(point, height + promise, axes, np.where(curvatures > error, curvatures, 0), promise < 0.25)
        if round_number > 1 and promise < 0.05 and error**2 * (1 / firm).sum() / 2 < _LOSS:
            break
        axes = surface.shortened(axes * np.sqrt(np.minimum(depth / firm, 2.0)), _WIDEST)
    return summit


def _parabola(offsets: Matrix, heights: Vector) -> tuple[float, Vector, Matrix, float, float]:
    """The height, gradient and Hessian at zero, the noise, and a slope's error. Near trials count most."""
    size, possible = len(offsets), np.isfinite(heights)
    offsets, heights = offsets[:, possible], heights[possible]
    first, second = np.triu_indices(size)
    design = np.vstack([np.ones(len(heights)), offsets, offsets[first] * offsets[second]]).T
    # Cubic terms keep a skew from passing for a slope, where there are trials enough to afford them.
    if len(heights) > _PER_CUBIC * math.comb(size + 3, 3):
        cubes = np.array(list(itertools.combinations_with_replacement(range(size), 3)))
        design = np.hstack([design, offsets[cubes].prod(axis=1).T])
    nearness = weights = np.exp(-(offsets**2).sum(axis=0) / (4 * size))
    for _ in range(5):
        solver = np.linalg.pinv(design * weights[:, None]) * weights
        terms = solver @ heights
        misses = heights - design @ terms
        noise = 1.5 * np.median(abs(misses)) + 1e-12
        weights = nearness / np.hypot(1, misses / (3 * noise))
    hessian = np.zeros((size, size))
    hessian[first, second] = terms[size + 1 :][: len(first)]
    error = noise * float(np.linalg.norm(solver[1 : size + 1])) / math.sqrt(size)
    return terms[0], terms[1 : size + 1], hessian + hessian.T, noise, error


def _paired_draws(size: int, count: int, rng: np.random.Generator) -> Matrix:
    """Opposite pairs, of exactly unit covariance."""
    half = np.linalg.qr(rng.standard_normal((count // 2, size)))[0].T * math.sqrt(count / 2)
    half *= rng.choice([-1, 1], (size, 1))
    return np.hstack([half, -half])
