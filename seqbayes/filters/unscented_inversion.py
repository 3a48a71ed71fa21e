"""Unscented Kalman inversion."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from seqbayes.errors import ModelError
from seqbayes.filters.gaussian import GaussianSteps
from seqbayes.filters.protocol import Filter, require_count
from seqbayes.filters.requirements import require_declared_noise, require_moments
from seqbayes.filters.unscented import UnscentedKalmanFilter
from seqbayes.kernels.compiled import Vector
from seqbayes.model.bound import BoundModel

ITERATION_SETTINGS = ("step_size", "tolerance", "max_iterations")
_ROW_BY_ROW = UnscentedKalmanFilter("modified")


@dataclass(frozen=True, kw_only=True)
class UnscentedKalmanInversion(Filter):
    """A Gaussian posterior from 2N + 1 model runs an iteration, at m and m ± min(2, √N)·sⱼ.

    `sb.invert` repeats a mean-field update until it stands still. That would forget a stream's earlier rows, so
    under `sb.run` each row's update is iterated from the prediction instead, with the same points.

    Args:
        step_size: The Δt of an update, by default 0.5.
        tolerance: Stop once an update changes the mean and the spread by less than so many posterior standard
            deviations, by default 0.0001.
        max_iterations: Give up on that after so many updates, by default 100.
    """

    step_size: float | None = None
    tolerance: float | None = None
    max_iterations: int | None = None

    gaussian, random, health = True, False, UnscentedKalmanFilter.health

    def __post_init__(self) -> None:
        check_iteration(self)

    def prepare(self, model: BoundModel) -> GaussianSteps:
        refuse_iteration(self)
        require_moments(model, type(self).__name__)
        require_declared_noise(model, type(self).__name__)
        return _ROW_BY_ROW.prepare(model)

    def reservations(self, health: dict[str, Vector]) -> dict[str, Any]:
        return _ROW_BY_ROW.reservations(health)


def check_iteration(method: Filter) -> None:
    settings = method.settings
    if settings["max_iterations"] is not None:
        require_count(method, "max_iterations", least=1)
    for name in ("step_size", "tolerance"):
        if (value := settings[name]) is not None and not (isinstance(value, Real) and 0 < float(value) < 1):
            raise ModelError(f"{type(method).__name__} needs {name}= to lie between 0 and 1, not {value!r}")


def refuse_iteration(method: Filter) -> None:
    for name in (name for name in ITERATION_SETTINGS if method.settings[name] is not None):
        raise ModelError(f"{name}= is for all the data at once; use sb.invert, or leave it out")
