"""Elementwise functions and weighted moments, of plain numbers and of angles.

A `period` of zero means that the quantity is no angle.
"""

import numpy as np

from seqbayes.kernels.compiled import (
    LANES,
    Vector,
    inlined,
    simd,
    simd_sum,
)
from seqbayes.kernels.compiled.lanes import load, store


@inlined
def wrap(angle: float, period: float) -> float:
    """The same angle in [−period/2, period/2)."""
    if period == 0 or -period / 2 <= angle < period / 2:
        return angle
    wrapped = angle - period * np.floor(angle / period + 0.5)
    return wrapped + period if wrapped < -period / 2 else wrapped


@simd
def fill(vector: Vector, value: float) -> None:
    for i in range(len(vector)):
        vector[i] = value


@simd
def assign(target: Vector, source: Vector) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inlined
def add_multiple(out: Vector, scale: float, values: Vector, start: int, end: int) -> None:
    """Over this stretch of both, which may be too short to repay a call."""
    while start + LANES <= end:
        store(out, start, load(out, start) + scale * load(values, start))
        start += LANES
    for i in range(start, end):
        out[i] += scale * values[i]


@simd_sum
def total(values: Vector) -> float:
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result


@simd_sum
def dot(left: Vector, right: Vector) -> float:
    result = 0.0
    for i in range(len(left)):
        result += left[i] * right[i]
    return result


@simd_sum
def weighted_mean(values: Vector, weights: Vector, period: float) -> float:
    """The mean under weights that sum to one; of angles, the direction about which they balance."""
    if period == 0:
        return dot(values, weights)
    heaviest = 0
    for i in range(len(values)):
        if weights[i] > weights[heaviest]:
            heaviest = i
    mean = values[heaviest]
    for _ in range(20):
        shift = 0.0
        for i in range(len(values)):
            shift += weights[i] * wrap(values[i] - mean, period)
        mean += shift
        if abs(shift) < 1e-9 * period:
            break
    return wrap(mean, period)


@simd_sum
def weighted_covariance(
    a: Vector, b: Vector, weights: Vector, means: tuple[float, float], periods: tuple[float, float]
) -> float:
    result = 0.0
    if periods[0] == 0 and periods[1] == 0:
        for i in range(len(weights)):
            result += weights[i] * (a[i] - means[0]) * (b[i] - means[1])
    else:
        for i in range(len(weights)):
            result += weights[i] * wrap(a[i] - means[0], periods[0]) * wrap(b[i] - means[1], periods[1])
    return result
