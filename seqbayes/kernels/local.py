"""The local ensemble update: a small Kalman update at each place, from the data near it.

Neighbouring places go through the same steps side by side, one to a *lane* of the last axis, so that even the
shortest loops vectorise. Nothing calls BLAS, whose own threads would compete with those that share the places.
"""

import math

import numpy as np

from seqbayes.kernels.compiled import Indices, Matrices, Matrix, Struct, Vector, flat, simd, simd_sum
from seqbayes.kernels.samples import moments_of
from seqbayes.kernels.threads import share
from seqbayes.kernels.vectors import fill

_WORK_IN_A_BATCH = 4_000_000  # multiplications: a few milliseconds, which repay a thread
_LANES = 40
_ORTHOGONAL, _TINY = 1e-12, 1e-150
_MOST_SWEEPS = 40


class Neighbourhoods(Struct):
    """For each place, the rows that lie there and the data within reach, as ragged lists laid end to end."""

    row_starts: Indices
    rows: Indices
    starts: Indices
    neighbours: Indices
    tapers: Vector
    everywhere: Indices  # the rows that have no place

    def __init__(self, places: Indices, pairs: tuple[Indices, Indices], tapers: Vector) -> None:
        """`places` has each row's place, or -1; `pairs` are a place and a datum, weighted by `tapers`."""
        ends, order = np.arange(places.max() + 2), np.lexsort(pairs[::-1])
        self.rows = np.argsort(places, kind="stable")
        self.row_starts, self.everywhere = places[self.rows].searchsorted(ends), np.flatnonzero(places < 0)
        self.starts, self.neighbours, self.tapers = (
            pairs[0][order].searchsorted(ends),
            pairs[1][order],
            tapers[order],
        )
        self.widest = int(np.diff(self.starts).max(initial=0))

    def update(self, members: Matrix, misfits: Matrix, slots: Indices, noise: Matrix | None = None) -> Matrix:
        """The members after a square-root update or, given `noise`, a stochastic one.

        `slots` says which row of `misfits` each datum has, or -1 if it is missing. Rows that have no place
        take the average of the places' updates.
        """
        count, places = members.shape[1], len(self.starts) - 1
        means, updated = moments_of(misfits)[0][:, None], np.array(members, order="C")
        innovations = -means if noise is None else -(misfits + noise)
        data = np.ascontiguousarray(np.concatenate([misfits - means, innovations], axis=1)) / math.sqrt(count - 1)
        anomalies = updated - moments_of(updated)[0][:, None]

        # The batches do not depend on the number of threads, so neither do the sums.
        size = min(count, self.widest)
        batch = _LANES * max(_WORK_IN_A_BATCH // (1 + _LANES * count * self.widest * size), 1)
        batches = -(-places // batch)
        shifts, weights = np.zeros((batches, len(self.everywhere), count)), np.zeros(batches)

        def update_batch(number: int) -> None:
            width, lanes = data.shape[1], min(places, _LANES)
            axes, squares, spare = np.empty((size + 1, width, lanes)), np.empty((size, lanes)), np.empty((3, lanes))
            for first in range(number * batch, min((number + 1) * batch, places), lanes):
                found = self.gather(first, data, slots, count, axes, spare)
                _orthogonalise(axes[:found], count, squares, spare)
                scratch = spare[2], np.empty(width), np.empty(count)
                weights[number] += self.apply(
                    first, axes[:found], squares, anomalies, updated, shifts[number], scratch
                )

        share(update_batch, batches)
        if len(self.everywhere) and weights.any():
            updated[self.everywhere] += shifts.sum(axis=0) / weights.sum()
        return updated

    @simd
    def gather(self, first: int, data: Matrix, slots: Indices, count: int, axes: Matrices, spare: Matrix) -> int:
        """Fill `axes` with each lane's tapered data, and `spare[2]` with their weight; returns how many there are.

        Data that outnumber the members are rotated into a triangle, which says all that they do.
        """
        lanes, most = min(axes.shape[2], len(self.starts) - 1 - first), 0
        for lane in range(lanes):
            most = max(most, self.starts[first + lane + 1] - self.starts[first + lane])
        for k in range(len(axes)):
            fill(flat(axes[k]), 0.0)
        fill(spare[2], 0.0)
        for k in range(most):
            row = axes[k if most <= count else count]
            fill(flat(row), 0.0)
            for lane in range(lanes):
                pair = self.starts[first + lane] + k
                if pair < self.starts[first + lane + 1] and slots[self.neighbours[pair]] >= 0:
                    values, scale = data[slots[self.neighbours[pair]]], math.sqrt(self.tapers[pair])
                    spare[2, lane] += self.tapers[pair]
                    for p in range(len(values)):
                        row[p, lane] = scale * values[p]
            for column in range(min(k + 1, count) if most > count else 0):
                _eliminate(axes[column], row, column, spare[0], spare[1])
        return min(most, count)

    @simd
    def apply(
        self,
        first: int,
        axes: Matrices,
        squares: Matrix,
        anomalies: Matrix,
        members: Matrix,
        shifts: Matrix,
        scratch: tuple[Vector, Vector, Vector],
    ) -> float:
        """Move the rows at each lane's place; returns the weight by which `shifts` is to be divided."""
        (weights, axis, move), total = scratch, 0.0
        for lane in range(min(len(weights), len(self.starts) - 1 - first)):
            for k in range(len(axes)):
                for p in range(len(axis)):
                    axis[p] = axes[k, p, lane]
                _move_along(axis, squares[k, lane], move)
                for i in range(self.row_starts[first + lane], self.row_starts[first + lane + 1]):
                    _add_projection(anomalies[self.rows[i]], axis, 1.0, move, members[self.rows[i]])
                for i in range(len(shifts)):
                    _add_projection(anomalies[self.everywhere[i]], axis, weights[lane], move, shifts[i])
            total += weights[lane]
        return total


@simd
def _orthogonalise(axes: Matrices, count: int, squares: Matrix, spare: Matrix) -> None:
    """Jacobi's rotations, until the axes are orthogonal over the members; the innovations turn along.

    This is a singular value decomposition that squares no matrix, and so suits the sharpest of sensors.
    """
    cosines, sines = spare[0], spare[1]
    for _ in range(_MOST_SWEEPS):
        turned = False
        for i in range(len(axes)):
            _overlaps(axes[i], axes[i], count, squares[i])
        for i in range(len(axes)):
            for j in range(i + 1, len(axes)):
                _overlaps(axes[i], axes[j], count, sines)
                if _choose_angles(squares[i], squares[j], cosines, sines):
                    _rotate(axes[i], axes[j], 0, cosines, sines)
                    turned = True
        if not turned:
            break


@simd
def _overlaps(a: Matrix, b: Matrix, count: int, out: Vector) -> None:
    fill(out, 0.0)
    for p in range(count):
        for lane in range(len(out)):
            out[lane] += a[p, lane] * b[p, lane]


@simd
def _choose_angles(first: Vector, second: Vector, cosines: Vector, sines: Vector) -> bool:
    """From two axes' squares and, in `sines`, their overlap; false if no lane needs to turn."""
    askew = 0
    for lane in range(len(sines)):
        askew += sines[lane] * sines[lane] > _ORTHOGONAL**2 * (1 + first[lane]) * (1 + second[lane])
    if askew:
        for lane in range(len(sines)):
            overlap, gap = sines[lane], (first[lane] - second[lane]) / 2
            tan = overlap / (gap + math.copysign(math.sqrt(gap * gap + overlap * overlap + _TINY), gap))
            cos = 1 / math.sqrt(1 + tan * tan)
            cosines[lane], sines[lane] = cos, cos * tan
            first[lane], second[lane] = abs(first[lane] + tan * overlap), abs(second[lane] - tan * overlap)
    return askew > 0


@simd
def _eliminate(kept: Matrix, row: Matrix, column: int, cosines: Vector, sines: Vector) -> None:
    for lane in range(len(sines)):
        pivot, entry = kept[column, lane] + _TINY, row[column, lane]  # two zeros need no turn
        scale = 1 / math.sqrt(pivot * pivot + entry * entry)
        cosines[lane], sines[lane] = pivot * scale, entry * scale
    _rotate(kept, row, column, cosines, sines)


@simd
def _rotate(a: Matrix, b: Matrix, start: int, cosines: Vector, sines: Vector) -> None:
    for p in range(start, len(a)):
        for lane in range(len(sines)):
            cos, sin, first, second = cosines[lane], sines[lane], a[p, lane], b[p, lane]
            a[p, lane], b[p, lane] = cos * first + sin * second, cos * second - sin * first


@simd
def _move_along(axis: Vector, square: float, move: Vector) -> None:
    """How each member moves, for each unit of a variable's product with this axis."""
    count, gain = len(move), 1 / (1 + square)
    if len(axis) == count + 1:
        shrinkage = 1 / (1 + square + math.sqrt(1 + square))
        for p in range(count):
            move[p] = gain * axis[count] - shrinkage * axis[p]
    else:
        for p in range(count):
            move[p] = gain * axis[count + p]


@simd_sum
def _add_projection(anomalies: Vector, axis: Vector, weight: float, move: Vector, out: Vector) -> None:
    along = 0.0
    for p in range(len(move)):
        along += anomalies[p] * axis[p]
    for p in range(len(move)):
        out[p] += weight * along * move[p]
