"""The unscented Kalman filter."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from seqbayes.filters.gaussian import GaussianSteps
from seqbayes.filters.protocol import Filter, require_count
from seqbayes.filters.requirements import require_declared_noise, require_moments
from seqbayes.kernels.compiled import Vector
from seqbayes.kernels.unscented import SigmaPoints
from seqbayes.model.bound import BoundModel

MOST_PASSES = 100


@dataclass(frozen=True)
class UnscentedKalmanFilter(Filter):
    """A Gaussian belief in square-root form, carried through the model by 2N + 1 sigma points.

    Where a sensor curves, its update is repeated with points drawn in around the posterior, at most
    `iterations` times; `iterations=1` is the textbook filter. The points lie at m ± cⱼsⱼ, where `spread` gives
    the cⱼ, as numbers or by the name of a rule: `"cubature"` (the default), `"julier"` (with `kappa`), `"merwe"`
    (with `alpha`, `beta`, `kappa`), `"modified"` or `"simplex"`. It may also be filterpy's sigma-point object.
    """

    spread: Any = None
    _: KW_ONLY
    iterations: int = MOST_PASSES
    alpha: float | None = None
    beta: float | None = None
    kappa: float | None = None

    gaussian, random, health = True, False, ("nis", "iterations")

    def __post_init__(self) -> None:
        require_count(self, "iterations", least=1)
        for name, value in vars(self.sigma_points).items():
            object.__setattr__(self, name, value)

    @property
    def sigma_points(self) -> SigmaPoints:
        """Where these settings place the points."""
        return SigmaPoints(self.spread, self.alpha, self.beta, self.kappa)

    def prepare(self, model: BoundModel) -> GaussianSteps:
        require_moments(model, type(self).__name__)
        require_declared_noise(model, type(self).__name__)
        return GaussianSteps(model, self.sigma_points.rule(model.size), self.iterations)

    def reservations(self, health: dict[str, Vector]) -> dict[str, Any]:
        return unsettled_rows(health, self.iterations)


def unsettled_rows(health: dict[str, Vector], iterations: int) -> dict[str, Any]:
    unsettled = health["iterations"] >= max(iterations, MOST_PASSES)
    return {"the update did not settle on one Gaussian (ParticleFilter needs none)": unsettled}
