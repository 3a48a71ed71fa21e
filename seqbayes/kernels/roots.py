"""Square roots of covariance matrices.

A root is upper triangular, and its covariance is `root.T @ root`: each row is one independent direction of
uncertainty. Covariances are combined by rotating rows together, never by subtracting them.
"""

import math
from typing import Any

import numpy as np

from seqbayes.kernels.compiled import Matrix, Vector, compiled, inlined
from seqbayes.kernels.compiled.lanes import LANES, load, store
from seqbayes.kernels.vectors import add_multiple, combine

EPSILON = float(np.finfo(float).eps)


@compiled
def factorise(covariance: Matrix, root: Matrix) -> bool:
    """Cholesky's root of a covariance that may be singular; false if it is no covariance.

    Tolerances are relative to each variable's own variance, so units do not matter.
    """
    size = len(root)
    for i in range(size):
        variance = covariance[i, i]
        if not 0 <= variance < np.inf:
            return False
        for j in range(size):
            root[i, j] = covariance[i, j] if j >= i else 0.0
            asymmetry = covariance[i, j] - covariance[j, i]
            if not asymmetry * asymmetry <= 1e-12 * variance * covariance[j, j]:
                return False
        for k in range(i):
            add_multiple(root[i], -root[k, i], root[k], i, size)
        pivot = root[i, i]
        if pivot > 4 * size * EPSILON * variance:
            scale = 1 / math.sqrt(pivot)
        else:
            scale = 0.0
            for j in range(i, size):
                if root[i, j] ** 2 > 1e-10 * variance * covariance[j, j]:
                    return False
        for j in range(i, size):
            root[i, j] *= scale
    return True


@compiled
def eliminate(root: Matrix, rows: Matrix, column: int, width: int) -> None:
    """Zero one column of `rows` by Givens rotations against the root's row of that number.

    Going upward keeps any triangle to the right of the column triangular. Going two rows at a time halves the
    traffic to the root's.
    """
    top = root[column]
    pivot, square = top[column], top[column] ** 2
    # All rows are zero before the column, so the loop may start early, to fill its lanes.
    start = column + 1 - (column + 1 - width) % LANES
    start = start if start >= 0 else column + 1
    for j in range(len(rows) - 1, -1, -2):
        lower, upper = rows[j], rows[max(j - 1, 0)]  # an odd row out is its own partner, which does not turn
        entry, next_entry = lower[column], upper[column] if j else 0.0
        if entry != 0 or next_entry != 0:
            cos, sin, pivot, square = _turn(pivot, square, entry)
            next_cos, next_sin, pivot, square = _turn(pivot, square, next_entry)
            k = start
            while k + LANES <= width:
                tops, lowers, uppers = _rotate(
                    load(top, k), load(lower, k), load(upper, k), cos, sin, next_cos, next_sin
                )
                store(top, k, tops)
                store(upper, k, uppers)
                store(lower, k, lowers)
                k += LANES
            for i in range(k, width):
                top[i], last, upper[i] = _rotate(top[i], lower[i], upper[i], cos, sin, next_cos, next_sin)
                lower[i] = last
            lower[column] = upper[column] = 0.0
    top[column] = pivot


@inlined
def _turn(pivot: float, square: float, entry: float) -> tuple[float, float, float, float]:
    """The cosine and sine that take an entry into the pivot, and the pivot and its square after that."""
    if entry * entry == 0:
        return 1.0, 0.0, pivot, square
    square += entry * entry
    length = math.sqrt(square)
    scale = 1 / length
    return pivot * scale, entry * scale, length, square


@inlined
def _rotate(top: Any, lower: Any, upper: Any, cos: float, sin: float, next_cos: float, next_sin: float) -> Any:
    """Of numbers, or of lanes."""
    between = cos * top + sin * lower
    return next_cos * between + next_sin * upper, cos * lower - sin * top, next_cos * upper - next_sin * between


@compiled
def absorb(root: Matrix, rows: Matrix, width: int) -> None:
    """Add `rows.T @ rows` to the root's covariance, over the first `width` variables; `rows` is used up."""
    for column in range(width):
        eliminate(root, rows, column, width)


@compiled
def whiten(root: Matrix, vector: Vector, size: int) -> float:
    """Overwrite v with the w for which `root.T @ w = v`, and return |w|².

    Where the root allows no variation, what is left of v stays there and does not count.
    """
    square = 0.0
    for i in range(size):
        if root[i, i] != 0:
            vector[i] = value = vector[i] / root[i, i]
            square += value * value
            add_multiple(vector, -value, root[i], i + 1, size)
    return square


@compiled
def solve(root: Matrix, rows: Matrix, width: int) -> None:
    """Overwrite the first `width` columns of `rows` with the X for which `root @ X = rows`."""
    for j in range(len(root) - 1, -1, -1):
        for i in range(j + 1, len(root)):
            add_multiple(rows[j], -root[j, i], rows[i], 0, width)
        for k in range(width):
            rows[j, k] /= root[j, j]


@compiled
def unwhiten(
    z_mean: Vector, z_root: Matrix, mean: Vector, root: Matrix, out_mean: Vector, out_root: Matrix
) -> None:
    """The Gaussian of `mean + root.T @ z`, given that of z. The output may overwrite `mean` and `root`."""
    size = len(mean)
    for i in range(size):
        shift = 0.0
        for j in range(i + 1):
            shift += z_mean[j] * root[j, i]
        out_mean[i] = mean[i] + shift
    for j in range(size):
        combine(z_root[j], root, j, size, j, out_root[j])


def root_of(covariance: Matrix) -> Matrix | None:
    """The root of a covariance, or `None` if it is not symmetric and positive semidefinite."""
    root = np.empty(np.shape(covariance))
    return root if factorise(np.array(covariance, float, order="C"), root) else None
