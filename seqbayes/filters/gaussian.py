"""The steps of every Kalman filter that carries a mean and a square root of the covariance."""

import math

from seqbayes.filters.conditioning import Conditioner
from seqbayes.filters.gating import rejects, widening
from seqbayes.filters.gaussian_belief import GaussianBelief
from seqbayes.filters.linearisation import Linearisation
from seqbayes.filters.propagation import Propagator
from seqbayes.filters.report import Report
from seqbayes.kernels.compiled import PaddedMatrix, Struct, Vector, compiled
from seqbayes.kernels.products import copy
from seqbayes.kernels.random import Random
from seqbayes.kernels.roots import EPSILON, agree, unwhiten
from seqbayes.kernels.unscented import SigmaRule
from seqbayes.kernels.vectors import wrap
from seqbayes.model.bound import BoundModel
from seqbayes.model.noise import GAUSSIAN, LOG_NORMAL
from seqbayes.model.row import Row


class GaussianSteps(Struct):
    """Predict through a line fitted to the transition; update sensor by sensor, through lines fitted to those."""

    transition: Propagator
    sensors: tuple[Conditioner, ...]
    forecast_row: int  # the row whose forecast left the sensors fitted to the prediction
    predicted_row: int  # the latest row with a step
    nis: float
    passes: int
    reads_predicted = False  # in `backward`, so a smoother need not keep it

    def __init__(self, model: BoundModel, rule: SigmaRule | None, most_passes: int) -> None:
        self.transition = Propagator(Linearisation(model, model.transition, rule))
        self.sensors = tuple(Conditioner(Linearisation(model, each, rule), most_passes) for each in model.sensors)
        self.forecast_row = self.predicted_row = -1
        lines = [self.transition.line, *(sensor.line for sensor in self.sensors)]
        linear = all(line.affine for line in lines) and all(each.family == GAUSSIAN for each in model.sensors)
        for line in lines:
            line.remembers = linear

    def start(self, model: BoundModel, rng: Random) -> GaussianBelief:
        return GaussianBelief(*model.prior.moments(), len(self.sensors))

    @compiled
    def predict(
        self, belief: GaussianBelief, model: BoundModel, row: Row, y: Vector, rng: Random
    ) -> GaussianBelief:
        self.transition.carry_forward(belief.mean, belief.root, row)
        belief.confine(model.space)
        if model.smoothing:
            belief.become_prediction()
        self.predicted_row = row.serial
        return belief

    @compiled
    def forecast(self, belief: GaussianBelief, model: BoundModel, row: Row, out: Report) -> None:
        for sensor in self.sensors:
            line, part = sensor.line, sensor.line.conditional.part
            if not part.has_inputs(row):
                continue
            line.fit(belief.mean, belief.root, row)
            for j in range(part.size):
                mean, variance = line.value[j] + line.shift[j], line.variance(j)
                if part.family == LOG_NORMAL:
                    variance += line.conditional.mean_square_spread(j, line.weights)
                    mean = math.exp(mean + variance / 2)
                    variance = mean**2 * math.expm1(variance)
                else:
                    variance += line.conditional.variance(j, line.weights)
                out.predicted[out.index, part.first + j] = wrap(mean, part.periods[j])
                out.predicted_sds[out.index, part.first + j] = math.sqrt(variance)
        self.forecast_row = row.serial

    @compiled
    def update(
        self, belief: GaussianBelief, model: BoundModel, row: Row, y: Vector, rng: Random
    ) -> tuple[GaussianBelief, float]:
        log_likelihood, self.nis, self.passes = 0.0, 0.0, 0
        fitted = self.forecast_row == row.serial
        for number in range(len(self.sensors)):
            sensor, mean, root = self.sensors[number], belief.mean, belief.root
            part, count, widenings = sensor.line.conditional.part, sensor.select(y), 0
            if not count:
                continue
            while True:
                if not fitted:
                    sensor.line.fit(mean, root, row)
                sensor.condition(mean, root, row)
                fitted = False
                factor = widening(part, sensor.nis, count, belief.streaks[number], widenings)
                if factor == 0:
                    break
                belief.widen(model.space.states, factor)
                widenings += 1
            self.nis, self.passes = self.nis + sensor.nis, max(self.passes, sensor.passes)
            if not (len(part.gates) and rejects(part, sensor.nis, count, belief.streaks, number, row)):
                unwhiten(sensor.shift, sensor.shrink, mean, root, mean, root)
                if model.smoothing:
                    unwhiten(sensor.shift, sensor.shrink, belief.shift, belief.shrink, belief.shift, belief.shrink)
                belief.confine(model.space)
                log_likelihood += sensor.log_likelihood
        if self.transition.line.remembers and self.predicted_row == row.serial:
            _settle(belief.root, self.transition.line.basis)
        return belief, log_likelihood

    @compiled
    def report(self, belief: GaussianBelief, model: BoundModel, out: Report) -> None:
        out.write_gaussian(belief.mean, belief.root)
        if out.observed:
            out.healths[out.index, 0], out.healths[out.index, 1] = self.nis, self.passes

    @compiled
    def backward(
        self,
        filtered: GaussianBelief,
        predicted: GaussianBelief,
        smoothed: GaussianBelief,
        model: BoundModel,
        row: Row,
        rng: Random,
    ) -> GaussianBelief:
        self.transition.carry_back(filtered, smoothed, row)
        smoothed.confine(model.space)
        return smoothed


@compiled
def _settle(root: PaddedMatrix, before: PaddedMatrix) -> None:
    """A linear model's root converges, and then only rounding moves it. Held still, it need not be found again."""
    if agree(root, before, 8 * EPSILON * math.sqrt(len(root))):
        copy(before, root)
