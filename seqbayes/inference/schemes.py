"""The ways to move points toward the posterior, given their misfits, where the prior is N(0, I).

A scheme offers `points`, and `assimilate` takes their misfits. Its fields are plain data, and all that it
needs to go on.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from seqbayes.kernels.compiled import Flags, Matrices, Matrix, Vector
from seqbayes.kernels.ensemble import Transform, adaptive_step, anomalies_of, imputed, matched, triangle_of, updated
from seqbayes.kernels.random import Random

_NEARLY_STILL = 0.5  # a change after which the previous runs still say something about the model
_REACH = 2.0  # in prior standard deviations: how far beyond its distance from the prior a mean may jump
_JITTERS = 4  # reversals since the smallest change, after which only the simulator's own noise is left


def global_update(points: Matrix, misfits: Matrix, noise: Matrix | None) -> Matrix:
    return updated(points, misfits) if noise is None else Transform.perturbed(misfits, noise)(points)


class Rules(NamedTuple):
    """What a scheme is told again at each step, since no file can hold it."""

    method: Any
    update: Callable[[Matrix, Matrix, Matrix | None], Matrix] = global_update


@dataclass
class Scheme:
    points: Matrix
    taken: int = 0
    change: float = math.nan  # of the latest update, in posterior standard deviations
    step: float = math.nan
    converged: bool = False
    finished: bool = False

    @property
    def weights(self) -> Vector:
        """By which the points say where the belief is."""
        return np.full(self.points.shape[1], 1 / self.points.shape[1])

    @property
    def remaining(self) -> float:
        """The power of the likelihood that the points have yet to take in."""
        return 0.0

    def filled(self, misfits: Matrix, failed: Flags) -> Matrix:
        """The misfits, with a guess for each point that failed."""
        return imputed(misfits, self.points, failed)

    def assimilate(self, misfits: Matrix, failed: Flags | None, rules: Rules, rng: Random) -> bool:
        """True if that was the last step."""
        raise NotImplementedError

    def draws(self) -> Matrices:
        """Unknowns × chains × draws."""
        return self.points[:, None]


@dataclass
class Tempering(Scheme):
    """Powers of the likelihood that sum to one, each by a Kalman update."""

    done: float = 0.0

    @property
    def remaining(self) -> float:
        return 0.0 if self.converged else 1 - self.done

    def assimilate(self, misfits: Matrix, failed: Flags | None, rules: Rules, rng: Random) -> bool:
        if self.converged:
            self.step = 0.0
            return True
        self.step = step = rules.method.fixed_step(self.taken, self.done) or adaptive_step(misfits, self.done)
        noise = matched(rng.normals(*misfits.shape), self.points) if rules.method.update == "stochastic" else None
        self.points = rules.update(self.points, misfits if step == 1 else math.sqrt(step) * misfits, noise)
        self.converged, self.done = step == 1 - self.done, self.done + step
        # A local update leaves the span of the last runs, so only more runs can show how well it fits.
        return self.converged and rules.method.localization is None


@dataclass(kw_only=True)
class MeanField(Scheme):
    """Widen a Gaussian by 1/(1 − Δt), and update it with the power Δt of both the likelihood and the prior.

    The points are always the same `design`, stretched over the widened Gaussian. That gives the iteration a
    fixed point to converge to, and keeps an ensemble from gathering its spread into a few outliers.
    """

    design: Matrix  # of mean zero and covariance I
    unscented: bool
    mean: Vector
    root: Matrix  # lower triangular
    tolerance: float
    tolerance_of_noise: float  # accepted instead, once the changes have stopped falling
    most: int
    least: float = math.inf  # the smallest change so far
    reversals: int = 0  # of the mean's direction, since then
    damping: float = 1.0
    shift: Vector = field(default_factory=lambda: np.empty(0))  # the latest that the mean was asked to make
    previous: Matrix = field(default_factory=lambda: np.empty((0, 0)))  # the latest misfits

    @classmethod
    def start(cls, design: Matrix, mean: Vector, spread: float, step: float, **settings: Any) -> "MeanField":
        root = spread * math.sqrt(1 - step) * np.eye(len(mean))
        return cls(mean[:, None] + spread * design, step=step, design=design, mean=mean, root=root, **settings)

    @property
    def weights(self) -> Vector:
        return np.eye(1, self.points.shape[1])[0] if self.unscented else super().weights

    def filled(self, misfits: Matrix, failed: Flags) -> Matrix:
        # Guessing only the change since the last runs keeps chance failures from shaking the fixed point.
        known = self.previous if self.change < _NEARLY_STILL else 0.0
        return known + imputed(misfits - known, self.design, failed)

    def assimilate(self, misfits: Matrix, failed: Flags | None, rules: Rules, rng: Random) -> bool:
        if self.unscented and failed is not None and failed[1:].reshape(2, -1).all(axis=0).any():
            mean, root = self.mean, self.root / 4  # both ends of an axis failed, so look nearer
        else:
            mean, root = self._update(misfits)
        shift, before = mean - self.mean, self.shift if len(self.shift) else 0 * mean
        # Precise data would send the mean along the line to wherever it fits, however far from the runs.
        shift /= max(1.0, abs(shift).max() / (_REACH + abs(self.mean).max()))
        moved, earlier = (linalg.solve_triangular(root, each, lower=True) for each in (shift, before))
        stretch = linalg.solve_triangular(self.root, root, lower=True) - np.eye(len(mean))
        self.change = float(max(np.linalg.norm(moved), np.linalg.norm(stretch, axis=1).max()))
        # A step that undoes most of the last one is the start of a cycle.
        cycling = moved @ earlier < -0.6 * (earlier @ earlier) and np.linalg.norm(moved) > self.tolerance / 10
        self.damping = max(self.damping / 2, 1 / 32) if cycling else min(1.0, 1.1 * self.damping)
        self.mean, self.root = self.mean + self.damping * shift, self.root + self.damping * (root - self.root)
        self.shift, self.previous = shift, misfits
        turned = bool(moved @ earlier < 0)
        self.reversals = 0 if self.change < self.least else self.reversals + turned
        self.least, jitters = min(self.least, self.change), turned and self.reversals >= _JITTERS
        self.converged = self.change < (self.tolerance_of_noise if jitters else self.tolerance)
        self.points = self.mean[:, None] + self.root / math.sqrt(1 - self.step) @ self.design
        return self.converged or self.taken + 1 >= self.most

    def draws(self) -> Matrices:
        return (self.mean[:, None] + self.root @ self.design)[:, None]

    def _update(self, misfits: Matrix) -> tuple[Vector, Matrix]:
        """Solve in square-root information form, in which the widened Gaussian is N(0, I)."""
        size, scale = len(self.mean), math.sqrt(self.step)
        wide, weight = self.root / math.sqrt(1 - self.step), 1 / np.linalg.norm(self.design[0])
        value = misfits @ self.weights
        outputs, design = scale * weight * (misfits - value[:, None]), weight * self.design
        slopes = outputs @ design.T
        # What the line leaves unexplained counts as more noise: `bends` times further standard unknowns.
        bends = outputs - slopes @ design
        bends = triangle_of(bends.T).T if len(bends) < bends.shape[1] else bends
        data = triangle_of(np.column_stack([bends, slopes, -scale * value]))
        extra = bends.shape[1]
        prior = np.column_stack([np.zeros((size, extra)), scale * wide, -scale * self.mean])
        solved = triangle_of(np.vstack([data, prior, np.eye(extra + size, extra + size + 1)]))
        information, target = solved[extra : extra + size, extra:-1], solved[extra : extra + size, -1]
        spread = linalg.solve_triangular(information, wide.T, trans="T")
        root = triangle_of(spread).T
        return self.mean + target @ spread, root * np.sign(root.diagonal())


@dataclass(kw_only=True)
class Langevin(Scheme):
    """ALDI, the affine-invariant Langevin dynamics of Garbuno-Inigo, Nüsken and Reich, without derivatives."""

    steps: int
    kept: Matrices  # unknowns × members × draws

    KEPT = 50  # draws from each member, from the last three quarters of the steps

    def assimilate(self, misfits: Matrix, failed: Flags | None, rules: Rules, rng: Random) -> bool:
        size, count = self.points.shape
        offsets, outputs = anomalies_of(self.points), anomalies_of(misfits)
        # At a linear model's posterior this is at most about one. Where it is more, the same step would overshoot.
        stiffness = np.linalg.norm(outputs, 2) ** 2 / count
        step = self.step / max(1.0, stiffness / 3)
        pull = np.linalg.multi_dot([offsets, outputs.T, misfits]) / count - (size + 1) / count * offsets
        covariance = offsets @ offsets.T / count
        self.points = np.linalg.solve(np.eye(size) + step * covariance, self.points - step * pull)
        self.points += math.sqrt(2 * step / count) * triangle_of(offsets.T).T @ rng.normals(size, count)
        left, spacing = self.steps - self.taken - 1, max(1, 3 * self.steps // (4 * self.KEPT))
        if left % spacing == 0 and left < min(spacing * self.KEPT, 0.75 * self.steps):
            self.kept = np.dstack([self.kept, self.points])
        return left == 0

    def draws(self) -> Matrices:
        return self.kept


def sigma_design(size: int) -> Matrix:
    """Huang's points, which stay near the mean however many the unknowns."""
    return min(2, math.sqrt(size)) * np.hstack([np.zeros((size, 1)), np.eye(size), -np.eye(size)])


def ensemble_design(size: int, members: int, rng: Random) -> Matrix:
    return matched(rng.normals(size, members))


SCHEMES = {scheme.__name__: scheme for scheme in (Tempering, MeanField, Langevin)}
