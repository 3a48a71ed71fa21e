"""Rejection sampling: keep a draw with probability proportional to its weight, and the kept are exact."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from seqbayes.errors import SeqbayesError
from seqbayes.kernels.compiled import Indices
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
from seqbayes.montecarlo.distributions import as_distribution
from seqbayes.montecarlo.pareto import checked_log_weights
from seqbayes.montecarlo.plain import Estimate, independent_mean

_LARGEST_BATCH = 100_000


@dataclass(frozen=True, eq=False)
class RejectionSample:
    """Independent draws from the posterior, on the last axis of `points`."""

    points: Array = field(repr=False)
    log_evidence: Estimate
    acceptance: float
    evaluations: int

    def estimate(self, function: Function | None = None) -> Estimate:
        """The posterior mean of `function`, or of the point."""
        return independent_mean(values_at(self.points, function))


def rejection_sample(
    log_likelihood: Function,
    prior: Any,
    draws: int = 1000,
    *,
    log_bound: float,
    max_evaluations: int = 10_000_000,
    rng: Seed = None,
) -> RejectionSample:
    """Accept draws from the prior with probability likelihood/bound, until there are `draws` of them."""
    check_count("draws", draws, least=2)
    check_count("max_evaluations", max_evaluations, least=draws)
    if not isinstance(log_bound, Real) or not math.isfinite(log_bound):
        raise SeqbayesError(f"log_bound must be a finite number, not {log_bound!r}")
    distribution, random = as_distribution(prior), generator(rng)

    kept, found, tried = [], 0, 0
    while found < draws:
        if tried >= max_evaluations:
            raise SeqbayesError(
                f"only {found} of {tried} draws from the prior were accepted, and {draws} are wanted; "
                "lower log_bound if it is loose, raise max_evaluations, or use tempered_sir"
            )
        batch = min(_next_batch(draws, found, tried), max_evaluations - tried)
        points = distribution.points(batch, random)
        log_ratios = log_density_at(points, log_likelihood, "log_likelihood") - log_bound
        if log_ratios.max() > 1e-12 * max(1, abs(log_bound)):  # a tight bound may be passed by rounding
            raise SeqbayesError(
                f"log_bound={log_bound} is no bound: the log-likelihood is {log_ratios.max() + log_bound} "
                f"at the point {points[..., log_ratios.argmax()]}"
            )
        kept.append(points[..., accepted(log_ratios, random)])
        found, tried = found + kept[-1].shape[-1], tried + batch

    rate = found / tried
    log_evidence = Estimate(log_bound + math.log(rate), math.sqrt((1 - rate) / found))
    return RejectionSample(np.concatenate(kept, axis=-1)[..., :draws], log_evidence, rate, tried)


def rejection_indices(log_weights: ArrayLike, draws: int, *, rng: Seed = None) -> Indices:
    """Independent indices with probabilities w/Σw: propose one uniformly, and accept it with w/max w."""
    check_count("draws", draws, least=1)
    log_ratios, random = checked_log_weights(log_weights), generator(rng)
    log_ratios = log_ratios - log_ratios.max()

    kept, found, tried = [], 0, 0
    while found < draws:
        proposed = random.integers(len(log_ratios), size=_next_batch(draws, found, tried))
        kept.append(proposed[accepted(log_ratios[proposed], random)])
        found, tried = found + len(kept[-1]), tried + len(proposed)
    return np.concatenate(kept)[:draws]


def _next_batch(wanted: int, found: int, tried: int) -> int:
    """About as many tries as the rest should take; at most doubling, since an early rate is rough."""
    expected = math.ceil((wanted - found) * (tried + 1) / (found + 1))
    return min(expected, max(wanted, tried), _LARGEST_BATCH)
