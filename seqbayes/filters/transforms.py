"""The two steps of a Gaussian filter, as plain functions of a mean and a covariance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from seqbayes.errors import DataError, ModelError, warn
from seqbayes.filters.conditioning import Conditioner
from seqbayes.filters.linearisation import Linearisation
from seqbayes.kernels.compiled import Matrix, Vector, padded
from seqbayes.kernels.roots import root_of, whiten
from seqbayes.kernels.unscented import SigmaPoints
from seqbayes.model.bound import BoundModel
from seqbayes.model.declarations import Sensor
from seqbayes.model.model import Model
from seqbayes.model.noise import Gaussian
from seqbayes.model.row import Row
from seqbayes.model.schema import Column, Schema
from seqbayes.tracing.vectorized import Vectorized


class Transformed(NamedTuple):
    """The moments of a function's value."""

    mean: Vector
    covariance: Matrix
    cross_covariance: Matrix  # inputs × outputs


class Updated(NamedTuple):
    """A Gaussian given an observation."""

    mean: Vector
    covariance: Matrix
    gain: Matrix  # inputs × outputs; zero for a value that is missing
    log_likelihood: float


def unscented_transform(
    function: Callable[[Any], Any],
    mean: Any,
    covariance: Any,
    spread: Any = None,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    kappa: float | None = None,
) -> Transformed:
    """The moments of `function(x)` for x ~ N(`mean`, `covariance`), from 2N + 1 sigma points.

    `function` takes one point, a vector, unless it is `sb.vectorized`. `spread`, `alpha`, `beta` and `kappa`
    place the points, as for `UnscentedKalmanFilter`.
    """
    line, _, root, _ = _fit(function, mean, covariance, 0.0, SigmaPoints(spread, alpha, beta, kappa))
    scatter = line.slopes.T @ line.slopes + line.residuals.T @ line.residuals
    return Transformed(line.value + line.shift, scatter, root.T @ line.slopes)


def kalman_transform(
    function: Callable[[Any], Any],
    mean: Any,
    covariance: Any,
    observed: Any,
    noise_covariance: Any,
    spread: Any = None,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    kappa: float | None = None,
) -> Updated:
    """Condition x ~ N(`mean`, `covariance`) on `observed` = `function(x)` + noise, by one Kalman update.

    It is exact for an affine function, and uses the `unscented_transform` for any other. NaN is a missing value.
    """
    points = SigmaPoints(spread, alpha, beta, kappa)
    line, mean, root, row = _fit(function, mean, covariance, noise_covariance, points)
    y = np.array(observed, float).ravel()
    if y.shape != line.value.shape or np.isinf(y).any():
        raise DataError(f"observed must be {len(line.value)} finite numbers, or NaN where missing, not {observed}")
    update, gain = Conditioner(line, most_passes=1), np.zeros((len(mean), len(y)))
    count = update.select(y)
    update.condition(padded(mean), padded(root), row)
    for unit, column in zip(np.eye(count), np.flatnonzero(~np.isnan(y)), strict=True):
        whiten(padded(update.top), unit, count)
        gain[:, column] = unit @ update.gain[:count] @ root
    mean, root = mean + update.shift @ root, update.shrink @ root
    return Updated(mean, root.T @ root, gain, update.log_likelihood)


def _fit(
    function: Callable[[Any], Any], mean: Any, covariance: Any, noise: Any, points: SigmaPoints
) -> tuple[Linearisation, Vector, Matrix, Row]:
    """Treat the function as the one sensor of a static model, and fit the filters' line to it."""
    mean = np.array(mean, float, ndmin=1)
    if mean.ndim != 1 or not mean.size or not np.isfinite(mean).all():
        raise ModelError(f"mean must be a vector of finite numbers, not {mean}")
    root = _root("covariance", covariance, len(mean))
    together = isinstance(function, Vectorized)

    def call(x: Any) -> Any:
        values = np.asarray(function(x))
        return values.reshape(-1, x.shape[-1]) if together else values.ravel()

    with np.errstate(all="ignore"):
        size = call(mean[:, None].copy() if together else mean.copy()).size
        noise_root = _root("noise_covariance", noise, size)
        sensor = Sensor(
            "the function", Vectorized(call) if together else call, Gaussian(cov=noise_root.T @ noise_root)
        )
        model = Model(parameters={"x": stats.norm(mean, np.linalg.norm(root, axis=0))}, sensors=sensor)
        bound = BoundModel(model, Schema({"the function": Column(shape=(size,))}), gaussian=True)
        line = Linearisation(bound, bound.sensors[0], points.rule(len(mean)))
        line.fit(mean, padded(root), bound.row)
    if bound.row.failed:
        warn(f"{bound.row.failed} sigma points failed and mirror their partners, as when {bound.row.complaint}")
    return line, mean, root, bound.row


def _root(name: str, covariance: Any, size: int) -> Matrix:
    """Of a matrix, or of variances: one for all, or one each."""
    matrix = np.asarray(covariance, float)
    if matrix.shape not in ((), (size,), (size, size)):
        raise ModelError(f"{name} has shape {matrix.shape}; expected {(size, size)}, or variances")
    if (root := root_of(matrix if matrix.ndim == 2 else np.diag(np.broadcast_to(matrix, size)))) is None:
        raise ModelError(f"{name} is not symmetric and positive semidefinite:\n{matrix}")
    return root
