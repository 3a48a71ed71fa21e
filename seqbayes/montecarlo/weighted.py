"""Draws from a proposal, weighted to stand for a target."""

import math
from functools import cached_property

import numpy as np

from seqbayes.errors import SeqbayesError
from seqbayes.kernels.compiled import Vector
from seqbayes.kernels.resampling import SCHEMES, resample
from seqbayes.kernels.weights import effective_size, normalised
from seqbayes.montecarlo.arguments import Array, Function, Seed, check_count, generator, values_at
from seqbayes.montecarlo.pareto import largest_reliable_k, pareto_k
from seqbayes.montecarlo.plain import Estimate, independent_mean
from seqbayes.montecarlo.rejection import rejection_indices

_FEWEST_EFFECTIVE = 50


class WeightedSample:
    """`points` with the draws on the last axis, their `log_weights`, and `weights` that sum to one."""

    def __init__(self, points: Array, log_weights: Vector) -> None:
        self.points, self.log_weights, self.draws = points, log_weights, len(log_weights)
        self.weights, self._log_total = normalised(log_weights)
        if self._log_total == -np.inf:
            raise SeqbayesError(
                f"the target is zero at all {self.draws} draws; use a proposal that reaches it, or more draws"
            )

    def estimate(self, function: Function | None = None) -> Estimate:
        """Σw·f/Σw: the target's mean of `function`, or of the point. Resampling would only add noise."""
        possible = self.weights > 0
        values = values_at(self.points[..., possible], function)
        value = values @ self.weights[possible]
        # To first order, the ratio's error is the plain mean of these.
        terms = np.zeros((*values.shape[:-1], self.draws))
        terms[..., possible] = self.draws * self.weights[possible] * (values - value[..., None])
        return Estimate(value, self._mean(terms).standard_error)

    def resample(self, draws: int, scheme: str = "systematic", *, rng: Seed = None) -> Array:
        """Equally weighted points, in random order, each chosen with probability w/Σw."""
        check_count("draws", draws, least=1)
        random = generator(rng)
        if scheme == "rejection":
            return self.points[..., rejection_indices(self.log_weights, draws, rng=random)]
        if scheme not in SCHEMES:
            raise SeqbayesError(f"scheme must be one of {', '.join(SCHEMES)} or rejection, not {scheme!r}")
        return self.points[..., random.permutation(resample(self.weights, draws, random, scheme))]

    @property
    def ess(self) -> float:
        """The effective sample size (Σw)²/Σw², which sees the weights alone."""
        return effective_size(self.weights)

    @property
    def chi_squared(self) -> float:
        """The target's χ² divergence from the proposal. The estimate cannot exceed the number of draws."""
        return max(0.0, self.draws / self.ess - 1)

    @cached_property
    def pareto_k(self) -> float:
        return pareto_k(self.log_weights)

    @property
    def doubts(self) -> list[str]:
        """Each reason not to trust the estimates or their errors."""
        doubts = []
        if self.ess < _FEWEST_EFFECTIVE:
            doubts.append(f"its {self.draws} draws are worth only {self.ess:.1f}")
        if self.pareto_k > (limit := largest_reliable_k(self.draws)):
            doubts.append(f"a few weights dominate (Pareto k is {self.pareto_k:.2f}, above {limit:.2f})")
        return doubts

    @property
    def trusted(self) -> bool:
        return not self.doubts

    def _mean(self, terms: Array) -> Estimate:
        return independent_mean(terms)

    def _log_mean_weight(self) -> Estimate:
        relative_error = self._mean(self.draws * self.weights).standard_error
        return Estimate(self._log_total - math.log(self.draws), relative_error)

    def __repr__(self) -> str:
        health = f"ess={self.ess:.1f}, pareto_k={self.pareto_k:.2f}, trusted={self.trusted}"
        return f"{type(self).__name__}(draws={self.draws}, {health})"
