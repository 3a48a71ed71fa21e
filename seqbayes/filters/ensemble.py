"""What all ensemble Kalman methods share: equally weighted members, drawn, moved and reported alike."""

import math
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from seqbayes.filters.analysis import Analysis
from seqbayes.filters.ensemble_smoother import regress_backward
from seqbayes.filters.gating import screen
from seqbayes.filters.misfit import Misfit
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Forecaster, Report
from seqbayes.filters.requirements import require_moments
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.ensemble import anomalies_of, matched
from seqbayes.kernels.moments import unwrapped
from seqbayes.kernels.random import Random
from seqbayes.model.bound import BoundModel
from seqbayes.model.noise import GAUSSIAN, LOG_NORMAL
from seqbayes.model.part import Part
from seqbayes.model.row import Row


class Ensemble(NamedTuple):
    members: Matrix  # unknowns × members
    nis: float = math.nan
    steps: float = math.nan
    streaks: Vector = np.zeros(0)  # for each sensor, how many times running its gate has rejected it
    inflation: float = math.nan
    history: Matrix = np.zeros((3, 0))  # what adaptive inflation remembers


class EnsembleFilter(Filter):
    """Subclasses say how one sensor's data move the members, in `assimilate`."""

    members: int
    gaussian = True
    health: ClassVar[tuple[str, ...]] = ("nis", "steps")

    def prepare(self, model: BoundModel) -> "EnsembleFilter":
        require_moments(model, type(self).__name__)
        return self

    def start(self, model: BoundModel, rng: Random) -> Ensemble:
        members = model.prior.from_normal(matched(rng.normals(model.size, self.members)))
        return Ensemble(members, streaks=np.zeros(len(model.sensors)))

    def predict(self, belief: Ensemble, model: BoundModel, row: Row, y: Vector, rng: Random) -> Ensemble:
        members = belief.members.copy()
        transition = model.evaluate(model.transition, members, row, rng)
        if transition.part.family in (GAUSSIAN, LOG_NORMAL) and transition.part.noisy.any():
            members[: model.space.states] = transition.values
            transition.shift(
                matched(rng.normals(model.space.states, self.members), unrolled(members, model)), members
            )
        else:
            transition.draw(rng, members)
        if transition.failures:
            members = redraw_failed(unrolled(members, model), transition.failed, rng)
        model.space.confine(members)
        return Ensemble(members, streaks=belief.streaks, history=belief.history)

    def update(
        self, belief: Ensemble, model: BoundModel, row: Row, y: Vector, rng: Random
    ) -> tuple[Ensemble, float]:
        members, steps, log_likelihood = belief.members, 0.0, 0.0
        nis = screen(members, np.full(self.members, 1 / self.members), belief.streaks, model, y, self.nis)
        for sensor in model.sensors_observing(y):
            after, term = self.assimilate(unrolled(members, model), model, sensor, y, rng)
            members, nis, steps, log_likelihood = (
                after.members,
                nis + after.nis,
                steps + after.steps,
                log_likelihood + term,
            )
            model.space.confine(members)
        return Ensemble(members, nis, steps, belief.streaks, history=belief.history), log_likelihood

    def assimilate(
        self, members: Matrix, model: BoundModel, sensor: Part, y: Vector, rng: Random
    ) -> tuple[Ensemble, float]:
        """New members given one sensor's data, and its log-likelihood. Angles come and go unwrapped."""
        raise NotImplementedError

    def analysis(self, sensor: Part) -> Analysis:
        return Analysis()

    @cached_property
    def analysis_of_unknowns(self) -> Analysis:
        """For data that lie where the unknowns do."""
        return Analysis()

    def nis(self, sensor: Part, members: Matrix, weights: Vector, model: BoundModel, y: Vector) -> float:
        """What a gate judges by."""
        evaluated = model.evaluate(sensor, members, model.row)
        misfit = Misfit(evaluated, y)
        misfits = misfit.whitened(evaluated, misfit.residuals(evaluated))
        return self.analysis(sensor).of(misfit.present).evidence(misfits)[0]

    def forecast(self, belief: Ensemble, model: BoundModel, row: Row, out: Report) -> None:
        Forecaster(model, out).sample(belief.members, correction=self.members / (self.members - 1))

    def report(self, belief: Ensemble, model: BoundModel, out: Report) -> None:
        weights = np.full(self.members, 1 / self.members)
        out.write_sample(model.space.natural(belief.members), weights, self.members / (self.members - 1))
        if out.observed:
            out.health(**{name: getattr(belief, name) for name in self.health})

    def backward(
        self, filtered: Ensemble, predicted: Ensemble, smoothed: Ensemble, model: BoundModel, row: Row, rng: Random
    ) -> Ensemble:
        clouds = filtered.members, predicted.members, smoothed.members
        return smoothed._replace(members=regress_backward(*clouds, model.space, self.analysis_of_unknowns))


def unrolled(members: Matrix, model: BoundModel) -> Matrix:
    if not model.space.confined.size:
        return members
    return unwrapped(members, np.full(members.shape[1], 1 / members.shape[1]), model.space.periods)


def redraw_failed(members: Matrix, failed: np.ndarray, rng: Random) -> Matrix:
    """Replace the failed members with draws from the Gaussian of the others."""
    sound = members[:, ~failed]
    mixtures = rng.normals(sound.shape[1], int(failed.sum())) / math.sqrt(max(sound.shape[1] - 1, 1))
    members = members.copy()
    members[:, failed] = sound.mean(axis=1, keepdims=True) + anomalies_of(sound) @ mixtures
    return members
