"""Elementwise functions and sums, of plain numbers and of angles.

A `period` of zero means that the quantity is no angle.
"""

import numpy as np

from seqbayes.kernels.compiled import LANES, Vector, inlined, simd, simd_sum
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


@simd
def add_scaled(total: Vector, scale: float, values: Vector) -> None:
    if scale != 0:
        for i in range(len(total)):
            total[i] += scale * values[i]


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
