"""How far an ensemble's predictions are from one sensor's data, in units of its noise."""

import numpy as np
from scipy import linalg

from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.moments import unwrapped, wrapped
from seqbayes.model.conditional import Conditional
from seqbayes.model.noise import LOG_NORMAL
from seqbayes.model.sampling import LOG_ROOT_TWO_PI, reweight_student

EXACT = 1e-7  # a sensor without noise is given this fraction of the first predictions' spread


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
        self.floor: Vector | None = None
        self.student: tuple[Vector, float] | None = None  # the reweighted noise and its likelihood term
        self.log_constant = 0.0
        """With the latest noise, log p(y | a member) is this less half its squared misfit."""

    def residuals(self, sensor: Conditional) -> Matrix:
        sensor.centre_for_kalman()
        residuals = sensor.values[self.present] - self.y[:, None]
        return unwrapped(wrapped(residuals, self.periods), self.weights, self.periods)

    def reweight(self, sensor: Conditional, mean_squares: Vector) -> None:
        """Settle the Gaussian that stands for Student-t noise."""
        scales = self._sds(sensor)
        pairs = [
            reweight_student(*each)
            for each in zip(scales, sensor.dfs[self.present].mean(1), mean_squares, strict=True)
        ]
        self.student = np.array([sd for sd, _ in pairs]), sum(term for _, term in pairs)

    def whitened(self, sensor: Conditional, residuals: Matrix) -> Matrix:
        count = len(self.present)
        if self.floor is None:
            self.floor = EXACT * residuals.std(axis=1) + 1e-14 * abs(self.y) + 1e-150
        if sensor.part.correlated:
            root = np.zeros((sensor.part.size,) * 2)
            sensor.present[:count] = self.present
            sensor.kalman_root(self.weights, count, root)
            root = root[:count, :count]
            np.fill_diagonal(root, sds := np.where(root.diagonal() > 0, root.diagonal(), self.floor))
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
        return sds if sds.all() or self.floor is None else np.where(sds > 0, sds, self.floor)
