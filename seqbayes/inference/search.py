"""One series' inversion from start to end: its scheme, its restarts, and what it has to admit."""

import math
from typing import Any, NamedTuple

import numpy as np

from seqbayes.errors import ModelError
from seqbayes.filters.unscented_inversion import UnscentedKalmanInversion
from seqbayes.inference.answer import Answer, plausible
from seqbayes.inference.schemes import Langevin, MeanField, Rules, Scheme, Tempering, ensemble_design, sigma_design
from seqbayes.inference.whitening import Whitening
from seqbayes.kernels.blas import blas_for
from seqbayes.kernels.compiled import Flags, Matrices, Matrix
from seqbayes.kernels.random import Random

MOST_SIGMA_UNKNOWNS = 2000
CURVED = 1.5  # a `nonlinearity` above which a Gaussian answer is not to be believed
_RESTARTS, _RESTARTS_ON_SUSPICION = 5, 3
_STALLED = 0.15  # a change so small that a poor fit will stay poor


class Iteration(NamedTuple):
    attempt: int
    runs: int
    failed: int
    misfit: float
    step: float
    change: float


class Search:
    """`normal` holds the points to run next, until `done`.

    With no more members than unknowns and no localisation, the prior is that of a random `basis`.
    """

    def __init__(self, rules: Rules, size: int, whitening: Whitening, restarts: int | None, rng: Random) -> None:
        self.rules, self.size, self.whitening, self.rng = rules, size, whitening, rng
        method = rules.method
        self.unscented = isinstance(method, UnscentedKalmanInversion)
        self.kind = "mean-field" if self.unscented else method.scheme or "mean-field"
        self.attempt, self.done, self.history = 0, False, list[Iteration]()
        self.best: Answer | None = None
        self.basis: Matrix | None = None
        if self.unscented and size > MOST_SIGMA_UNKNOWNS:
            raise ModelError(
                f"UnscentedKalmanInversion takes up to {MOST_SIGMA_UNKNOWNS:,} unknowns, not {size:,}; "
                "use EnsembleKalmanInversion"
            )
        if self.kind == "aldi" and method.members <= size + 1:
            raise ModelError(f"ALDI needs more than {size + 1} members for {size} unknowns, not {method.members}")
        self.spans = self.unscented or method.members > size  # whether the points reach every direction
        if not self.spans and method.localization is None:
            # One member more than the span needs shows how curved the model is.
            self.basis = _random_basis(size, max(method.members - 2, 1), rng)
        budgeted = self.kind == "tempering" and method.steps is not None
        self.restarts = restarts if restarts is not None else _RESTARTS if self.spans and not budgeted else 0
        self.searching = self.restarts > 0  # whether another attempt may yet be preferred to this one
        # The first members are draws from the prior. Sigma points are too few to show it unless they reach further.
        self.scheme = self._begin(0.0, math.sqrt(2) if self.unscented else 1.0)
        self.normal = self.lifted(self.scheme.points)

    def lifted(self, points: Matrix, out: Matrix | None = None) -> Matrix:
        return points if self.basis is None else np.matmul(self.basis, points, out=out)

    def gives_up(self, failed: Flags | None) -> bool:
        """Whether so many runs failed that there will be no answer."""
        return _most(failed) and (self.best is None or not self.searching)

    def assimilate(self, residuals: Matrix, failed: Flags | None) -> None:
        with blas_for(residuals.size + self.normal.size):
            self._assimilate(residuals, failed)

    def _assimilate(self, residuals: Matrix, failed: Flags | None) -> None:
        scheme, failures = self.scheme, 0 if failed is None else int(failed.sum())
        runs = residuals.shape[1] + (self.history[-1].runs if self.history else 0)
        if _most(failed):  # a restart has gone astray
            self.history.append(Iteration(self.attempt, runs, failures, *[math.nan] * 3))
            self._move_on()
        else:
            points, weights = scheme.points, scheme.weights
            misfits = self.whitening.misfits(residuals, weights, scheme.remaining)
            misfits = misfits if failed is None else scheme.filled(misfits, failed)
            scheme.finished = scheme.assimilate(misfits, failed, self.rules, self.rng)
            scheme.taken += 1
            misfit = self.whitening.leniency * float((centre := misfits @ weights) @ centre)
            self.history.append(Iteration(self.attempt, runs, failures, misfit, scheme.step, scheme.change))
            stalled = self.searching and scheme.change < _STALLED and not plausible(misfit, len(centre))
            if scheme.finished or stalled:
                answer = Answer(
                    scheme, points, misfits, self.whitening.log_constant, self.whitening.leniency, failures
                )
                if self.best is None or not self.searching or answer.cost < self.best.cost:
                    self.best = answer
                self._move_on()
        self.normal = self.lifted(self.scheme.points, out=self.normal)

    def draws(self, count: int) -> Matrices:
        """Unknowns × chains × draws: the members, or `count` from the Gaussian of a method that has none."""
        assert self.best is not None
        scheme = self.best.scheme
        if isinstance(scheme, MeanField) and self.unscented:
            rng = Random.from_snapshot(self.rng.snapshot())
            # Opposite pairs of matched draws have the Gaussian's first three moments.
            half = ensemble_design(self.size, max(count // 2, self.size + 1), rng)
            design = np.hstack([half, -half]) * math.sqrt(1 + 0.5 / (half.shape[1] - 1))
            return (scheme.mean[:, None] + scheme.root @ design)[:, None]
        draws = scheme.draws()
        return draws if self.basis is None else self.lifted(draws[:, 0], out=self.normal)[:, None]

    def _begin(self, mean: Any, spread: float) -> Scheme:
        method, size = self.rules.method, self.size if self.basis is None else self.basis.shape[1]
        design = sigma_design(size) if self.unscented else ensemble_design(size, method.members, self.rng)
        if self.kind == "tempering":
            return Tempering(design)
        return MeanField.start(
            design,
            mean + np.zeros(size),
            spread,
            step=0.5 if self.kind == "aldi" else method.step_size or 0.5,
            unscented=self.unscented,
            tolerance=method.tolerance or (1e-4 if self.unscented else 1e-3),
            tolerance_of_noise=method.tolerance or 0.05,
            most=method.max_iterations or 100,
        )

    def _move_on(self) -> None:
        best = self.best
        assert best is not None
        self.searching &= self.attempt < self.restarts
        if self.searching and best.fits:
            self.searching = bool(self.attempt < _RESTARTS_ON_SUSPICION and best.suspicious)
        if self.searching:
            self.attempt += 1
            # From the whole prior, a restart would average over the same ground and come to the same place.
            better = best.better_point if best.scheme is self.scheme else None
            start = (self.rng.normals(len(best.points)), 0.3) if better is None else (better, 0.03)
            self.scheme = self._begin(*start)
        elif not best.scheme.finished:  # it stalled, and no other did better
            self.scheme = best.scheme
        elif self.kind == "aldi" and not isinstance(best.scheme, Langevin):
            points, method = best.scheme.draws()[:, 0], self.rules.method
            self.scheme = Langevin(
                points,
                step=method.step_size or 0.04,
                converged=best.scheme.converged,
                steps=method.steps or 600,
                kept=np.empty((*points.shape, 0)),
            )
        else:
            self.done = True


def _random_basis(size: int, rank: int, rng: Random) -> Matrix:
    """Columns whose outer products sum to the identity on average, and as nearly as so few can."""
    basis = rng.normals(size, rank)
    if size < 20 * rank:  # longer ones are nearly orthogonal by chance
        basis = math.sqrt(size) * np.linalg.qr(basis).Q
    basis /= math.sqrt(rank)
    return basis


def _most(failed: Flags | None) -> bool:
    return failed is not None and 2 * int(failed.sum()) > len(failed)
