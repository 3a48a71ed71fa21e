"""The particle filter: sampling, importance weighting and resampling, each posterior the next prior."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from seqbayes.errors import DataError, ModelError
from seqbayes.filters.backward_simulation import simulate_backward
from seqbayes.filters.gating import PATIENCE, screen
from seqbayes.filters.particles import Particles
from seqbayes.filters.protocol import Filter, require_choice, require_count
from seqbayes.filters.report import Report
from seqbayes.filters.resampler import Resampler
from seqbayes.filters.rescue import KEPT, Rescue, Sample, ancestry, enough_ancestors, guidable_as_evaluated
from seqbayes.filters.static_particles import StaticParticleSteps
from seqbayes.kernels.compiled import Matrix, Struct, Vector, compiled, flat, interpreted
from seqbayes.kernels.random import Random
from seqbayes.kernels.resampling import SCHEMES
from seqbayes.kernels.vectors import assign
from seqbayes.kernels.weights import normalise
from seqbayes.model.bound import BoundModel
from seqbayes.model.noise import LOG_NORMAL, OWN_LIKELIHOOD
from seqbayes.model.row import Row
from seqbayes.model.sampling import Sampler


@dataclass(frozen=True)
class ParticleFilter(Filter):
    """A belief of any shape, carried by weighted particles.

    `proposal="bootstrap"` is the textbook filter, which draws each step blind to the observation. `"auxiliary"`
    first favours the particles that are heading for it, and `"regularised"` resamples from kernels around the
    particles. `"auto"` is the bootstrap filter where that works, guides the draws where it would collapse, and
    regularises the unknowns that too little noise renews.

    Particles are resampled when their effective number falls below `resample_below` times their number,
    by a `"systematic"`, `"stratified"`, `"residual"` or `"multinomial"` scheme.

    On a static model Metropolis moves renew the particles. They replay the past rows, which are therefore kept.
    """

    particles: int = 1_000
    proposal: str = "auto"
    _: KW_ONLY
    resampling: str = "systematic"
    resample_below: float = 0.5

    health = ("ess",)

    def __post_init__(self) -> None:
        require_count(self, "particles", least=1)
        require_choice(self, "proposal", ("auto", "bootstrap", "auxiliary", "regularised"))
        require_choice(self, "resampling", SCHEMES)
        if not 0 <= self.resample_below <= 1:
            raise ModelError(f"resample_below= is a fraction from 0 to 1, not {self.resample_below!r}")

    def prepare(self, model: BoundModel) -> Any:
        if model.space.states:
            return ParticleSteps(self, model)
        if self.proposal not in ("auto", "bootstrap"):
            raise ModelError(
                f"proposal={self.proposal!r} concerns the transition, and the model has none; use 'auto'"
            )
        return StaticParticleSteps(self, model)

    def reservations(self, health: dict[str, Vector]) -> dict[str, Any]:
        collapsed = health["ess"] < enough_ancestors(self.particles) / 6
        return {"the particles collapsed onto a few (see `ess`; look for outliers, or use more)": collapsed}


class ParticleSteps(Struct):
    transition: Sampler
    sensors: tuple[Sampler, ...]
    resampler: Resampler
    looks_ahead: bool
    rescues: bool
    gated: bool
    earlier: Matrix  # the particles before the latest step, if a rescue would have to move them again
    earlier_weights: Vector  # and their weights before the latest update
    moved_row: int  # the rows in which `earlier`, and the sensors' values, were last set
    forecast_row: int
    ancestry: float  # after a rescue, the effective number of ancestors

    def __init__(self, method: ParticleFilter, model: BoundModel) -> None:
        count = method.particles
        self.transition = Sampler(model.transition, model.space, count)
        self.sensors = tuple(Sampler(sensor, model.space, count) for sensor in model.sensors)
        self.model, self.resampler = model, Resampler(method, model)
        self.gated = any(sensor.gates.size for sensor in model.sensors)
        self.rescues, self.looks_ahead = method.proposal == "auto", method.proposal == "auxiliary"
        moves_again = self.rescues and not guidable_as_evaluated(self.transition)
        self.earlier = np.empty((model.size * moves_again, count))
        self.earlier_weights = self.resampler.scratch[:count]  # never needed at the same time
        self.moved_row = self.forecast_row = -1
        self.ancestry = np.inf

    def start(self, model: BoundModel, rng: Random) -> Particles:
        return Particles(model.draw_prior(self.transition.count, rng), len(self.sensors))

    @compiled
    def predict(self, belief: Particles, model: BoundModel, row: Row, y: Vector, rng: Random) -> Particles:
        belief.begin_generation()
        if self.looks_ahead:
            self.resampler.resample_toward(belief, y, rng)
        else:
            self.resampler.resample_if_thin(belief, rng)
        points, transition = belief.points, self.transition
        if len(self.earlier):
            assign(flat(self.earlier), flat(points))
        transition.at(points, row, rng)
        transition.draw(rng, points)
        model.space.confine(points)
        if transition.failures:
            transition.rule_out_failures(belief.log_weights)
            self.reweigh(belief)
        self.moved_row, belief.untouched = row.serial, False
        return belief

    @compiled
    def forecast(self, belief: Particles, model: BoundModel, row: Row, out: Report) -> None:
        for sensor in self.sensors:
            if sensor.part.family != OWN_LIKELIHOOD and sensor.part.has_inputs(row):
                sensor.at(belief.points, row, model.no_rng)
                sensor.centre_on_means()
                out.write_forecast(sensor, belief.weights, 1.0)
        self.forecast_row = row.serial

    @compiled
    def update(
        self, belief: Particles, model: BoundModel, row: Row, y: Vector, rng: Random
    ) -> tuple[Particles, float]:
        if self.gated:
            self.apply_gates(belief, y)
        resampled = self.moved_row != row.serial and self.resampler.resample_if_thin(belief, rng)
        evaluated = self.forecast_row == row.serial and not resampled
        for sensor in self.sensors:
            part = sensor.part
            if part.select(y, sensor.present):
                if not evaluated or part.family == OWN_LIKELIHOOD or part.family == LOG_NORMAL:
                    sensor.observe(belief.points, row, y, rng)
                sensor.add_log_density(y, belief.log_weights)

        log_likelihood, belief.ess, kept = normalise(belief.log_weights, belief.weights, self.earlier_weights)
        if self.rescues and kept < KEPT:
            log_likelihood = self.rescue(belief, y, log_likelihood, rng)
        if log_likelihood == -np.inf:
            self.refuse_impossible()
        return belief, log_likelihood

    @compiled
    def report(self, belief: Particles, model: BoundModel, out: Report) -> None:
        out.write_sample(belief.points, belief.weights, 1.0)
        out.healths[out.index, 0] = min(belief.ess, self.ancestry)
        self.ancestry, belief.untouched = np.inf, False

    @compiled
    def backward(
        self,
        filtered: Particles,
        predicted: Particles,
        smoothed: Particles,
        model: BoundModel,
        row: Row,
        rng: Random,
    ) -> Particles:
        self.simulate_backward(filtered, predicted, smoothed, rng)
        return smoothed

    @compiled
    def reweigh(self, belief: Particles) -> None:
        log_total, belief.ess, _ = normalise(belief.log_weights, belief.weights, self.earlier_weights)
        if log_total == -np.inf:
            self.transition.give_up()

    @interpreted
    def simulate_backward(
        self, filtered: Particles, predicted: Particles, smoothed: Particles, rng: Random
    ) -> None:
        simulate_backward(filtered, predicted, smoothed, self.model, rng)

    @interpreted
    def apply_gates(self, belief: Particles, y: Vector) -> None:
        if belief.streaks.max() >= PATIENCE:  # the particles may be widened, and so no longer follow from these
            self.moved_row = self.forecast_row = -1
        screen(belief.points, belief.weights, belief.streaks, self.model, y)

    @interpreted
    def rescue(self, belief: Particles, y: Vector, log_likelihood: float, rng: Random) -> float:
        count, row = self.transition.count, self.model.row
        rescue = Rescue(self.model, row, y, self.earlier_weights, rng)
        sample = Sample(belief.points, belief.log_weights + log_likelihood, np.arange(count))
        moved = self.moved_row == row.serial
        earlier = self.earlier if moved and len(self.earlier) else None
        if belief.untouched:
            sample = rescue.from_prior() or sample
        elif earlier is not None:
            sample = rescue.from_ancestors(earlier) or sample
        elif moved:
            sample = rescue.from_evaluated(self.transition, belief.points) or sample
        self.ancestry = ancestry(sample)
        if self.ancestry < enough_ancestors(count):
            smoothed = rescue.from_kernels(belief.points, earlier, None)
            if smoothed and ancestry(smoothed) >= enough_ancestors(count):
                sample, self.ancestry = smoothed, ancestry(smoothed)
            else:  # Beyond the cloud's edge only its Gaussian reaches. That is a guess, so `ess` stays low.
                sample = rescue.from_kernels(belief.points, earlier, 1.0) or sample
        belief.points[:], belief.log_weights[:] = sample.points, sample.log_weights
        belief.parents[:], belief.reordered = belief.parents[sample.ancestors], True
        log_likelihood, belief.ess, _ = normalise(belief.log_weights, belief.weights, self.earlier_weights)
        return log_likelihood

    @interpreted
    def refuse_impossible(self) -> None:
        raise DataError("the observation is impossible under every particle; check it, and the sensor's noise")
