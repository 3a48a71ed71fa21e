"""Products of padded matrices, in tiles of four by four.

BLAS takes longer to start than a small filter's whole step, and would not know that a root is triangular.
"""

from typing import Any

from seqbayes.kernels.compiled import (
    LANES,
    Indices,
    Matrix,
    PaddedMatrix,
    PaddedVector,
    Vector,
    compiled,
    flat,
    inlined,
    tiled,
)
from seqbayes.kernels.compiled.lanes import load, store, zeros


@inlined
def clear(matrix: PaddedMatrix, first: int, last: int) -> None:
    """Zero these rows."""
    entries = flat(matrix)
    for k in range(first * matrix.shape[1], last * matrix.shape[1], LANES):
        store(entries, k, 0.0)


@inlined
def set_identity(matrix: PaddedMatrix) -> None:
    clear(matrix, 0, len(matrix))
    for j in range(len(matrix)):
        matrix[j, j] = 1.0


@compiled
def copy(source: PaddedMatrix, target: PaddedMatrix) -> None:
    """Into the first rows of a matrix that is as wide."""
    entries, targets, k = flat(source), flat(target), 0
    while k < len(entries):  # a `range` with a step takes longer to set up
        store(targets, k, load(entries, k))
        k += LANES


@compiled
def copy_columns(source: Matrix, columns: Indices, target: PaddedMatrix) -> None:
    """Side by side into the first rows of `target`, with zeros after them."""
    clear(target, 0, len(source))
    for j in range(len(source)):
        for k in range(len(columns)):
            target[j, k] = source[j, columns[k]]


@inlined
def rescale(vector: PaddedVector, factor: float, start: int, end: int) -> None:
    while start < end:
        store(vector, start, factor * load(vector, start))
        start += LANES


@tiled
def combine(
    base: PaddedVector, sign: float, weights: Vector, rows: PaddedMatrix, first: int, last: int, out: PaddedVector
) -> None:
    """`out = base ± weights[first:last] @ rows[first:last]`"""
    start, width = 0, rows.shape[1]
    while start + 3 * LANES <= width:  # three sums at once, as each must wait for its last term
        left = middle = right = zeros()
        for k in range(first, last):
            weight, row = weights[k], rows[k]
            left = left + weight * load(row, start)
            middle = middle + weight * load(row, start + LANES)
            right = right + weight * load(row, start + 2 * LANES)
        store(out, start, load(base, start) + sign * left)
        store(out, start + LANES, load(base, start + LANES) + sign * middle)
        store(out, start + 2 * LANES, load(base, start + 2 * LANES) + sign * right)
        start += 3 * LANES
    while start < width:
        sums = zeros()
        for k in range(first, last):
            sums = sums + weights[k] * load(rows[k], start)
        store(out, start, load(base, start) + sign * sums)
        start += LANES


@tiled
def multiply(root: PaddedMatrix, right: PaddedMatrix, triangular: bool, out: PaddedMatrix) -> None:
    """`out = root @ right`, where `out` may be `right`. If that is `triangular` too, its zeros are skipped."""
    size = root.shape[1]
    for j in range(0, right.shape[1], LANES):
        for i in range(0, j + 1 if triangular else size, LANES):
            a = b = c = d = zeros()
            for k in range(i, j + 1 if triangular else size, LANES):
                tile = load(right[k], j), load(right[k + 1], j), load(right[k + 2], j), load(right[k + 3], j)
                a, b = a + _weigh(root[i], k, tile), b + _weigh(root[i + 1], k, tile)
                c, d = c + _weigh(root[i + 2], k, tile), d + _weigh(root[i + 3], k, tile)
            _store_tile(out, i, j, len(root), (a, b, c, d))


@tiled
def square_up(root: PaddedMatrix, out: PaddedMatrix) -> None:
    """The upper triangle of `root.T @ root`."""
    size = root.shape[1]
    for i in range(0, size, LANES):
        for j in range(i, size, LANES):
            a = b = c = d = zeros()
            for k in range(i + LANES):
                row = root[k]
                right = load(row, j)
                a, b = a + row[i] * right, b + row[i + 1] * right
                c, d = c + row[i + 2] * right, d + row[i + 3] * right
            _store_tile(out, i, j, len(root), (a, b, c, d))


@tiled
def column_squares(rows: PaddedMatrix, out: PaddedVector) -> None:
    """The diagonal of `rows.T @ rows`."""
    for j in range(0, rows.shape[1], LANES):
        sums = zeros()
        for k in range(0, len(rows), LANES):
            a, b, c, d = load(rows[k], j), load(rows[k + 1], j), load(rows[k + 2], j), load(rows[k + 3], j)
            sums = sums + (a * a + b * b + c * c + d * d)
        store(out, j, sums)


@inlined
def _weigh(weights: PaddedVector, k: int, tile: Any) -> Any:
    a, b, c, d = tile
    return weights[k] * a + weights[k + 1] * b + weights[k + 2] * c + weights[k + 3] * d


@inlined
def _store_tile(out: PaddedMatrix, i: int, j: int, height: int, tile: Any) -> None:
    """The rows past the last stay zero, even if a product overflows."""
    a, b, c, d = tile
    store(out[i], j, a)
    if i + 1 < height:
        store(out[i + 1], j, b)
    if i + 2 < height:
        store(out[i + 2], j, c)
    if i + 3 < height:
        store(out[i + 3], j, d)
