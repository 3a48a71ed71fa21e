"""Ensemble Kalman algebra on members (variables × count). Nothing here is of size variables × variables."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from seqbayes.kernels.compiled import Flags, Matrix, Vector

_SAFE_TO_SQUARE = 1e6  # a sum of squared misfits whose Gram matrix keeps ten digits


def anomalies_of(members: Matrix) -> Matrix:
    return members - members.sum(axis=1, keepdims=True) / members.shape[1]


def triangle_of(rows: Matrix) -> Matrix:
    """The R of a QR factorisation: no more rows than columns, with the same sums of squares and products."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def coordinates_of(members: Matrix) -> Matrix:
    """Orthonormal rows that span the anomalies, without the directions that only rounding has opened."""
    magnitudes = np.sqrt(np.einsum("ij,ij->i", members, members))
    scaled = anomalies_of(members) / np.where(magnitudes > 0, magnitudes, 1)[:, None]
    _, spreads, axes = np.linalg.svd(scaled, full_matrices=False)
    return axes[spreads > 1e-14][: members.shape[1] - 1]


def matched(draws: Matrix, members: Matrix | None = None) -> Matrix:
    """Standard normal draws, freed of as much sampling error as their number allows.

    Their mean becomes zero; given room, their covariance the identity; given more, they become uncorrelated
    with `members`.
    """
    (size, count), draws = draws.shape, anomalies_of(draws)
    if size >= count:
        return draws
    if members is not None and size + len(members) < count:
        taken = coordinates_of(members)
        draws -= draws @ taken.T @ taken
    left, _, right = np.linalg.svd(draws, full_matrices=False)
    return math.sqrt(count - 1) * left @ right


class Transform(NamedTuple):
    """The square-root update: members move by `anomalies @ axes.T @ moves`."""

    axes: Matrix
    moves: Matrix

    @classmethod
    def from_misfits(cls, misfits: Matrix) -> "Transform":
        """`misfits` are the members' predictions less the data, in units of the noise.

        With Y their anomalies over √(J−1), the members' anomalies are multiplied by (I + YᵀY)^(−½).
        """
        count = misfits.shape[1]
        mean = misfits.sum(axis=1) / count
        directions, spreads, axes = np.linalg.svd(misfits - mean[:, None], full_matrices=False)
        growth = 1 + spreads**2 / (count - 1)
        shift = -spreads / (count - 1) / growth * (mean @ directions)
        return cls(axes, shift[:, None] + (1 / np.sqrt(growth) - 1)[:, None] * axes)

    @classmethod
    def perturbed(cls, misfits: Matrix, noise: Matrix) -> "Transform":
        """The stochastic update, in which each member sees the data with its own standard normal `noise`."""
        directions, spreads, axes = np.linalg.svd(anomalies_of(misfits), full_matrices=False)
        gains = spreads / (misfits.shape[1] - 1 + spreads**2)
        return cls(axes, -gains[:, None] * (directions.T @ (misfits + noise)))

    def __call__(self, members: Matrix) -> Matrix:
        return members + anomalies_of(members) @ self.axes.T @ self.moves


def updated(members: Matrix, misfits: Matrix) -> Matrix:
    """The mean and covariance that `Transform.from_misfits` gives, by the cheapest root that keeps its digits.

    Factorising the smaller Gram matrix takes a tenth of the time of the singular values.
    """
    size, count = misfits.shape
    mean = misfits.sum(axis=1, keepdims=True) / count
    outputs, prior = misfits - mean, count - 1
    if np.vdot(outputs, outputs) > _SAFE_TO_SQUARE * prior:
        return Transform.from_misfits(misfits)(members)
    if size >= count:
        squares, axes = np.linalg.eigh(outputs.T @ outputs)
        shift = -(axes.T @ (outputs.T @ mean)) / (prior + squares[:, None])
        return Transform(axes.T, shift + (np.sqrt(prior / (prior + squares)) - 1)[:, None] * axes.T)(members)
    # Andrews' root: with LLᵀ = YYᵀ + I, the anomalies lose XYᵀL⁻ᵀ(L + I)⁻¹Y. Here I is scaled by J − 1.
    gram = outputs @ outputs.T
    gram.ravel()[:: size + 1] += prior
    root = lapack.dpotrf(gram.T, lower=True, overwrite_a=True, clean=False)[0]
    cross = blas.dtrsm(1.0, root, (outputs @ members.T).T, side=1, lower=True, trans_a=True, overwrite_b=True)
    shift = cross @ blas.dtrsv(root, mean[:, 0], lower=True)
    root.T.ravel()[:: size + 1] += math.sqrt(prior)
    gain = blas.dtrsm(1.0, root, cross, side=1, lower=True, overwrite_b=True)
    return members - shift[:, None] - gain @ outputs


class Line(NamedTuple):
    """The least-squares fit `values ≈ value + slopes @ (points − centre)`, about the points' mean."""

    centre: Matrix
    value: Matrix
    slopes: Matrix
    rank: int

    @classmethod
    def fit(cls, points: Matrix, values: Matrix) -> "Line":
        centre, value = points.mean(axis=1, keepdims=True), values.mean(axis=1, keepdims=True)
        left, spreads, axes = np.linalg.svd(points - centre, full_matrices=False)
        # Centring leaves rounding in the one direction that so few points cannot span.
        rank = min(int(np.count_nonzero(spreads > 1e-14 * spreads.max(initial=0))), points.shape[1] - 1)
        return cls(centre, value, (values - value) @ axes[:rank].T / spreads[:rank] @ left[:, :rank].T, rank)

    def __call__(self, points: Matrix) -> Matrix:
        return self.value + self.slopes @ (points - self.centre)


def imputed(values: Matrix, points: Matrix, failed: Flags) -> Matrix:
    """Give the failed points the values of a line through the others, which is exact if the model is linear."""
    return np.where(failed, Line.fit(points[:, ~failed], values[:, ~failed])(points), values)


def linear_evidence(misfits: Matrix, coordinates: Matrix) -> tuple[float, float]:
    """Fit a line to the misfits, and judge the data by it under the prior N(0, I) of the `coordinates`."""
    line = Line.fit(coordinates, misfits)
    residuals = (misfits - line(coordinates)) / math.sqrt(misfits.shape[1] - 1)
    return gaussian_evidence(line(np.zeros(1))[:, 0], np.hstack([line.slopes, residuals]))


def adaptive_step(misfits: Matrix, done: float) -> float:
    """How much more of the likelihood to take in, by the rule of Iglesias and Yang.

    A step is never less than a fifth of what is `done`, or an outlier would need thousands.
    """
    costs = np.einsum("ij,ij->j", misfits, misfits) / 2
    half, mean = len(misfits) / 2, costs.sum() / len(costs)
    variance = (costs - mean) @ (costs - mean) / (len(costs) - 1)
    if variance == 0:
        return 1 - done
    return float(min(max(half / mean, math.sqrt(half / variance), done / 5), 1 - done))


def gaussian_evidence(innovation: Vector, factors: Matrix) -> tuple[float, float]:
    """rᵀS⁻¹r and log det S, for S = I + factors @ factors.T."""
    directions, spreads, _ = np.linalg.svd(factors, full_matrices=False)
    along = innovation @ directions
    across = innovation - directions @ along if len(along) < len(innovation) else along[:0]
    return float(across @ across + along**2 @ (1 / (1 + spreads**2))), float(np.log1p(spreads**2).sum())
