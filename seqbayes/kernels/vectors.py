"""Elementwise functions and weighted moments, of plain numbers and of angles.

A `period` of zero means that the quantity is no angle.
"""

import numpy as np

from seqbayes.kernels.compiled import (
    Matrix,
    Vector,
    inlined,
    simd,
    simd_sum,
)
from seqbayes.kernels.compiled.lanes import LANES, load, store, zeros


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
def combine(weights: Vector, rows: Matrix, first: int, last: int, start: int, out: Vector) -> None:
    """`out = weights[first:last] @ rows[first:last]`, from column `start` on or, to fill the lanes, from before it.

    `out` may be one of the rows.
    """
    if rows.shape[1] >= LANES:
        _combine_lanes(weights, rows, first, last, start, out)
        return
    for i in range(start, rows.shape[1]):
        result = 0.0
        for k in range(first, last):
            result += weights[k] * rows[k, i]
        out[i] = result


@simd
def _combine_lanes(weights: Vector, rows: Matrix, first: int, last: int, start: int, out: Vector) -> None:
    """From the right; the leftmost lanes may overlap the next. Kept apart so that `combine` inlines."""
    end, leftmost = rows.shape[1], zeros()
    ragged = start < end % LANES
    for k in range(first, last if ragged else first):  # before `out` overwrites what they read
        leftmost = leftmost + weights[k] * load(rows[k], 0)
    while end >= 3 * LANES and end > start + 2 * LANES:  # three sums at once, as each must wait for its last term
        end -= 3 * LANES
        left = middle = right = zeros()
        for k in range(first, last):
            weight, row = weights[k], rows[k]
            left = left + weight * load(row, end)
            middle = middle + weight * load(row, end + LANES)
            right = right + weight * load(row, end + 2 * LANES)
        store(out, end, left)
        store(out, end + LANES, middle)
        store(out, end + 2 * LANES, right)
    while end >= LANES and end > start:
        end -= LANES
        sums = zeros()
        for k in range(first, last):
            sums = sums + weights[k] * load(rows[k], end)
        store(out, end, sums)
    if ragged:
        store(out, 0, leftmost)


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
