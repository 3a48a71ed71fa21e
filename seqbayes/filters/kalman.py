"""The Kalman filter: the exact answer for an affine model with Gaussian noise."""

from dataclasses import dataclass

import numpy as np

from seqbayes.errors import ModelError
from seqbayes.filters.gaussian import GaussianSteps
from seqbayes.filters.protocol import Filter
from seqbayes.filters.requirements import require_declared_noise, require_moments
from seqbayes.filters.unscented import MOST_PASSES
from seqbayes.kernels.unscented import SigmaPoints
from seqbayes.model.bound import BoundModel
from seqbayes.model.noise import LOG_NORMAL
from seqbayes.model.part import Part


@dataclass(frozen=True)
class KalmanFilter(Filter):
    """The square-root Kalman filter, for a model that is affine in its unknowns, however it is written."""

    gaussian, random, health = True, False, ("nis", "iterations")

    def prepare(self, model: BoundModel) -> GaussianSteps:
        require_moments(model, "KalmanFilter")
        require_declared_noise(model, "KalmanFilter")
        for unknown in model.space.unknowns:
            if model.space.warps[unknown.start] >= 0:
                _refuse(f"the prior of the parameter {unknown.name!r} is not normal")
        for part in (model.transition, *model.sensors):
            if not _is_affine(model, part):
                logarithm = "the logarithm of " * (part.family == LOG_NORMAL and part.is_sensor)
                _refuse(f"{logarithm}{part.function.label} is not affine in the unknowns")
        return GaussianSteps(model, SigmaPoints().rule(model.size), MOST_PASSES)


def _refuse(reason: str) -> None:
    raise ModelError(f"KalmanFilter needs a linear model, but {reason}; use UnscentedKalmanFilter")


def _is_affine(model: BoundModel, part: Part) -> bool:
    """By the tape where there is one; otherwise by trial along random chords, near the prior and far from it."""
    function, on_logarithm = part.function, part.family == LOG_NORMAL and part.is_sensor
    if function.affine is not None and not on_logarithm:
        return function.affine
    centre = model.probe.points[:, :1]
    spread = np.abs(model.probe.points[:, 1:] - centre) + 1e-3 * np.abs(centre)
    scales = np.repeat([1.0, 10.0] if on_logarithm else [1.0, 10.0, 1e3, 1e6], 4)
    ends = centre + np.where(spread > 0, spread, 1) * scales * np.random.default_rng(0).normal(
        size=(2, model.size, len(scales))
    )
    first, second = model.space.natural(ends[0]), model.space.natural(ends[1])
    try:
        values = [function(points, model.probe.row) for points in (first, second, 0.3 * first + 0.7 * second)]
    except ModelError:
        if model.schema.inputs.keys().isdisjoint(model.schema.guessed):
            raise
        return True  # a stream asks again once a row has shown what the input is like
    at_first, at_second, between = np.log(values) if on_logarithm else values
    size = abs(at_first) + abs(at_second)
    return bool(np.all(abs(0.3 * at_first + 0.7 * at_second - between) <= 1e-9 * size))
