"""Ensemble Kalman inversion."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from seqbayes.errors import ModelError
from seqbayes.filters.ensemble import EnsembleFilter
from seqbayes.filters.localization import Localization
from seqbayes.filters.protocol import require_choice, require_count
from seqbayes.filters.tempered import TemperedSteps
from seqbayes.filters.unscented_inversion import ITERATION_SETTINGS, check_iteration, refuse_iteration
from seqbayes.model.bound import BoundModel

_TEMPERING = ("steps", "update", "localization")
_SETTINGS_OF = {
    "mean-field": ITERATION_SETTINGS,
    "tempering": _TEMPERING,
    "aldi": ("steps", *ITERATION_SETTINGS),
}


@dataclass(frozen=True)
class EnsembleKalmanInversion(EnsembleFilter):
    """An ensemble that takes in the data by Kalman updates, and needs no derivatives and no densities.

    Args:
        scheme: "tempering" takes in the likelihood as powers Δt that sum to one, each an update with the noise's
            covariance divided by Δt; `sb.run` does so at every row, and its settings imply it.
            "mean-field", the default of `sb.invert`, repeats an update until it stands still at the posterior.
            "aldi" goes on from there with Langevin steps, and makes each member a chain.
        steps: For tempering, a number of equal steps as in ES-MDA, or the Δt themselves; by default they adapt.
            For ALDI, the number of Langevin steps, by default 600.
        update: For tempering, "transform" (a square root, the default) or "stochastic" (perturbed data).
        localization: For tempering, a `Localization`, so that each unknown learns only from the data near it.
        step_size: The Δt of a mean-field update, by default 0.5, or of a Langevin step, by default 0.04.
        tolerance: Stop once an update changes the mean and the spread by less than so many posterior standard
            deviations, by default 0.001.
        max_iterations: Give up on that after so many updates, by default 100.
    """

    members: int = 100
    _: KW_ONLY
    scheme: str | None = None
    steps: Any = None
    update: Any = None  # it hides the step of that name, so `prepare` hands the steps to another object
    localization: Localization | None = None
    step_size: float | None = None
    tolerance: float | None = None
    max_iterations: int | None = None

    def __post_init__(self) -> None:
        require_count(self, "members", least=2)
        check_iteration(self)
        if not isinstance(self.localization, Localization | None):
            raise ModelError(f"localization= must be an sb.Localization, not {self.localization!r}")
        given = [name for name in (*_TEMPERING, *ITERATION_SETTINGS) if self.settings[name] is not None]
        if self.scheme is None and set(given) & set(_TEMPERING):
            object.__setattr__(self, "scheme", "tempering")
        if self.update is not None:
            require_choice(self, "update", ("transform", "stochastic"))
        if self.scheme is not None:
            require_choice(self, "scheme", tuple(_SETTINGS_OF))
            for name in given:
                if name not in _SETTINGS_OF[self.scheme]:
                    known = ", ".join(f"{each}=" for each in _SETTINGS_OF[self.scheme])
                    raise ModelError(f"the scheme {self.scheme!r} has no use for {name}=; it takes {known}")
        if isinstance(self.steps, list | tuple | np.ndarray) and self.scheme == "tempering":
            steps = tuple(float(each) if isinstance(each, Real) else math.nan for each in self.steps)
            if not (abs(sum(steps) - 1) < 1e-6 and min(steps) > 0):
                raise ModelError(f"steps= must be positive numbers that sum to one, not {self.steps!r}")
            object.__setattr__(self, "steps", steps)
        elif self.steps is not None:
            require_count(self, "steps", least=1)

    def prepare(self, model: BoundModel) -> EnsembleFilter:
        if self.scheme not in (None, "tempering"):
            raise ModelError(f"scheme={self.scheme!r} needs all the data at once; use sb.invert, or leave it out")
        refuse_iteration(self)
        super().prepare(model)
        return TemperedSteps(model, self.members, self.update == "stochastic", self.localization, self.fixed_step)

    def fixed_step(self, taken: int, done: float) -> float | None:
        """The Δt that follows `taken` others, which came to `done`; `None` if the steps adapt."""
        if self.steps is None:
            return None
        if isinstance(self.steps, int):
            return 1 / self.steps if taken < self.steps - 1 else 1 - done
        return min(self.steps[taken], 1 - done) if taken < len(self.steps) - 1 else 1 - done
