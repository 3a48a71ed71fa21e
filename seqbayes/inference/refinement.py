"""Correcting a Gaussian answer by importance sampling, within a fixed number of model runs.

The runs come in rounds. While a round's weights are poor, the next draws from a mixture fitted to all the draws
so far, whose weights are tempered until enough of them count. In the end every draw is weighted against the
average of all the rounds' proposals, so none is wasted (Cornuet and others' adaptive multiple importance sampling).
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg, stats

from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.ensemble import triangle_of
from seqbayes.kernels.mixtures import Mixture
from seqbayes.kernels.random import Random
from seqbayes.kernels.resampling import resample
from seqbayes.kernels.weights import effective_size, next_temperature, normalised
from seqbayes.montecarlo.weighted import WeightedSample

FEWEST_RUNS = 100
_MOST_ROUNDS, _ROUND = 16, 200  # and the fewest runs worth a round
_GOOD = 0.6  # the share of a round's draws that must count, for its proposal to be kept
_WIDE, _FROM_PRIOR = 0.2, 0.2  # shares of a round's draws; the second falls after the first round


class Refinement:
    """Its `sample` is on the scale where the prior is N(0, I), as are the inversion's `draws`."""

    def __init__(self, log_likelihood: Callable[[Matrix], Vector], draws: Matrix, runs: int, rng: Random) -> None:
        size, self.rng = len(draws), rng
        # The proposals are fitted where the inversion's answer is N(0, I), so that none is ill-conditioned.
        mean = draws.mean(axis=1, keepdims=True)
        root = triangle_of((draws - mean).T).T / math.sqrt(draws.shape[1] - 1)
        log_volume = np.log(abs(root.diagonal())).sum()
        proposal = Mixture(np.ones(1), np.zeros((1, size, 1)), np.eye(size)[None])

        def log_prior(points: Matrix) -> Vector:
            return stats.norm.logpdf(mean + root @ points).sum(axis=0) + log_volume

        rounds = min(max(runs // max(_ROUND, 10 * size), 1), _MOST_ROUNDS)
        points, log_target, log_proposed = np.empty((size, 0)), np.empty(0), np.empty(0)
        used: list[tuple[int, Callable[[Matrix], Vector]]] = []
        for number, count in enumerate(np.diff(np.linspace(0, runs, rounds + 1).round().astype(int)).tolist()):
            # Wider draws find the tails, and the prior's find other modes.
            wide, from_prior = round(_WIDE * count), round(_FROM_PRIOR * count / (2 * size if number else 1))
            parts = [(count - wide - from_prior, proposal), (wide, _widened(proposal, 1 + 6 / size))]
            fresh = [mixture.propose(np.zeros((size, share)), 1.0, rng) for share, mixture in parts]
            fresh.append(linalg.solve_triangular(root, rng.normals(size, from_prior) - mean, lower=True))
            new = np.hstack(fresh)
            added = [(share, mixture.log_density) for share, mixture in parts] + [(from_prior, log_prior)]
            earlier = np.concatenate([log_proposed, _log_total(used, new)])
            points, used = np.hstack([points, new]), used + added
            log_proposed = np.logaddexp(earlier, _log_total(added, points))
            log_target = np.concatenate([log_target, at_new := log_prior(new) + log_likelihood(mean + root @ new)])
            own = at_new[: parts[0][0]] - proposal.log_density(fresh[0])
            # Only the whole sample shows a mode that the proposal misses.
            poor = _efficiency(own) < _GOOD or _efficiency(log_target - log_proposed) < _GOOD / 2
            if poor and number < rounds - 1:
                # Fitted to a flatter target, it reaches further along a curved ridge with each round.
                proposal = _fitted(points, log_target / (1 + 4 / size) - log_proposed, rng) or proposal

        self.highest_log_likelihood = float(np.max(log_target - log_prior(points)))
        self.failed = int(np.count_nonzero(log_target == -np.inf))
        self.sample = WeightedSample(mean + root @ points, log_target - log_proposed)
        self.log_evidence = normalised(self.sample.log_weights)[1]

    def draws(self, count: int) -> Matrix:
        return self.sample.resample(count, rng=self.rng)


def _efficiency(log_weights: Vector) -> float:
    weights = normalised(log_weights)[0]
    return effective_size(weights) / len(weights) if weights.any() else 0.0


def _widened(mixture: Mixture, factor: float) -> Mixture:
    return Mixture(mixture.shares, mixture.centres, factor * mixture.roots @ mixture.roots.mT)


def _log_total(proposals: Sequence[tuple[int, Callable[[Matrix], Vector]]], points: Matrix) -> Vector:
    """The log of the number of draws to expect, per unit volume."""
    total = np.full(points.shape[1], -np.inf)
    for count, log_density in (each for each in proposals if each[0]):
        total = np.logaddexp(total, math.log(count) + log_density(points))
    return total


def _fitted(points: Matrix, log_weights: Vector, rng: Random) -> Mixture | None:
    """A mixture for the weighted points. Alternate points judge it, since copies of the same would flatter it."""
    halves, enough = [], 10 * len(points) + 10
    for own in (slice(0, None, 2), slice(1, None, 2)):
        possible = np.count_nonzero(log_weights[own] > -np.inf)
        if possible <= len(points) + 1:
            return None
        power = next_temperature(log_weights[own], 1.0, min(enough / possible, 0.5))
        weights = normalised(power * log_weights[own])[0]
        count = int(min(3 * effective_size(weights), 1500))
        halves.append(points[:, own][:, resample(weights, count, rng)])
    return Mixture.fit(*halves[:: rng.choice([1, -1])])
