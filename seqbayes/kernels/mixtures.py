"""A mixture of Student-t distributions fitted to points, and a random step that leaves it unchanged.

Points are the columns of an (unknowns, count) array.
"""

import math
from typing import Self

import numpy as np
from scipy import special

from seqbayes.kernels.compiled import Indices, Matrices, Matrix, Vector

_DEGREES = 8  # tails heavier than most posteriors', so that no point is stranded in one
_MOST_SPLITS = 4
_POINTS_PER_UNKNOWN = 6  # in each component, on average
_MOST_POINTS = 1500  # more would cost time and barely improve a proposal
_REFINEMENTS = 8


class Mixture:
    """Components with `shares` (k), `centres` (k, unknowns, 1) and `scales` (k, unknowns, unknowns)."""

    def __init__(self, shares: Vector, centres: Matrices, scales: Matrices) -> None:
        self.shares, self.centres = shares, centres
        self.roots = np.linalg.cholesky(scales)
        self.inverse_roots = np.linalg.inv(self.roots)
        half = centres.shape[1] / 2
        peak = math.lgamma(_DEGREES / 2 + half) - math.lgamma(_DEGREES / 2) - half * math.log(_DEGREES * math.pi)
        log_volumes = np.log(np.diagonal(self.roots, axis1=1, axis2=2)).sum(axis=1)
        self.log_heights = np.log(shares) + peak - log_volumes

    @classmethod
    def fit(cls, points: Matrix, held_out: Matrix) -> Self:
        """Take the single component that best explains `held_out`, and split for as long as that helps."""
        points, held_out = (p[:, :: math.ceil(p.shape[1] / _MOST_POINTS)] for p in (points, held_out))
        size, count = points.shape
        centre, variances = points.mean(axis=1), points.var(axis=1)
        # Keeps every scale positive definite, in each unknown's own units.
        floor = np.diag(1e-12 * variances + (1e-14 * centre) ** 2 + 1e-200)

        def score(mixture: Self) -> float:
            return float(mixture.log_density(held_out).mean())

        scales = [np.diag(variances)]
        if count > 2 * size + 2:
            scales += [np.atleast_2d(np.cov(points)), _cross_validated_covariance(points)]
        best = max((cls(np.ones(1), centre[None, :, None], (scale + floor)[None]) for scale in scales), key=score)

        for _ in range(_MOST_SPLITS):
            if count < 2 * len(best.shares) * _POINTS_PER_UNKNOWN * size:
                break
            finer = cls._from_memberships(points, best._split(points), floor)
            for _ in range(_REFINEMENTS):
                finer = cls._from_memberships(points, finer.memberships(points), floor)
            if score(finer) <= score(best):
                break
            best = finer
        return best

    @classmethod
    def _from_memberships(cls, points: Matrix, memberships: Matrix, floor: Matrix) -> Self:
        """The maximisation step of EM. A small component borrows its shape from the others."""
        memberships = memberships[memberships.sum(axis=1) > 1e-3]
        counts = memberships.sum(axis=1)[:, None, None]
        centres = (memberships @ points.T)[:, :, None] / counts
        offsets = points - centres
        scatters = (offsets * memberships[:, None]) @ offsets.transpose(0, 2, 1)
        borrowed, pooled = len(points) / 2, scatters.sum(axis=0) / counts.sum()
        scales = (scatters + borrowed * pooled) / (counts + borrowed) + floor
        return cls(counts.ravel() / counts.sum(), centres, scales)

    def _split(self, points: Matrix) -> Matrix:
        """Memberships with each component cut in two across the direction in which it is least Gaussian."""
        halves = []
        for weights, white in zip(self.memberships(points), self._whiten(points), strict=True):
            # Along any direction of a Gaussian, E[|z|² z²] is the same: the unknowns plus two.
            fourth = (white * (weights * (white**2).sum(axis=0))) @ white.T / (weights.sum() + 1e-300)
            moments, directions = np.linalg.eigh(fourth)
            side = directions[:, np.abs(moments - len(points) - 2).argmax()] @ white > 0
            halves += [weights * side, weights * ~side]
        return np.array(halves)

    def _whiten(self, points: Matrix) -> Matrices:
        return self.inverse_roots @ (points - self.centres)

    def _log_terms(self, points: Matrix) -> Matrix:
        distances = (self._whiten(points) ** 2).sum(axis=1)
        return self.log_heights[:, None] - (_DEGREES + len(points)) / 2 * np.log1p(distances / _DEGREES)

    def log_density(self, points: Matrix) -> Vector:
        return np.logaddexp.reduce(self._log_terms(points))

    def memberships(self, points: Matrix) -> Matrix:
        """The probability of each component (rows) at each point."""
        return special.softmax(self._log_terms(points), axis=0)

    def propose(self, points: Matrix, step: float, rng: np.random.Generator) -> Matrix:
        """A Crank-Nicolson step, reversible under the mixture. With `step` = 1 it is an independent draw.

        A point is a Gaussian draw, stretched at random and placed by a component. Draw the component and the
        stretch given the point, step the Gaussian draw, and sometimes draw either of the others afresh.
        """
        size, count = points.shape
        each = np.arange(count)
        component = _choose(self.memberships(points), rng)
        white = self._whiten(points)[component, :, each].T
        stretch = np.sqrt((_DEGREES + (white**2).sum(axis=0)) / rng.chisquare(_DEGREES + size, count))
        normal = math.sqrt(1 - step**2) * white / stretch + step * rng.standard_normal(points.shape)

        afresh = rng.random(count) < max(step**2, 0.1)
        stretch = np.where(afresh, np.sqrt(_DEGREES / rng.chisquare(_DEGREES, count)), stretch)
        component = np.where(afresh, rng.choice(len(self.shares), count, p=self.shares), component)
        return (self.centres + self.roots @ (stretch * normal))[component, :, each].T


def _cross_validated_covariance(points: Matrix) -> Matrix:
    """Axes from each half of the points and variances along them from the other.

    With many unknowns a sample's own variances are too far apart, since its axes chase its noise.
    """
    spreads = points.std(axis=1, keepdims=True) + 1e-100
    halves = np.array_split((points - points.mean(axis=1, keepdims=True)) / spreads, 2, axis=1)
    roots = []
    for first, second in (halves, halves[::-1]):
        axes = np.linalg.eigh(first @ first.T).eigenvectors
        roots.append(spreads * axes * np.sqrt(np.mean((axes.T @ second) ** 2, axis=1)))
    return (roots[0] @ roots[0].T + roots[1] @ roots[1].T) / 2


def _choose(probabilities: Matrix, rng: np.random.Generator) -> Indices:
    """One row for each column."""
    return (probabilities.cumsum(axis=0)[:-1] < rng.random(probabilities.shape[1])).sum(axis=0)
