"""Skipping outliers, without losing the target for good.

A sensor that is rejected `PATIENCE` times running is more likely right than the filter is. The belief about the
state is then widened until it can take the observation in.
"""

import math
from collections.abc import Callable

import numpy as np

from seqbayes.kernels.compiled import Matrix, Vector, compiled
from seqbayes.kernels.moments import unwrapped, wrapped
from seqbayes.model.bound import BoundModel
from seqbayes.model.noise import LOG_NORMAL
from seqbayes.model.part import Part
from seqbayes.model.row import Row

PATIENCE = 8
MOST_WIDENINGS = 4


@compiled
def widening(sensor: Part, nis: float, count: int, streak: float, done: int) -> float:
    """By what to multiply the state's spread before trying again, or zero to leave it; `done` counts such tries."""
    lost = streak >= PATIENCE and done < MOST_WIDENINGS and nis > (2 * count if done else sensor.gates[count])
    return math.sqrt(nis / count) if lost else 0.0


@compiled
def rejects(sensor: Part, nis: float, count: int, streaks: Vector, number: int, row: Row) -> bool:
    """Judge an update from `count` values, and keep each sensor's run of rejections."""
    rejected = nis > sensor.gates[count]
    streaks[number] = streaks[number] % PATIENCE + 1 if rejected else 0
    row.rejected |= rejected
    return rejected


def screen(
    points: Matrix,
    weights: Vector,
    streaks: Vector,
    model: BoundModel,
    y: Vector,
    measure: Callable[..., float] | None = None,
) -> float:
    """Gate a cloud of points: blank what is rejected in `y`, widen `points` if lost; returns the `nis` skipped."""
    skipped, states, measure = 0.0, model.space.states, measure or _nis
    for number, sensor in enumerate(model.sensors):
        values = y[sensor.first : sensor.first + sensor.size]
        if not (sensor.gates.size and (count := int(np.count_nonzero(~np.isnan(values))))):
            continue
        nis, done = measure(sensor, points, weights, model, y), 0
        while factor := widening(sensor, nis, count, streaks[number], done):
            moving = unwrapped(points, weights, model.space.periods)[:states]
            points[:states] = moving + (factor - 1) * (moving - (moving @ weights)[:, None])
            model.space.confine(points)
            nis, done = measure(sensor, points, weights, model, y), done + 1
        if rejects(sensor, nis, count, streaks, number, model.row):
            values[:], skipped = np.nan, skipped + nis
    return skipped


def _nis(sensor: Part, points: Matrix, weights: Vector, model: BoundModel, y: Vector) -> float:
    evaluated = model.evaluate(sensor, points, model.row)
    evaluated.centre_for_kalman()
    present = evaluated.present[: sensor.select(y, evaluated.present)]
    root, count = np.zeros((sensor.size,) * 2), len(present)
    evaluated.kalman_root(weights, count, root)
    periods, data = sensor.periods[present], y[sensor.first + present]
    predictions = unwrapped(evaluated.values[present], weights, periods)
    mean = predictions @ weights
    innovation = wrapped((np.log(data) if sensor.family == LOG_NORMAL else data) - mean, periods)
    factors = np.hstack([(predictions - mean[:, None]) * np.sqrt(weights), root[:count, :count].T])
    scales = np.linalg.norm(factors, axis=1) + 1e-300
    whitened = np.linalg.lstsq(factors / scales[:, None], innovation / scales)[0]
    return float(whitened @ whitened)
