"""Simulation as a filter, so that it keeps time by the same loop and the same rules."""

from dataclasses import dataclass

import numpy as np

from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Report
from seqbayes.kernels.compiled import Matrix, Struct, Vector, compiled
from seqbayes.kernels.elementary import TINY
from seqbayes.kernels.random import Random
from seqbayes.kernels.vectors import fill, wrap
from seqbayes.model.bound import BoundModel
from seqbayes.model.noise import LOG_NORMAL
from seqbayes.model.row import Row
from seqbayes.model.sampling import Sampler


@dataclass(frozen=True)
class Simulation(Filter):
    """A filter of one particle, which makes its observations up and reports them as its forecast."""

    infers = False

    def prepare(self, model: BoundModel) -> "SimulationSteps":
        return SimulationSteps(model)


class Truth(Struct):
    point: Matrix

    def __init__(self, point: Matrix) -> None:
        self.point = point


class SimulationSteps(Struct):
    transition: Sampler
    sensors: tuple[Sampler, ...]
    drawn: Matrix
    y: Vector

    def __init__(self, model: BoundModel) -> None:
        self.transition = Sampler(model.transition, model.space, 1)
        self.sensors = tuple(Sampler(sensor, model.space, 1) for sensor in model.sensors)
        self.drawn, self.y = np.empty((model.observed, 1)), np.full(model.observed, np.nan)

    def start(self, model: BoundModel, rng: Random) -> Truth:
        return Truth(model.draw_prior(1, rng))

    @compiled
    def predict(self, truth: Truth, model: BoundModel, row: Row, y: Vector, rng: Random) -> Truth:
        self.transition.at(truth.point, row, rng)
        self.transition.draw(rng, truth.point)
        model.space.confine(truth.point)
        return truth

    @compiled
    def forecast(self, truth: Truth, model: BoundModel, row: Row, out: Report) -> None:
        pass

    @compiled
    def update(self, truth: Truth, model: BoundModel, row: Row, y: Vector, rng: Random) -> tuple[Truth, float]:
        fill(y, np.nan)  # its placeholders would rule out a log-normal median of zero, which leaves a gap
        for sensor in self.sensors:
            part = sensor.part
            if part.has_inputs(row):
                sensor.at(truth.point, row, rng)
                sensor.draw(rng, self.drawn)
                for j in range(part.size):
                    if part.family != LOG_NORMAL or sensor.values[j, 0] > TINY:
                        self.y[part.first + j] = wrap(self.drawn[j, 0], part.periods[j])
        return truth, 0.0

    @compiled
    def report(self, truth: Truth, model: BoundModel, out: Report) -> None:
        for i in range(len(truth.point)):
            out.means[out.index, i], out.sds[out.index, i] = truth.point[i, 0], 0.0
        for k in range(len(self.y)):
            out.predicted[out.index, k], self.y[k] = self.y[k], np.nan
