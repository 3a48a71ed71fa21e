"""Where a filter writes what it believes, row by row."""

import copy
import math
from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import special

from seqbayes.errors import ModelError
from seqbayes.filters.history import NO_HISTORY, History
from seqbayes.kernels.clouds import weighted_covariances, weighted_moments
from seqbayes.kernels.compiled import (
    Flags,
    Matrices,
    Matrix,
    PaddedMatrix,
    PaddedVector,
    Struct,
    Vector,
    compiled,
    interpreted,
    padded,
)
from seqbayes.kernels.products import column_squares, square_up
from seqbayes.kernels.roots import root_of
from seqbayes.kernels.vectors import total, wrap
from seqbayes.model.bound import BoundModel
from seqbayes.model.conditional import Conditional
from seqbayes.model.noise import LOG_NORMAL, OWN_LIKELIHOOD
from seqbayes.model.row import Row
from seqbayes.model.space import Space

KEEPABLE = ("sd", "covariance", "predicted", "quantiles", "members")
NUMBERS_BY_ROW = (
    "log_likelihoods", "failures", "means", "sds", "covariances", "predicted", "predicted_sds", "healths",
    "quantiles",
)  # fmt: skip
QUANTILES = np.array([0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975])

_QUANTILE_STEPS = special.ndtri(QUANTILES)
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(24)
_NODE_WEIGHTS = _NODE_WEIGHTS / _NODE_WEIGHTS.sum()


class Report(Struct):
    """The results of many rows, in natural units; a filter's calls fill the row `index`.

    What is not kept has no columns.
    """

    space: Space
    index: int
    observed: bool  # whether this row had anything to update with
    log_likelihoods: Vector
    failures: Vector
    rejections: Flags
    means: Matrix
    sds: Matrix
    covariances: Matrices
    predicted: Matrix
    predicted_sds: Matrix
    healths: Matrix
    quantiles: Matrices
    keeps_members: bool
    keeps_more: bool  # quantiles or members
    slopes: PaddedVector  # this and the next are scratch space
    square: PaddedMatrix
    history: History

    def __init__(self, model: BoundModel, rows: int, keep: Collection[str], health: tuple[str, ...]) -> None:
        def kept(name: str, size: int) -> int:
            return size if name in keep else 0

        size = model.size
        self.space, self.health_names, self.slopes = model.space, health, np.empty(size)
        self.history, self.square = NO_HISTORY, np.zeros([kept("covariance", size)] * 2)
        self.log_likelihoods, self.failures = np.zeros((2, rows))
        self.rejections = np.zeros(rows, bool)
        self.means, self.sds = np.full((2, rows, size), np.nan)
        self.covariances = np.full((rows, *[kept("covariance", size)] * 2), np.nan)
        self.predicted, self.predicted_sds = np.full((2, rows, kept("predicted", model.observed)), np.nan)
        self.healths = np.full((rows, len(health)), np.nan)
        self.quantiles = np.full((rows, kept("quantiles", size), len(QUANTILES)), np.nan)
        self.keeps_members, self.members, self.weights = "members" in keep, np.empty(0), np.empty(0)
        self.keeps_more = self.keeps_members or "quantiles" in keep

    def gaussian(self, mean: Any, covariance: Any) -> None:
        """Report a belief by its mean vector and covariance matrix."""
        mean, root = _mean_and_root(mean, covariance, self.space.size)
        self.write_gaussian(mean, padded(root))

    def sample(self, points: Any, weights: Any = None) -> None:
        """Report a belief by points (unknowns × count), of equal weight unless `weights` says otherwise."""
        points, weights = _points_and_weights(points, weights, self.space.size)
        self.write_sample(self.space.natural(points), weights, 1.0)

    def health(self, **values: float) -> None:
        """Report the numbers that the filter's `health` names."""
        for name, value in values.items():
            if name not in self.health_names:
                raise ModelError(f"to report {name!r}, list it in the filter's `health` tuple")
            self.healths[self.index, self.health_names.index(name)] = value

    def for_another_thread(self) -> "Report":
        """A report into the same arrays, with its own place in them."""
        return copy.copy(self)  # a padded field is never shared

    @compiled
    def finish_row(self, row: Row, log_likelihood: float) -> None:
        self.log_likelihoods[self.index], self.failures[self.index] = log_likelihood, row.failed
        self.rejections[self.index], row.rejected = row.rejected, False
        self.require_finite(log_likelihood)

    @compiled
    def require_finite(self, log_likelihood: float) -> None:
        if not abs(total(self.means[self.index]) + total(self.sds[self.index]) + log_likelihood) < np.inf:
            self.refuse_non_finite()

    @interpreted
    def refuse_non_finite(self) -> None:
        raise ModelError(
            "the estimate or its likelihood is no longer a finite number; look for a transition that grows "
            "without limit, or values beyond 1e150"
        )

    @compiled
    def write_gaussian(self, mean: Vector, root: PaddedMatrix) -> None:
        space, size = self.space, len(mean)
        means, sds, covariance = self.means[self.index], self.sds[self.index], self.covariances[self.index]
        slopes = self.slopes
        column_squares(root, slopes)
        for i in range(size):
            means[i], sds[i], slopes[i] = mean[i], math.sqrt(slopes[i]), 1.0
            for k in range(len(_QUANTILE_STEPS) if self.quantiles.shape[1] else 0):
                level = space.natural_value(i, mean[i] + sds[i] * _QUANTILE_STEPS[k])
                self.quantiles[self.index, i, k] = wrap(level, space.periods[i])
            if space.warps[i] >= 0:
                means[i], sds[i], slopes[i] = _natural_moments(space, i, mean[i], sds[i])
        if len(covariance):
            square_up(root, self.square)
        for i in range(len(covariance)):
            covariance[i, i] = sds[i] ** 2
            for j in range(i + 1, size):
                covariance[i, j] = covariance[j, i] = self.square[i, j] * slopes[i] * slopes[j]
        if self.keeps_members:
            self.refuse_members()

    @compiled
    def write_sample(self, points: Matrix, weights: Vector, correction: float) -> None:
        """`points` are natural, and `correction` multiplies their covariance."""
        periods, means, covariance = self.space.periods, self.means[self.index], self.covariances[self.index]
        for i in range(len(points)):
            means[i], variance = weighted_moments(points[i], weights, periods[i])
            self.sds[self.index, i] = math.sqrt(correction * variance)
            if len(covariance):
                covariance[i, i] = correction * variance
        weighted_covariances(points, weights, means, periods, covariance)
        for i in range(len(covariance)):
            for j in range(i):
                covariance[i, j] = covariance[j, i] = correction * covariance[i, j]
        if self.keeps_more:
            self.write_more_of_sample(points, weights)

    @compiled
    def write_forecast(self, sensor: Conditional, weights: Vector, correction: float) -> None:
        """From a sensor evaluated at weighted points, whose `values` are conditional means."""
        part = sensor.part
        for j in range(part.size):
            values, period = sensor.values[j], part.periods[j]
            mean, spread = wrap(values[0], period), 0.0
            if not part.function.shared or part.family == LOG_NORMAL:
                mean, spread = weighted_moments(values, weights, period)
                spread *= correction
            self.predicted[self.index, part.first + j] = mean
            self.predicted_sds[self.index, part.first + j] = math.sqrt(spread + sensor.variance(j, weights))

    @interpreted
    def refuse_members(self) -> None:
        raise ModelError("keep='members' needs a method that has members, such as ParticleFilter")

    @interpreted
    def write_more_of_sample(self, points: Matrix, weights: Vector) -> None:
        if self.quantiles.size:
            centre = self.means[self.index, :, None] * (self.space.periods[:, None] > 0)
            offsets = points - centre
            self.space.wrap_angles(offsets)
            levels = np.quantile(offsets, QUANTILES, axis=1, weights=weights, method="inverted_cdf")
            self.quantiles[self.index] = centre + levels.T
            self.space.wrap_angles(self.quantiles[self.index])
        if self.keeps_members:
            if not self.members.size:
                self.members = np.full((len(self.means), *points.shape), np.nan)
                self.weights = np.full((len(self.means), len(weights)), np.nan)
            self.members[self.index], self.weights[self.index] = points, weights


