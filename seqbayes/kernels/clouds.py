"""Compiled passes over clouds of points (variables × count), which may be too large for the cache.

Weights sum to one, and a `period` of zero means that a variable is no angle.
"""

import numpy as np

from seqbayes.kernels.compiled import LANES, Indices, Matrix, Vector, compiled, inlined, simd, simd_sum
from seqbayes.kernels.compiled.lanes import load, store, zeros
from seqbayes.kernels.vectors import wrap

BLOCK = 512  # points that are taken together, so that a second look at them finds them in the cache


@inlined
def offset(value: float, centre: float, period: float) -> float:
    """The difference; between angles, the shorter way round. Unlike `wrap`, it costs no division."""
    difference = value - centre
    return difference - period * np.floor(difference * (1 / period) + 0.5) if period else difference


@simd
def gather(values: Vector, chosen: Indices, out: Vector) -> None:
    for p in range(len(chosen)):
        out[p] = values[chosen[p]]


@compiled
def gather_columns(points: Matrix, chosen: Indices, out: Matrix) -> None:
    """Into the first rows of `out`. Unlike NumPy's `take`, it checks no index."""
    for i in range(len(points)):
        gather(points[i], chosen, out[i])


def columns(points: Matrix, chosen: Indices) -> Matrix:
    gather_columns(np.ascontiguousarray(points), chosen, out := np.empty((len(points), len(chosen))))
    return out


@compiled
def weighted_moments(values: Vector, weights: Vector, period: float) -> tuple[float, float]:
    """The mean and the variance. The mean of angles is the direction about which they balance.

    One pass about any point within the cloud gives both. About one far outside, the variance would be lost in
    rounding, so the pass is made again about the mean that it found.
    """
    mean, variance = values[_heaviest(weights) if period else 0], 0.0
    for _ in range(20):
        centre = mean
        shift, square = _sums_about(values, weights, centre, period)
        mean, variance = centre + shift, square - shift * shift
        near = shift * shift <= 16 * variance < np.inf and (period == 0 or abs(shift) < 1e-9 * period)
        if near or mean == centre:
            break
    return wrap(mean, period), 0.0 if variance < 0 else variance


@compiled
def _heaviest(weights: Vector) -> int:
    heaviest, most = 0, weights[0]
    for p in range(len(weights)):
        if weights[p] > most:
            heaviest, most = p, weights[p]
    return heaviest


@simd_sum
def _sums_about(values: Vector, weights: Vector, centre: float, period: float) -> tuple[float, float]:
    shift = square = 0.0
    for p in range(len(values)):
        distance = offset(values[p], centre, period)
        shift += weights[p] * distance
        square += weights[p] * distance * distance
    return shift, square


@compiled
def weighted_covariances(points: Matrix, weights: Vector, means: Vector, periods: Vector, out: Matrix) -> None:
    """Fill `out` below its diagonal."""
    size = len(out)
    for i in range(size):
        for j in range(i):
            out[i, j] = 0.0
    for start in range(0, len(weights), 2 * BLOCK):
        for i in range(1, size, 3):
            for j in range(0, i, 3):
                _add_tile(points, weights, means, i, j, start, min(2 * BLOCK, len(weights) - start), out)
    for i in range(size):
        for j in range(i):
            if periods[i] or periods[j]:
                out[i, j] = _covariance_of_angles(points, weights, means, periods, i, j)


@simd_sum
def _add_tile(
    points: Matrix, weights: Vector, means: Vector, i: int, j: int, start: int, count: int, out: Matrix
) -> None:
    """Three rows by three columns from (i, j), so that each value that is loaded serves three sums."""
    last = len(out) - 1
    a, b, c, x, y, z = i, min(i + 1, last), min(i + 2, last), j, j + 1, min(j + 2, last)
    ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
    for p in range(start, start + count):
        da, db, dc = points[a, p] - means[a], points[b, p] - means[b], points[c, p] - means[c]
        dx, dy, dz = points[x, p] - means[x], points[y, p] - means[y], points[z, p] - means[z]
        da, db, dc = weights[p] * da, weights[p] * db, weights[p] * dc
        ax, ay, az = ax + da * dx, ay + da * dy, az + da * dz
        bx, by, bz = bx + db * dx, by + db * dy, bz + db * dz
        cx, cy, cz = cx + dc * dx, cy + dc * dy, cz + dc * dz
    for k, covariance in enumerate((ax, ay, az, bx, by, bz, cx, cy, cz)):
        if j + k % 3 < i + k // 3 <= last:
            out[i + k // 3, j + k % 3] += covariance


@simd_sum
def _covariance_of_angles(points: Matrix, weights: Vector, means: Vector, periods: Vector, i: int, j: int) -> float:
    result = 0.0
    for p in range(len(weights)):
        result += (
            weights[p] * offset(points[i, p], means[i], periods[i]) * offset(points[j, p], means[j], periods[j])
        )
    return result


@compiled
def mix_rows(triangle: Matrix, rows: Matrix, size: int, start: int, end: int, downward: bool) -> None:
    """Over these columns, replace each row j in turn by the sum over i ≤ j of `triangle[i, j] * rows[i]`.

    Upward, that multiplies by `triangle.T`. Downward, it takes rows already replaced, as forward substitution does.
    """
    while start + 2 * LANES <= end:
        _mix_lanes(triangle, rows, size, start, downward)
        start += 2 * LANES
    for p in range(start, end):
        for k in range(size):
            j, result = k if downward else size - 1 - k, 0.0
            for i in range(j + 1):
                result += triangle[i, j] * rows[i, p]
            rows[j, p] = result


@simd
def _mix_lanes(triangle: Matrix, rows: Matrix, size: int, start: int, downward: bool) -> None:
    for k in range(size):
        j = k if downward else size - 1 - k
        left = right = zeros()
        for i in range(j + 1):
            left = left + triangle[i, j] * load(rows[i], start)
            right = right + triangle[i, j] * load(rows[i], start + LANES)
        store(rows[j], start, left)
        store(rows[j], start + LANES, right)
