"""Given points, carried without noise through the one time loop, and held against the data on the way."""

from dataclasses import dataclass

import numpy as np

from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import Report
from seqbayes.kernels.compiled import Matrices, Matrix, Struct, Vector, compiled
from seqbayes.kernels.random import Random
from seqbayes.kernels.vectors import assign, dot
from seqbayes.model.bound import BoundModel
from seqbayes.model.row import Row
from seqbayes.model.sampling import Sampler


@dataclass(frozen=True)
class Trajectories(Filter):
    """A filter that learns nothing. Whoever runs it supplies the steps, for as many points as it has."""

    random = False

    def prepare(self, model: BoundModel) -> "TrajectorySteps":
        return TrajectorySteps(model, 1)


class Paths(Struct):
    points: Matrix
    totals: Vector  # −inf for a point that has failed

    def __init__(self, points: Matrix) -> None:
        self.points, self.totals = points, np.zeros(points.shape[1])


class Record(Struct):
    """What the sensors give at each row where anything is observed, and their noise as a Kalman update sees it.

    The noise is averaged over the points by `weights`. Entries for missing data mean nothing.
    """

    outputs: Matrices  # rows × observed × points, in natural units
    sds: Matrix  # rows × observed; of the logarithm if log-normal, the scale if Student-t
    dfs: Matrix
    covariances: Matrix  # for each row, those of the correlated sensors, flattened one after another
    weights: Vector
    told: bool  # whether `outputs` came from elsewhere, and only the noise is wanted
    filled: int

    def __init__(self, model: BoundModel, rows: int, weights: Vector, told: Matrices | None = None) -> None:
        self.told, self.weights = told is not None, weights
        self.outputs = np.ones((rows, model.observed, len(weights))) if told is None else told
        self.sds, self.dfs = np.ones((rows, model.observed)), np.full((rows, model.observed), np.inf)
        self.covariances = np.zeros((rows, sum(part.size**2 for part in model.sensors if part.correlated)))

    @compiled
    def take(self, sensor: Sampler, corner: int) -> None:
        part, row = sensor.part, self.filled
        for j in range(part.size):
            k = part.first + j
            if self.told:
                assign(sensor.values[j], self.outputs[row, k])
            else:
                assign(self.outputs[row, k], sensor.values[j])
            self.sds[row, k] = sensor.kalman_sd(j, self.weights)
            if part.df.size:
                self.dfs[row, k] = self.average(sensor.dfs[j])
        if part.correlated:
            for entry in range(part.size**2):
                self.covariances[row, corner + entry] = self.average(sensor.spreads[entry])

    @compiled
    def average(self, values: Vector) -> float:
        return values[0] if len(values) == 1 else dot(values, self.weights)


class TrajectorySteps(Struct):
    """Sums the log-likelihood into the paths' `totals`, or if `recording` fills `record` instead."""

    transition: Sampler
    sensors: tuple[Sampler, ...]
    recording: bool
    record: Record
    paths: Paths

    def __init__(self, model: BoundModel, count: int) -> None:
        self.transition = Sampler(model.transition, model.space, count)
        self.sensors = tuple(Sampler(sensor, model.space, count) for sensor in model.sensors)
        for sampler in (self.transition, *self.sensors):
            sampler.tolerant = True
        self.record, self.paths = Record(model, 0, np.empty(0)), Paths(np.empty((0, 0)))

    def start(self, model: BoundModel, rng: Random) -> Paths:
        return self.paths

    @compiled
    def predict(self, paths: Paths, model: BoundModel, row: Row, y: Vector, rng: Random) -> Paths:
        transition = self.transition
        transition.at(paths.points, row, rng)
        for j in range(transition.part.size):
            assign(paths.points[j], transition.values[j])
        if transition.failures:
            transition.rule_out_failures(paths.totals)
        model.space.confine(paths.points)
        return paths

    @compiled
    def update(self, paths: Paths, model: BoundModel, row: Row, y: Vector, rng: Random) -> tuple[Paths, float]:
        corner = 0
        for sensor in self.sensors:
            part = sensor.part
            if part.select(y, sensor.present):
                sensor.observe(paths.points, row, y, rng)
                if not self.recording:
                    sensor.add_log_density(y, paths.totals)
                else:
                    self.record.take(sensor, corner)
                    if sensor.failures:
                        sensor.rule_out_failures(paths.totals)
            corner += part.size**2 if part.correlated else 0
        self.record.filled += 1
        return paths, 0.0

    @compiled
    def forecast(self, paths: Paths, model: BoundModel, row: Row, out: Report) -> None:
        pass

    @compiled
    def report(self, paths: Paths, model: BoundModel, out: Report) -> None:
        pass
