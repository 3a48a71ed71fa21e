"""Ensemble Kalman algebra on members (variables × count). Nothing here is of size variables × variables."""

import math
from typing import NamedTuple

import numpy as np

from seqbayes.kernels.compiled import Matrix, Vector


def anomalies_of(members: Matrix) -> Matrix:
    return members - members.sum(axis=1, keepdims=True) / members.shape[1]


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

    def __call__(self, members: Matrix) -> Matrix:
        return members + anomalies_of(members) @ self.axes.T @ self.moves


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
