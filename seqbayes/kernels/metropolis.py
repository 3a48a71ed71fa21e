"""Metropolis moves that renew a resampled population and keep its law, prior × likelihood^temperature."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from seqbayes.kernels.compiled import Flags, Indices, Matrix, Vector
from seqbayes.kernels.mixtures import Mixture

_ACCEPTANCE = 0.25
_ROUNDING = 1e-6  # of a log-likelihood
_SWEEPS_PER_FIT = 4


class Population(NamedTuple):
    """Equally weighted points, (unknowns, count), with the densities already found at them."""

    points: Matrix
    log_prior: Vector
    log_likelihood: Vector

    def take(self, ancestors: Indices) -> "Population":
        return Population(*(field[..., ancestors] for field in self))

    def replaced(self, where: Flags, other: "Population") -> "Population":
        return Population(*(np.where(where, new, old) for old, new in zip(self, other, strict=True)))

    def log_density(self, temperature: float) -> Vector:
        return self.log_prior + temperature * self.log_likelihood


class Moves(NamedTuple):
    """How a renewal went."""

    sweeps: int  # each evaluated every point once
    acceptance: float
    correlation: float  # the most that is left between where the points were and where they are
    settled: bool  # whether the likelihood had stopped climbing
    step: float  # for the next renewal to start from


def accepted(log_ratios: Vector, rng: np.random.Generator) -> Flags:
    """True with probability min(1, ratio), for each ratio."""
    return -rng.standard_exponential(len(log_ratios)) < log_ratios


def renew(
    population: Population,
    evaluate: Callable[[Matrix], Population],
    rng: np.random.Generator,
    *,
    temperature: float = 1.0,
    step: float = 1.0,
    correlation: float = 0.3,
    min_sweeps: int = 1,
    max_sweeps: int = 50,
) -> tuple[Population, Moves]:
    """Move every point until the population's correlation with its start falls to `correlation`, and
    its likelihood has stopped climbing.

    Densities are carried along and never recomputed, so an unbiased estimate may stand for the likelihood.
    They must be finite at the start; `evaluate` gives −inf, never NaN, where a point is impossible.

    Each half of the population proposes from a mixture fitted to the other half, since a proposal fitted to
    the point that it moves is biased. Copies of a point should be neighbours, as systematic resampling
    leaves them, so that they fall in the same half.
    """
    origin, log_likelihoods, rates = _Origin(population), [population.log_likelihood], []
    for sweep in range(max_sweeps):
        halves = np.array_split(population.points, 2, axis=1)
        if sweep % _SWEEPS_PER_FIT == 0:
            mixtures = Mixture.fit(halves[1], held_out=halves[0]), Mixture.fit(halves[0], held_out=halves[1])
        proposals, corrections = [], []
        for mixture, half in zip(mixtures, halves, strict=True):
            proposals.append(mixture.propose(half, step, rng))
            corrections.append(mixture.log_density(half) - mixture.log_density(proposals[-1]))

        proposed = evaluate(np.hstack(proposals))
        gain = proposed.log_density(temperature) - population.log_density(temperature)
        moved = accepted(gain + np.concatenate(corrections), rng)
        population = population.replaced(moved, proposed)

        rates.append(float(moved.mean()))
        step = min(1.0, step * math.exp(2 * (rates[-1] - _ACCEPTANCE)))
        log_likelihoods.append(population.log_likelihood)
        left = origin.correlation(population)
        settled = not _climbing(population.log_likelihood - log_likelihoods[len(rates) // 2])
        if not settled:
            # A slow climb is easily missed at any one sweep, so wait as long again.
            min_sweeps = max(min_sweeps, 2 * len(rates))
        if left <= correlation and len(rates) >= min_sweeps:
            break
    return population, Moves(len(rates), float(np.mean(rates)), left, settled, step)


def _climbing(gains: Vector) -> bool:
    """In equilibrium a gain is as likely as the same loss. A population that lags behind its law gains."""
    return bool(gains.sum() > 2 * np.linalg.norm(gains) + _ROUNDING)


class _Origin:
    """Where a population started, against which to measure how much it remembers."""

    def __init__(self, population: Population) -> None:
        self.collapsed = not np.ptp(population.points, axis=1).all()
        # A likelihood that is flat but for rounding has nothing to forget.
        self.informative = np.ptp(population.log_likelihood) > _ROUNDING
        self.quartiles = np.quantile(self._values(population), [0.25, 0.75], axis=1, keepdims=True)
        self.features = self._features(population)

    def correlation(self, population: Population) -> float:
        """The largest of any unknown, or of the log-likelihood, with its earlier self."""
        if self.collapsed:
            return 1.0
        largest = float(np.einsum("ij,ij->i", self.features, self._features(population)).max())
        # The largest of many sample correlations exceeds the truth by chance alone.
        chance = math.sqrt(2 * math.log(len(self.features)) / self.features.shape[1])
        return min(1.0, max(0.0, largest - chance * (1 - largest**2)))

    def _values(self, population: Population) -> Matrix:
        return np.vstack([population.points, self.informative * population.log_likelihood])

    def _features(self, population: Population) -> Matrix:
        """Centred rows of length one. The values speak for the tails, and clipped values for the bulk."""
        values = self._values(population)
        rows = np.vstack([values, np.clip(values, *self.quartiles)])
        rows -= rows[:, :1]  # so that a constant row is exactly zero
        rows -= rows.mean(axis=1, keepdims=True)
        return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
