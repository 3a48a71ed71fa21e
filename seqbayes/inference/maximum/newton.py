"""Newton's method by finite differences, taken along axes that follow the curvature."""

import numpy as np
from scipy import optimize

from seqbayes.inference.maximum.surface import FLAT, Summit, Surface, principal
from seqbayes.kernels.compiled import Matrix, Vector

_STEP = 0.02  # of the differences, in standard deviations
_GAIN = 1e-6  # a step that promises less is the last
_GAIN_IF_ROUGH = 0.01  # what may be left where no step gains, as solvers' tolerances can cause
_LONGEST = 4.0  # of a step, in logarithms
_PATIENCE = 25  # iterations without a gain that matters
_FEW = 6  # with more unknowns a Hessian costs too much for the way up


def climb(surface: Surface, point: Vector, axes: Matrix, iterations: int) -> Summit:
    """`axes` are a guess at the standard deviations, which may be wrong by any factor."""
    size, height = len(point), surface.heights(point[:, None])[0]
    curvatures, rose = np.zeros(axes.shape[1]), 0
    for iteration in range(iterations):
        if iteration > rose + _PATIENCE:
            break
        reach = max(_STEP, 1e-4 * np.sqrt(abs(height)))  # far down, the heights' rounding is coarse
        axes = surface.shortened(axes, _LONGEST * _STEP / reach)
        height, gradient, hessian = _derivatives(surface, point, axes, reach)
        if not np.isfinite(hessian).all():  # a wall is near
            curvatures, axes = np.zeros(len(gradient)), axes / np.where(np.isfinite(hessian.diagonal()), 2, 30)
            continue
        curvatures, axes, turn = principal(axes, hessian)
        # Taking the curvature's size, and not its sign, leads away from a saddle.
        along = (gradient @ turn) / np.maximum(abs(curvatures), FLAT / 10)
        promise, trusted = float(gradient @ turn @ along) / 2, abs(curvatures).max() < 4
        if promise < _GAIN and curvatures.min() < -0.01:
            along[curvatures.argmin()], promise = 1.0, 1.0
        step = surface.shortened((axes @ along)[:, None], _LONGEST)
        reached, gain = _line_search(surface, point, height, step, promise)
        point, height, rose = reached, height + gain, iteration if gain > _GAIN_IF_ROUGH else rose
        if trusted and (promise < _GAIN or gain < _GAIN / 100):
            return Summit(point, height, axes, curvatures, promise < _GAIN_IF_ROUGH)
        # A flat axis grows by little, for its curvature may be only the plateau's.
        scales = np.sqrt(np.maximum(abs(curvatures), 0.01 if iteration > 1 else 1e-4))
        axes, curvatures = axes / scales, curvatures / scales**2
        if size > _FEW and promise > 1:
            point, height = _quasi_newton(surface, point, height, surface.shortened(axes, _LONGEST))
    return Summit(point, height, axes, curvatures, False)


def verified(surface: Surface, summit: Summit) -> tuple[Summit, bool]:
    """Measure the curvatures again further out, and say if they are the surface's own and not a wrinkle's.

    A straight axis leaves a level ridge that bends, and so falls ever more steeply. That counts as no curvature.
    """
    firm = np.flatnonzero(summit.curvatures > FLAT)
    steps = surface.shortened(0.3 * summit.axes[:, firm], 0.3)
    shares = np.linalg.norm(steps, axis=0) / np.linalg.norm(summit.axes[:, firm], axis=0)
    heights = surface.around(summit.point, np.hstack([np.zeros((len(steps), 1)), steps, -steps]))
    falls = 2 * (heights[0] - heights[1:]).reshape(2, -1) / (shares**2 * summit.curvatures[firm])
    ridge, curvatures = np.isfinite(falls).all(axis=0) & (falls.min(axis=0) > 10), summit.curvatures.copy()
    curvatures[firm[ridge]] = 0.0
    holds = summit.converged and np.all(ridge | (abs(falls.mean(axis=0) - 1) < 0.35))
    return summit._replace(curvatures=curvatures), bool(holds)


def _derivatives(surface: Surface, point: Vector, axes: Matrix, step: float) -> tuple[float, Vector, Matrix]:
    """The height again, as this batch has it, and its gradient and Hessian with respect to the axes."""
    size = axes.shape[1]
    first, second = np.nonzero(np.tri(size, k=-1))
    offsets = step * np.hstack([axes, axes[:, first] + axes[:, second]])
    heights = surface.around(point, np.hstack([np.zeros((len(point), 1)), offsets, -offsets]))
    ahead, behind = (heights[1:] - heights[0]).reshape(2, -1)
    bends = (ahead + behind) / step**2
    hessian = np.diag(bends[:size])
    hessian[first, second] = hessian[second, first] = (bends[size:] - bends[first] - bends[second]) / 2
    return heights[0], (ahead - behind)[:size] / (2 * step), hessian


def _line_search(
    surface: Surface, point: Vector, height: float, step: Matrix, promise: float
) -> tuple[Vector, float]:
    """Shorten the step until it gains, or lengthen it while it gains more than a parabola would."""
    gain = surface.around(point, step)[0] - height
    for _ in range(12 if promise > _GAIN else 0):
        if gain > 0:
            break
        step = step / 3
        gain = surface.around(point, step)[0] - height
    else:
        return (point + step[:, 0], gain) if gain > 0 else (point, 0.0)
    for _ in range(30 if gain > 1.1 * promise else 0):
        longer = surface.shortened(2 * step, _LONGEST)
        if (further := surface.around(point, longer)[0] - height) <= gain:
            break
        step, gain = longer, further
    return point + step[:, 0], gain


def _quasi_newton(surface: Surface, point: Vector, height: float, axes: Matrix) -> tuple[Vector, float]:
    """A stretch of the way on gradients alone."""
    size = axes.shape[1]
    offsets = _STEP * np.hstack([np.zeros((len(point), 1)), axes, -axes])

    def depth_and_slope(along: Vector) -> tuple[float, Vector]:
        shift = axes @ along
        if abs(shift[surface.stretched]).max(initial=0) < 2 * _LONGEST:
            depths = height - surface.around(point + shift, offsets)
            if np.isfinite(depths).all():
                return depths[0], (depths[1 : size + 1] - depths[size + 1 :]) / (2 * _STEP)
        return np.inf, np.zeros(size)

    options = {"maxiter": size, "gtol": 0.01}
    found = optimize.minimize(depth_and_slope, np.zeros(size), jac=True, method="BFGS", options=options)
    return (point + axes @ found.x, height - found.fun) if found.fun < 0 else (point, height)
