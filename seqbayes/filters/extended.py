"""The extended Kalman filter."""

from dataclasses import dataclass
from typing import Any

from seqbayes.filters.gaussian import GaussianSteps
from seqbayes.filters.protocol import Filter, require_count
from seqbayes.filters.requirements import require_declared_noise, require_moments
from seqbayes.filters.unscented import MOST_PASSES, unsettled_rows
from seqbayes.kernels.compiled import Vector
from seqbayes.model.bound import BoundModel


@dataclass(frozen=True, kw_only=True)
class ExtendedKalmanFilter(Filter):
    """A Gaussian belief in square-root form, carried through the model's tangents at its mean.

    The derivatives are exact for a function that can be traced, and central differences for any other. Where
    an update lands so far off that the sensor's tangent no longer holds, it is repeated with the tangent there,
    at most `iterations` times; `iterations=1` is the textbook filter.
    """

    iterations: int = MOST_PASSES

    gaussian, random, health = True, False, ("nis", "iterations")

    def __post_init__(self) -> None:
        require_count(self, "iterations", least=1)

    def prepare(self, model: BoundModel) -> GaussianSteps:
        require_moments(model, type(self).__name__)
        require_declared_noise(model, type(self).__name__)
        return GaussianSteps(model, None, self.iterations)

    def reservations(self, health: dict[str, Vector]) -> dict[str, Any]:
        return unsettled_rows(health, self.iterations)
