"""From the outputs of model runs to their misfits: the differences from the data, in units of the noise."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from seqbayes.errors import ModelError
from seqbayes.filters.misfit import least_noise, settle_student, student_noise
from seqbayes.inference.trajectories import Record
from seqbayes.kernels.compiled import Flags, Indices, Matrices, Matrix, Vector
from seqbayes.kernels.moments import unwrapped, wrapped
from seqbayes.model.bound import BoundModel
from seqbayes.model.noise import LOG_NORMAL, POISSON
from seqbayes.model.part import Part
from seqbayes.model.sampling import LOG_ROOT_TWO_PI

_WILD = 1e100  # a residual whose square, over the noise's, might overflow
_ROUNDING = 1e-12  # of a correlation matrix, which may be singular


class Block(NamedTuple):
    """One correlated sensor, at every row."""

    present: Flags  # rows × components
    data: Indices  # the places of those values among all the data
    inverse_roots: Matrices  # of the correlations, for each row or for all


class Whitening:
    """One series' data that are not missing, as one vector, row after row."""

    def __init__(self, model: BoundModel, y: Matrix) -> None:
        self.model, self.present = model, ~np.isnan(y)
        self.places = np.flatnonzero(self.present)
        components = self.places % model.observed
        families = np.concatenate([np.full(sensor.size, sensor.family) for sensor in model.sensors])[components]
        self.periods = np.concatenate([sensor.periods for sensor in model.sensors])[components]
        self.logged, self.counts = np.flatnonzero(families == LOG_NORMAL), families >= POISSON
        self.angles = bool(self.periods.any())
        self.y = y.ravel()[self.places]
        self.y[self.logged] = np.log(self.y[self.logged])
        self.varies = bool(self.counts.any()) or not all(
            setting.shared for sensor in model.sensors for setting in (sensor.spread, sensor.df)
        )
        """Whether the noise depends on the points."""
        self.known = False  # whether any noise has been read
        self.floor = np.empty(0)
        self.log_constant = 0.0
        """With the latest noise, log p(y | a point) is this less half its squared misfit."""
        self.leniency = 1.0
        """What squared misfits must be multiplied by, to be judged as if counts were Gaussian."""

    def read_noise(self, record: Record) -> None:
        if self.known and not self.varies:
            return
        sds, dfs = record.sds.ravel()[self.places], record.dfs.ravel()[self.places]
        self.sds = np.where(self.counts & (sds == 0), 1.0, sds)
        self.exact, self.student = np.flatnonzero(self.sds == 0), np.flatnonzero(dfs < np.inf)
        self.dfs, self.blocks, corner = dfs[self.student], [], 0
        self.base = -self.y[self.logged].sum() - len(sds) * LOG_ROOT_TWO_PI - np.log(self.sds[self.sds > 0]).sum()
        for sensor in (sensor for sensor in self.model.sensors if sensor.correlated):
            covariances = record.covariances[:, corner : (corner := corner + sensor.size**2)]
            self.blocks.append(self._block(sensor, covariances.reshape(-1, sensor.size, sensor.size)))
        self.known = True

    def residuals(self, outputs: Matrices, failed: Flags | None) -> tuple[Matrix, Flags | None]:
        """Data × points, and the points that failed, before or now; `None` if none did."""
        residuals = outputs.reshape(-1, outputs.shape[-1])
        if len(self.places) < len(residuals) or len(self.logged):
            residuals = residuals[self.places]
            with np.errstate(all="ignore"):
                residuals[self.logged] = np.log(residuals[self.logged])
        residuals = residuals - self.y[:, None]
        if not np.vdot(residuals, residuals) < _WILD**2:
            wild = np.count_nonzero(abs(residuals) < _WILD, axis=0) < len(residuals)
            failed = wild if failed is None else wild | failed
        if failed is not None and failed.any():
            residuals[:, failed] = 0.0 if failed.all() else residuals[:, [failed.argmin()]]
        else:
            failed = None
        if self.angles:
            count = residuals.shape[1]
            residuals = unwrapped(wrapped(residuals, self.periods), np.full(count, 1 / count), self.periods)
        return residuals, failed

    def misfits(self, residuals: Matrix, weights: Vector, remaining: float) -> Matrix:
        """Student-t noise is reweighted by the residuals left after the `remaining` power of the likelihood."""
        if len(self.exact) and not len(self.floor):
            self.floor = least_noise(residuals, self.y)
        if not len(self.student):
            misfits = self._whitened(residuals, None)
        elif not remaining:
            misfits = self._whitened(residuals, residuals**2 @ weights)
        else:
            root = np.sqrt(remaining)
            misfits = settle_student(residuals, lambda squares: root * self._whitened(residuals, squares)) / root
        if self.varies and self.counts.any():
            self._correct_for_counts(misfits @ weights)
        return misfits

    def _correct_for_counts(self, centre: Vector) -> None:
        """A count of 1 where 0.02 is expected is seven standard deviations out, but no great surprise."""
        y, sds, own = self.y[self.counts], self.sds[self.counts], centre[self.counts]
        means = np.maximum(y + sds * own, 1e-100)
        # The negative binomial of this mean and variance, which for a Poisson sensor is as good as its limit.
        dispersions = means / np.maximum(sds**2 / means - 1, 1e-8)
        exact, saturated = (
            stats.nbinom.logpmf(y, dispersions, dispersions / (dispersions + m)) for m in (means, y)
        )
        self.log_constant += np.sum(exact + own**2 / 2 + np.log(sds) + LOG_ROOT_TWO_PI)
        total = centre @ centre
        self.leniency = float(np.clip(1 + (2 * np.sum(saturated - exact) - own @ own) / (total + 1e-100), 0, 1))

    def _whitened(self, residuals: Matrix, mean_squares: Vector | None) -> Matrix:
        sds, self.log_constant = self.sds, self.base
        if len(self.exact):
            sds = np.where(sds > 0, sds, self.floor)
            self.log_constant -= np.log(sds[self.exact]).sum()
        if mean_squares is not None:
            sds, scales = sds.copy(), sds[self.student]
            sds[self.student], term = student_noise(scales, self.dfs, mean_squares[self.student])
            self.log_constant += term - np.log(sds[self.student] / scales).sum()
        misfits = residuals * (1 / sds)[:, None]
        for present, data, inverse_roots in self.blocks:
            by_row = np.zeros((*present.shape, misfits.shape[1]))
            by_row[present] = misfits[data]
            misfits[data] = (inverse_roots @ by_row)[present]
        return misfits

    def _block(self, sensor: Part, covariances: Matrices) -> Block:
        columns = slice(sensor.first, sensor.first + sensor.size)
        present, identity = self.present[:, columns], np.eye(sensor.size)
        data = (self.present.cumsum() - 1).reshape(self.present.shape)[:, columns][present]
        with np.errstate(all="ignore"):
            sds = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
            noisy = present & (sds != 0)
            correlations = covariances / sds[:, :, None] / sds[:, None, :]
        # A missing value is made independent of the rest, which leaves them their own marginal.
        correlations = np.where(noisy[:, :, None] & noisy[:, None, :], correlations, identity)
        correlations = correlations[:1] if (correlations == correlations[0]).all() else correlations
        try:
            if not np.allclose(correlations, correlations.mT, rtol=0, atol=1e-8):
                raise np.linalg.LinAlgError
            roots = np.linalg.cholesky(correlations + _ROUNDING * identity)
        except np.linalg.LinAlgError:
            raise ModelError(f"{sensor.spread.label} is not symmetric and positive semidefinite") from None
        self.base -= np.log(np.diagonal(roots, axis1=1, axis2=2)).sum() * (len(present) // len(roots))
        return Block(present, data, np.linalg.inv(roots))
