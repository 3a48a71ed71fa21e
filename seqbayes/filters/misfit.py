"""How far an ensemble's predictions are from one sensor's data, in units of its noise."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.ensemble import updated
from seqbayes.kernels.moments import unwrapped, wrapped
from seqbayes.model.conditional import Conditional
from seqbayes.model.noise import LOG_NORMAL
from seqbayes.model.sampling import LOG_ROOT_TWO_PI, reweight_student

EXACT = 1e-7  # a sensor without noise is given this fraction of the first predictions' spread
MOST_REWEIGHTINGS = 50


class Misfit:
    """Call it with the sensor evaluated at the members, as often as they move."""

    def __init__(self, sensor: Conditional, y: Vector) -> None:
        part = sensor.part
        self.present = sensor.present[: part.select(y, sensor.present)].copy()
        self.y, self.periods = y[part.first + self.present], part.periods[self.present]
        self.log_jacobian = 0.0
        if part.family == LOG_NORMAL:
            self.y = np.log(self.y)
            self.log_jacobian = -self.y.sum()
        self.weights = np.full(sensor.count, 1 / sensor.count)
        self.first: Matrix | None = None  # the residuals before any update
        self.student: tuple[Vector, float] | None = None  # the reweighted noise and its likelihood term
        self.log_constant = 0.0
        """With the latest noise, log p(y | a member) is this less half its squared misfit."""

    def residuals(self, sensor: Conditional) -> Matrix:
        sensor.centre_for_kalman()
        residuals = sensor.values[self.present] - self.y[:, None]
        return unwrapped(wrapped(residuals, self.periods), self.weights, self.periods)

    def reweight(self, sensor: Conditional, mean_squares: Vector) -> None:
        """Settle the Gaussian that stands for Student-t noise."""
        self.student = student_noise(self._sds(sensor), sensor.dfs[self.present].mean(1), mean_squares)

    def whitened(self, sensor: Conditional, residuals: Matrix) -> Matrix:
        count = len(self.present)
        self.first = residuals if self.first is None else self.first
        if sensor.part.correlated:
            root = np.zeros((sensor.part.size,) * 2)
            sensor.present[:count] = self.present
            sensor.kalman_root(self.weights, count, root)
            root = root[:count, :count]
            np.fill_diagonal(
                root, sds := np.where(root.diagonal() > 0, root.diagonal(), least_noise(self.first, self.y))
            )
            misfits = linalg.solve_triangular(root, residuals, trans="T", check_finite=False)
        else:
            sds = self.student[0] if self.student else self._sds(sensor)
            misfits = residuals / sds[:, None]
        student = self.student[1] if self.student else 0.0
        self.log_constant = self.log_jacobian + student - np.log(sds).sum() - count * LOG_ROOT_TWO_PI
        return misfits

    def _sds(self, sensor: Conditional) -> Vector:
        sds = np.empty(len(self.present))
        sensor.kalman_sds(self.present, self.weights, sds)
        return sds if sds.all() or self.first is None else np.where(sds > 0, sds, least_noise(self.first, self.y))


def least_noise(residuals: Matrix, y: Vector) -> Vector:
    """The standard deviations that stand for no noise at all."""
    return EXACT * residuals.std(axis=1) + 1e-14 * abs(y) + 1e-150


def student_noise(scales: Vector, dfs: Vector, mean_squares: Vector) -> tuple[Vector, float]:
    """The Gaussian standard deviations that stand for Student-t noise, and their term in the log-likelihood."""
    pairs = [reweight_student(*each) for each in zip(scales, dfs, mean_squares, strict=True)]
    return np.array([sd for sd, _ in pairs]), sum(term for _, term in pairs)


def settle_student(
    residuals: Matrix, whitened: Callable[[Vector], Matrix], update: Callable[[Matrix, Matrix], Matrix] = updated
) -> Matrix:
    """Reweight until the noise agrees with the residuals that a Kalman update with it would leave.

    `whitened` gives the misfits under the noise that suits some mean squares of the residuals.
    """
    left = residuals
    for _ in range(MOST_REWEIGHTINGS):
        before = left.mean(axis=1) ** 2 + left.var(axis=1, ddof=1)
        left = update(residuals, misfits := whitened(before))
        if np.allclose(left.mean(axis=1) ** 2 + left.var(axis=1, ddof=1), before, rtol=1e-2, atol=0):
            break
    return misfits
