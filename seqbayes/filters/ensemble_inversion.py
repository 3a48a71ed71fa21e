"""Ensemble Kalman inversion."""

import math
from dataclasses import dataclass

import numpy as np

from seqbayes.filters.ensemble import Ensemble, EnsembleFilter, redraw_failed
from seqbayes.filters.misfit import Misfit
from seqbayes.filters.protocol import require_count
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.ensemble import (
    Transform,
    adaptive_step,
    anomalies_of,
    coordinates_of,
    gaussian_evidence,
)
from seqbayes.kernels.random import Random
from seqbayes.model.bound import BoundModel
from seqbayes.model.conditional import Conditional
from seqbayes.model.noise import GAUSSIAN, STUDENT_T
from seqbayes.model.part import Part

MOST_REWEIGHTINGS = 50


@dataclass(frozen=True)
class EnsembleKalmanInversion(EnsembleFilter):
    """An ensemble that takes in each observation by tempering, and needs no derivatives and no densities.

    The likelihood comes in as powers Δt that sum to one, each a square-root Kalman update with the noise's
    covariance divided by Δt. The sensor is evaluated afresh for each, so the members follow its curves.
    """

    members: int = 100

    def __post_init__(self) -> None:
        require_count(self, "members", least=2)

    def assimilate(
        self, members: Matrix, model: BoundModel, sensor: Part, y: Vector, rng: Random
    ) -> tuple[Ensemble, float]:
        evaluated = model.evaluate(sensor, members, model.row)
        misfit = Misfit(evaluated, y)
        residuals = misfit.residuals(evaluated)
        if sensor.family == STUDENT_T:
            _settle_student(misfit, evaluated, residuals)
        straight = sensor.family in (GAUSSIAN, STUDENT_T) and sensor.spread.shared
        straight = straight and not model.space.distorts and bool(sensor.function.affine)

        # The prediction's own standard coordinates ride along, to measure the likelihood by at the end.
        size = len(members)
        joint = np.vstack([members, math.sqrt(self.members - 1) * coordinates_of(members)])
        done, steps = 0.0, 0
        while True:
            misfits, sound = (
                misfit.whitened(evaluated, residuals),
                ~evaluated.failed if evaluated.failures else slice(None),
            )
            if done >= 1:
                break
            step = _safe_step(misfits, done) if straight else adaptive_step(misfits[:, sound], done)
            joint[:, sound] = Transform.from_misfits(math.sqrt(step) * misfits[:, sound])(joint[:, sound])
            if evaluated.failures:
                joint = redraw_failed(joint, evaluated.failed, rng)
            done, steps = 1.0 if step == 1 - done else done + step, steps + 1
            evaluated = model.evaluate(sensor, joint[:size], model.row)
            residuals = misfit.residuals(evaluated)

        nis, log_determinant = _evidence(misfits[:, sound], joint[size:, sound])
        return Ensemble(joint[:size], nis, steps), misfit.log_constant - (nis + log_determinant) / 2


def _safe_step(misfits: Matrix, done: float) -> float:
    """A straight sensor needs no tempering, but shrinking the spread too far at once would lose its digits."""
    return float(min(1e8 / (misfits.var(axis=1).sum() + 1e-300), 1 - done))


def _evidence(misfits: Matrix, coordinates: Matrix) -> tuple[float, float]:
    """Fit a line to the sensor over the final members, and judge the data by it under the prediction N(0, I)."""
    offsets, anomalies = anomalies_of(coordinates), anomalies_of(misfits)
    slopes = np.linalg.lstsq(offsets.T, anomalies.T, rcond=1e-15)[0].T
    residuals = (anomalies - slopes @ offsets) / math.sqrt(misfits.shape[1] - 1)
    innovation = slopes @ coordinates.mean(axis=1) - misfits.mean(axis=1)
    return gaussian_evidence(innovation, np.hstack([slopes, residuals]))


def _settle_student(misfit: Misfit, sensor: Conditional, residuals: Matrix) -> None:
    """Reweight until the noise agrees with the residuals that a Kalman update with it would leave."""
    left = residuals
    for _ in range(MOST_REWEIGHTINGS):
        before = left.mean(axis=1) ** 2 + left.var(axis=1, ddof=1)
        misfit.reweight(sensor, before)
        left = Transform.from_misfits(misfit.whitened(sensor, residuals))(residuals)
        if np.allclose(left.mean(axis=1) ** 2 + left.var(axis=1, ddof=1), before, rtol=1e-2, atol=0):
            return
