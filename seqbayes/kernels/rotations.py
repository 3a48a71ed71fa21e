"""Givens rotations, by which covariances are added and conditioned without ever being subtracted.

They take Bierman's form, which keeps the cosines apart as a weight w for each row. To clear a column, the root's
row is multiplied by its pivot, whose square is s. Each row x, with the entry e in that column, then takes its turn:

    x ← x − (e/s)·top,    top ← top + we·x,    s ← s + we²,    w ← w·(old s)/s.

The top is finally divided by √s. That rounds as plain rotations do, in half the multiplications.
"""

import math
from typing import Any

import numpy as np

from seqbayes.kernels.compiled import LANES, PaddedMatrix, PaddedVector, Struct, Vector, compiled, inlined, tiled
from seqbayes.kernels.compiled.lanes import load, store
from seqbayes.kernels.elementary import TINY
from seqbayes.kernels.products import clear, rescale

_LIGHTEST = 1e-100  # a row grows as its weight shrinks, and must not overflow
_ONSET = np.repeat([0.0, 1.0], LANES)


class Stack(Struct):
    """Rows that are to be rotated into a root, which uses them up. A root's zero pivots must head zero rows."""

    rows: PaddedMatrix
    factors: PaddedMatrix  # for each row its weight, its pull e/s, and its share we

    def __init__(self, height: int, width: int) -> None:
        self.rows, self.factors = np.zeros((height, width)), np.zeros((3, height))

    @compiled
    def absorb_into(self, root: PaddedMatrix, width: int) -> None:
        """Add `rows.T @ rows` to the root's covariance, over the first `width` variables."""
        triangularise(self, root, self.rows, width, root[0][:0], root[:0], root[:0])


@tiled
def triangularise(
    stack: Stack,
    root: PaddedMatrix,
    rows: PaddedMatrix,
    width: int,
    floors: Vector,
    gain: PaddedMatrix,
    rest: PaddedMatrix,
) -> None:
    """Absorb the stack's rows, carrying further columns along. Going upward keeps `rest` upper triangular.

        [ root  0    ]  into  [ root  gain ]
        [ rows  rest ]        [ 0     rest ]

    A column whose variance is zero in `root`, and at most its floor in `rows`, counts as rounding.
    """
    weights, pulls, shares = stack.factors[0], stack.factors[1], stack.factors[2]
    width, further = min(width, root.shape[1]), rest.shape[1] if len(rest) else 0
    for j in range(0, len(rows), LANES):
        store(weights, j, 1.0)
    for column in range(width):
        top, start, pivot = root[column], column & -LANES, root[column, column]
        for k in range(0, further, LANES):
            store(gain[column], k, 0.0)
        if pivot == 0 and len(floors) and _variance(rows, weights, column) <= floors[column]:
            continue
        square, last = _plan(stack, rows, rest, column, pivot * pivot)
        if last < 0:
            continue
        rescale(top, pivot, start, width)
        j = last & -LANES
        while j >= 0:
            _take_turns(top, rows, j, start, width, pulls, shares)
            _take_turns(gain[column], rest, j, j, further, pulls, shares)
            j -= LANES
        scale = math.sqrt(square) * (1 / square)  # these two run side by side
        rescale(top, scale, start, width)
        rescale(gain[column], scale, 0, further)
        store(top, start, load(top, start) * load(_ONSET, LANES + start - column))  # rounding left something there
    for j in range(len(rest)):
        rescale(rest[j], math.sqrt(weights[j]), j & -LANES, further)
    _clear_padding(rows)
    _clear_padding(rest)


@inlined
def _plan(stack: Stack, rows: PaddedMatrix, rest: PaddedMatrix, column: int, square: float) -> tuple[float, int]:
    """Set the rows' factors for a column; returns the final s, and the last row that has any."""
    weights, pulls, shares, last = stack.factors[0], stack.factors[1], stack.factors[2], -1
    square, inverse = (0.0, 0.0) if square < TINY else (square, 1 / square)
    for j in range(len(rows) - 1, -1, -1):
        entry, weight = rows[j, column], weights[j]
        share = weight * entry
        if share * entry < TINY:
            pulls[j] = shares[j] = 0.0
            continue
        grown, last = square + share * entry, max(last, j)
        reciprocal = 1 / grown
        weights[j] = lighter = weight * (square * reciprocal)
        if lighter < _LIGHTEST and square > 0:
            factor, weights[j] = math.sqrt(weight) * math.sqrt(square) / math.sqrt(grown), 1.0
            rescale(rows[j], factor, 0, rows.shape[1])
            rescale(rest[j], factor, 0, rest.shape[1] if j < len(rest) else 0)
            entry, share = entry * factor, share / factor
        pulls[j], shares[j], square, inverse = entry * inverse, share, grown, reciprocal
    return square, last


@inlined
def _take_turns(
    top: PaddedVector, rows: PaddedMatrix, j: int, start: int, end: int, pulls: Vector, shares: Vector
) -> None:
    """Four rows at once, which spares most of the traffic to the top."""
    a, b, c, d = rows[j + 3], rows[j + 2], rows[j + 1], rows[j]
    pull_a, pull_b, pull_c, pull_d = pulls[j + 3], pulls[j + 2], pulls[j + 1], pulls[j]
    share_a, share_b, share_c, share_d = shares[j + 3], shares[j + 2], shares[j + 1], shares[j]
    while start < end:
        tops = _turn(_turn(load(top, start), a, start, pull_a, share_a), b, start, pull_b, share_b)
        store(top, start, _turn(_turn(tops, c, start, pull_c, share_c), d, start, pull_d, share_d))
        start += LANES


@inlined
def _turn(tops: Any, row: PaddedVector, start: int, pull: float, share: float) -> Any:
    values = load(row, start)
    store(row, start, values - pull * tops)
    return tops + share * values


@inlined
def _variance(rows: PaddedMatrix, weights: Vector, column: int) -> float:
    square = 0.0
    for j in range(len(rows)):
        square += weights[j] * rows[j, column] * rows[j, column]
    return square


@inlined
def _clear_padding(rows: PaddedMatrix) -> None:
    """An overflow reaches the rows past the last too, and must not outlast the call."""
    clear(rows, len(rows), (len(rows) + LANES - 1) & -LANES)
