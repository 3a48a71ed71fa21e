"""Sampling, importance weighting and resampling when neither density's constant is known.

With target C₁f₀ and proposal C₂g₀, a Markov chain on g₀ needs no C₂, and both constants cancel from the
normalised weights f₀/g₀.
"""

from typing import Any

from seqbayes.errors import warn
from seqbayes.kernels.compiled import Vector
from seqbayes.montecarlo.arguments import Array, Function, Seed, log_density_at
from seqbayes.montecarlo.metropolis import Chains, run_chains
from seqbayes.montecarlo.plain import Estimate, markov_mean
from seqbayes.montecarlo.weighted import WeightedSample


class MarkovSample(WeightedSample):
    """The weighted draws of the chains in `proposal`, end to end. Errors count their autocorrelation."""

    def __init__(self, proposal: Chains, log_weights: Vector) -> None:
        super().__init__(proposal.pooled, log_weights)
        self.proposal = proposal

    @property
    def log_integral_ratio(self) -> Estimate:
        """log(∫f₀ / ∫g₀), which is all that can be learnt of the two constants."""
        return self._log_mean_weight()

    @property
    def doubts(self) -> list[str]:
        """Each reason not to trust the weights or the chains."""
        return super().doubts + self.proposal.doubts

    def _mean(self, terms: Array) -> Estimate:
        return markov_mean(terms, self.proposal.chains)


def markov_sir(
    log_target: Function,
    log_proposal: Function,
    start: Any,
    draws: int = 5000,
    *,
    chains: int = 4,
    burn_in: int = 2000,
    cov: Any = None,
    rng: Seed = None,
) -> MarkovSample:
    """Draw the proposal as `adaptive_metropolis` would, and weight the draws to stand for the target."""
    proposal = run_chains(log_proposal, "log_proposal", start, draws, chains, burn_in, cov, rng)
    log_weights = log_density_at(proposal.pooled, log_target, "log_target") - proposal.log_density.ravel()
    sample = MarkovSample(proposal, log_weights)
    if sample.doubts:
        warn(
            f"This weighted sample cannot be trusted: {'; '.join(sample.doubts)}. "
            "Use longer chains, or a proposal nearer the target and wider."
        )
    return sample
