"""Random-walk Metropolis, whose proposal learns the target's covariance during burn-in."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from seqbayes.errors import SeqbayesError, warn
from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.metropolis import accepted
from seqbayes.montecarlo.arguments import (
    Array,
    Function,
    Seed,
    check_count,
    generator,
    log_density_at,
    values_at,
)
from seqbayes.montecarlo.convergence import FEWEST_DRAWS, effective_sample_size, r_hat
from seqbayes.montecarlo.distributions import as_distribution, is_distribution
from seqbayes.montecarlo.plain import Estimate, markov_mean
from seqbayes.montecarlo.student import Student

_LARGEST_R_HAT = 1.05
_FEWEST_EFFECTIVE = 100
_TRIES_TO_START = 100
_LEAPS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Chains:
    """The draws after burn-in: `points` is shaped (..., chain, draw), and `log_density` (chain, draw)."""

    points: Array = field(repr=False)
    log_density: Matrix = field(repr=False)
    acceptance: float

    @property
    def chains(self) -> int:
        """How many there are."""
        return len(self.log_density)

    @property
    def pooled(self) -> Array:
        """The chains end to end, on the last axis."""
        return self.points.reshape(*self.points.shape[:-2], -1)

    def estimate(self, function: Function | None = None) -> Estimate:
        """The mean of `function`, or of the point, with an error that counts the autocorrelation."""
        return markov_mean(values_at(self.pooled, function), self.chains)

    @cached_property
    def r_hat(self) -> Any:
        """The rank-normalised split R-hat of each unknown."""
        return r_hat(self.points)

    @cached_property
    def ess(self) -> Any:
        """The bulk effective sample size of each unknown."""
        return effective_sample_size(self.points)

    @property
    def doubts(self) -> list[str]:
        """Each reason not to trust the estimates or their errors."""
        doubts = []
        if np.max(self.r_hat) > _LARGEST_R_HAT:
            doubts.append(f"the chains disagree (R-hat is {np.max(self.r_hat):.2f}, above {_LARGEST_R_HAT})")
        if np.min(self.ess) < _FEWEST_EFFECTIVE:
            doubts.append(f"the chains are worth only {np.min(self.ess):.0f} independent draws")
        return doubts

    @property
    def trusted(self) -> bool:
        """Whether there are no `doubts`."""
        return not self.doubts


def adaptive_metropolis(
    log_target: Function,
    start: Any,
    draws: int = 5000,
    *,
    chains: int = 4,
    burn_in: int = 2000,
    cov: Any = None,
    rng: Seed = None,
) -> Chains:
    """Advance several chains together, keeping `draws` from each after `burn_in`; warn if they disagree.

    `start` is a point, or better a distribution, from which each chain draws its own. `cov` is a first guess
    at the target's covariance: a number, the variances or a matrix. `log_target` may be the log of a noisy,
    unbiased estimate, and the draws still follow the exact target.
    """
    result = run_chains(log_target, "log_target", start, draws, chains, burn_in, cov, rng)
    if result.doubts:
        warn(
            f"These draws cannot be trusted: {'; '.join(result.doubts)}. "
            "Raise draws and burn_in, or use tempered_sir, which also crosses between modes."
        )
    return result


def run_chains(
    function: Function,
    name: str,
    start: Any,
    draws: int,
    chains: int,
    burn_in: int,
    cov: Any,
    rng: Seed,
    *,
    leaps: bool = False,
    thinning: int = 1,
) -> Chains:
    """With `leaps`, two steps in three propose afresh from a fit to the burn-in, which suits a rounded target."""
    check_count("draws", draws, least=FEWEST_DRAWS)
    check_count("chains", chains, least=1)
    check_count("burn_in", burn_in, least=0)
    walkers = _Walkers(function, name, start, chains, generator(rng))
    root, history = _burn_in(walkers, _first_root(cov, walkers.points), burn_in)
    fitted = Student.fit(history[..., burn_in // 4 :]) if leaps else None
    leaping = walkers.leaps(fitted) if fitted else None

    # The proposals are now fixed, so these are true Markov chains.
    points, log_density = np.empty((*walkers.points.shape, draws)), np.empty((chains, draws))
    moves = 0
    for step in range(draws * thinning):
        moves += next(leaping) if leaping and step % 3 else walkers.advance(root)
        points[..., step // thinning], log_density[:, step // thinning] = walkers.points, walkers.log_density
    return Chains(points.reshape(*walkers.shape, chains, draws), log_density, moves / (chains * draws * thinning))


class _Walkers:
    """Where the chains stand, (unknowns, chains), and the log density with which each was accepted there."""

    def __init__(self, function: Function, name: str, start: Any, chains: int, rng: np.random.Generator):
        self.function, self.name, self.chains, self.rng = function, name, chains, rng
        self.log_density = np.full(chains, -np.inf)
        for attempt in range(_TRIES_TO_START):
            starts = _starts(start, chains, rng)
            self.shape, starts = starts.shape[:-1], starts.reshape(-1, chains)
            if attempt == 0:
                self.points = starts
            self._move(self.log_density == -np.inf, starts, self._evaluate(starts))
            if self.log_density.min() > -np.inf:
                return
        raise SeqbayesError(f"{name} is -inf at the start; start where the density is positive")

    def advance(self, root: Matrix) -> int:
        """One Metropolis step of every chain, and how many moved."""
        proposed = self.points + root @ self.rng.standard_normal(self.points.shape)
        return self._offer(proposed, self._evaluate(proposed), 0.0)

    def leaps(self, proposal: Student) -> Iterator[int]:
        """The same, by proposals that ignore where the chains stand, and so can be evaluated many at a time."""
        while True:
            points = proposal.draw(_LEAPS_AT_ONCE * self.chains, self.rng)
            columns = points, self._evaluate(points), proposal.log_density(points)
            for proposed, log_density, chance in zip(*(np.hsplit(c, _LEAPS_AT_ONCE) for c in columns), strict=True):
                yield self._offer(proposed, log_density, proposal.log_density(self.points) - chance)

    def _offer(self, proposed: Matrix, log_density: Vector, correction: Any) -> int:
        moved = accepted(log_density - self.log_density + correction, self.rng)
        self._move(moved, proposed, log_density)
        return int(np.count_nonzero(moved))

    def _evaluate(self, points: Matrix) -> Vector:
        return log_density_at(points.reshape(*self.shape, -1), self.function, self.name)

    def _move(self, which: Array, points: Matrix, log_density: Vector) -> None:
        self.points = np.where(which, points, self.points)
        self.log_density = np.where(which, log_density, self.log_density)


def _burn_in(walkers: _Walkers, root: Matrix, steps: int) -> tuple[Matrix, Array]:
    """The proposal's root and the path. Its shape is learnt at the end of each window, its size at every step."""
    size, chains = walkers.points.shape
    efficient = 2.38 / math.sqrt(size)  # the best scale on a Gaussian target ...
    best_rate = 0.234 + 0.207 / size  # ... and about the acceptance rate that it has there
    history = np.empty((size, chains, steps))
    scale, ceiling, window_start, window_end = efficient, 1.0, 0, 20

    for step in range(steps):
        # Under a noisy density even the smallest step is often refused, and chasing a fixed rate would
        # shrink the scale to nothing. A proposal to stay put finds the highest rate there is.
        if step % 10 == 9:
            ceiling += 0.1 * (walkers.advance(0 * root) / chains - ceiling)
        else:
            rate = walkers.advance(scale * root) / chains
            scale *= math.exp(2 * (rate - best_rate * ceiling) / math.sqrt(1 + step - window_start))
        history[..., step] = walkers.points
        if step == window_end and step < 0.85 * steps:
            root = _learnt_root(history[..., step // 2 : step + 1], scale / efficient * root)
            scale, window_start, window_end = efficient, step, step + max(20, step // 8)
    return scale * root, history


def _learnt_root(recent: Array, old_root: Matrix) -> Matrix:
    """Of the covariance within chains. The old one counts for a few moves, so that no direction is lost."""
    size = len(recent)
    moves = np.count_nonzero(np.diff(recent).any(axis=0))
    offsets = (recent - recent.mean(axis=-1, keepdims=True)).reshape(size, -1)
    trust = moves / (moves + 5 * size)
    stacked = np.hstack([math.sqrt(trust / offsets.shape[1]) * offsets, math.sqrt(1 - trust) * old_root])
    if np.abs(stacked).max() > 1e100:
        raise SeqbayesError("the chains ran off to infinity; the density must have a finite integral")
    return np.linalg.qr(stacked.T).R.T


def _starts(start: Any, chains: int, rng: np.random.Generator) -> Array:
    if is_distribution(start):
        return as_distribution(start).points(chains, rng).astype(float)
    point = np.asarray(start)
    if point.dtype.kind not in "iuf" or point.size == 0 or not np.isfinite(point).all():
        raise SeqbayesError(f"start must be a finite point or a distribution, not {start!r}")
    return np.repeat(point[..., None], chains, axis=-1).astype(float)


def _first_root(cov: Any, starts: Matrix) -> Matrix:
    size = len(starts)
    if cov is None:
        return np.diag(np.where(np.ptp(starts, axis=1) > 0, starts.std(axis=1), 1.0))
    matrix = np.asarray(cov, float)
    if matrix.shape not in [(), (size,), (size, size)]:
        raise SeqbayesError(f"cov must be a number or shaped ({size},) or ({size}, {size}), not {matrix.shape}")
    if np.isfinite(matrix).all():
        with contextlib.suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(matrix if matrix.ndim == 2 else matrix * np.eye(size))
    raise SeqbayesError("cov must be finite and positive definite")
