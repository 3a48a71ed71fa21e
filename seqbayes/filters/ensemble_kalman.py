"""The ensemble Kalman filter."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from seqbayes.errors import ModelError
from seqbayes.filters.ensemble import Ensemble, EnsembleFilter, unrolled
from seqbayes.filters.localization import Localization
from seqbayes.filters.protocol import require_choice, require_count
from seqbayes.filters.tempered import TemperedSteps
from seqbayes.kernels.compiled import Vector
from seqbayes.kernels.inflation import adapt_inflation, inflate, rotated
from seqbayes.kernels.random import Random
from seqbayes.kernels.vectors import total
from seqbayes.model.bound import BoundModel
from seqbayes.model.row import Row

# With so many members, adaptive inflation gives back half of the variance that the updates take.
HALF_TRUSTED, HALF_TRUSTED_IF_PERTURBED = 5, 40


@dataclass(frozen=True)
class EnsembleKalmanFilter(EnsembleFilter):
    """A filter for large or chaotic systems, whose covariance is that of a few members.

    Args:
        update: "transform" is the symmetric square root; "stochastic" gives each member its own perturbed data.
        inflation: A number multiplies the anomalies after each row's update. "adaptive" finds a factor for each
            unknown, from the size of the ensemble and from how far the data have lately moved that unknown.
        localization: Lets each unknown learn only from nearby data, so that members may be far fewer than unknowns.
        rotation: Whether to mix the members at random after each update, keeping their mean and covariance, lest
            a few outliers come to carry the spread. By default, for the transform of a state without bounds.
    """

    members: int = 100
    update: Any = "transform"  # it hides the step of that name, so `prepare` hands the steps to another object
    inflation: Any = "adaptive"
    localization: Localization | None = None
    _: KW_ONLY
    rotation: bool | None = None

    health = ("nis", "steps", "inflation")

    def __post_init__(self) -> None:
        require_count(self, "members", least=2)
        require_choice(self, "update", ("transform", "stochastic"))
        factor = self.inflation
        if isinstance(factor, Real) and not isinstance(factor, bool) and 1 <= float(factor) < math.inf:
            object.__setattr__(self, "inflation", float(factor))
        elif not (isinstance(factor, str) and factor == "adaptive"):
            raise ModelError(
                f"inflation= must be 'adaptive' or a factor from 1 (none) up, such as 1.05, not {factor!r}"
            )
        if not isinstance(self.localization, Localization | None):
            raise ModelError(
                f"localization= must be like sb.Localization({{'site': 5}}), not {self.localization!r}"
            )
        if not isinstance(self.rotation, bool | None):
            raise ModelError(f"rotation= must be True or False, not {self.rotation!r}")

    def prepare(self, model: BoundModel) -> EnsembleFilter:
        super().prepare(model)
        return InflatedSteps(self, model)


class InflatedSteps(TemperedSteps):
    health = EnsembleKalmanFilter.health

    def __init__(self, method: EnsembleKalmanFilter, model: BoundModel) -> None:
        super().__init__(model, method.members, method.update == "stochastic", method.localization)
        space, self.inflation = model.space, method.inflation
        bounded = np.isfinite([space.lower, space.upper])[:, : space.states].any()
        self.rotates = not (self.stochastic or bounded) if method.rotation is None else method.rotation
        # Given room, draws are matched to their moments. Then only a curved transition leaves sampling error.
        perturbed = self.stochastic and self.members <= model.size + max(sensor.size for sensor in model.sensors)
        roomy = self.members > model.size + space.states * model.transition.noisy.any() and not perturbed
        self.exact = bool(roomy and (not space.states or model.transition.function.affine))
        if self.exact and self.inflation == "adaptive":
            self.inflation = 1.0
        self.distrust = 1 / (1 + self.members / (HALF_TRUSTED_IF_PERTURBED if perturbed else HALF_TRUSTED))

    def start(self, model: BoundModel, rng: Random) -> Ensemble:
        return super().start(model, rng)._replace(history=np.zeros((3, model.size)))

    def update(
        self, belief: Ensemble, model: BoundModel, row: Row, y: Vector, rng: Random
    ) -> tuple[Ensemble, float]:
        after, log_likelihood = super().update(belief, model, row, y, rng)
        if not after.steps:  # gates have rejected all the data
            return after._replace(inflation=1.0), log_likelihood
        space, history = model.space, belief.history.copy()
        members, factors = np.ascontiguousarray(unrolled(after.members, model)), np.empty(model.size)
        if self.inflation == "adaptive":
            before = np.ascontiguousarray(unrolled(belief.members, model))
            adapt_inflation(before, members, space.periods, space.states, self.distrust, history, factors)
        else:
            factors.fill(self.inflation)
        inflate(members, factors)
        members = rotated(members, rng) if self.rotates else members
        space.confine(members)
        inflation = total(factors) / len(factors)
        return Ensemble(members, after.nis, after.steps, after.streaks, inflation, history), log_likelihood

    def looseness(self, filtered: Ensemble) -> float:
        """Inflation stands for noise of this size. Local regressions, which disagree, need twice as much."""
        added = filtered.inflation**2 - 1 if filtered.inflation > 1 else 0.0
        least = 0.0 if self.exact else 0.05 / self.members
        return math.sqrt(max(added, least)) * (1 if self.atlas is None else 2)