class Forecaster:
    """Stands in for a `Report`, and passes the belief that it is given through the sensors."""

    def __init__(self, model: BoundModel, out: Report) -> None:
        self.model, self.out, self.observed = model, out, False

    def gaussian(self, mean: Any, covariance: Any) -> None:
        mean, root = _mean_and_root(mean, covariance, self.model.size)
        self.sample(mean[:, None] + math.sqrt(len(mean)) * np.hstack([root.T, -root.T]))

    def sample(self, points: Any, weights: Any = None, correction: float = 1.0) -> None:
        model = self.model
        points, weights = _points_and_weights(points, weights, model.size)
        for sensor in model.sensors:
            if sensor.family != OWN_LIKELIHOOD and sensor.has_inputs(model.row):
                evaluated = model.evaluate(sensor, points, model.row)
                evaluated.centre_on_means()
                self.out.write_forecast(evaluated, weights, correction)

    def health(self, **values: float) -> None:
        pass


@compiled
def _natural_moments(space: Space, slot: int, mean: float, sd: float) -> tuple[float, float, float]:
    """A warped unknown's mean, standard deviation and average slope, by Gauss-Hermite quadrature."""
    centre, shift, square, slope = space.natural_value(slot, mean), 0.0, 0.0, 0.0
    for k in range(len(_NODES)):
        offset = space.natural_value(slot, mean + sd * _NODES[k]) - centre
        shift += _NODE_WEIGHTS[k] * offset
        square += _NODE_WEIGHTS[k] * offset**2
        slope += _NODE_WEIGHTS[k] * offset * _NODES[k]
    return centre + shift, math.sqrt(max(square - shift**2, 0.0)), slope / sd if sd > 0 else 0.0


def _mean_and_root(mean: Any, covariance: Any, size: int) -> tuple[Vector, Matrix]:
    if np.shape(mean) != (size,) or np.shape(covariance) != (size, size):
        raise ModelError(f"the filter must report a mean of shape {(size,)} and a covariance of {(size, size)}")
    if (root := root_of(covariance)) is None:
        raise ModelError(f"the filter reported a covariance that is not positive semidefinite:\n{covariance}")
    return np.array(mean, float), root


def _points_and_weights(points: Any, weights: Any, size: int) -> tuple[Matrix, Vector]:
    points = np.ascontiguousarray(points, float)
    weights = np.ones(points.shape[1:]) if weights is None else np.asarray(weights, float)
    if weights.ndim != 1 or points.shape != (size, len(weights)):
        raise ModelError(f"the filter must report points of shape ({size}, count), and one weight for each")
    return points, weights / weights.sum()
