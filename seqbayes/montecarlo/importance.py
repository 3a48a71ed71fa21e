"""Self-normalised importance sampling: draw from a proposal, and weight by target over proposal."""

from typing import Any

from seqbayes.errors import warn
from seqbayes.montecarlo.arguments import Function, Seed, check_count, generator, log_density_at
from seqbayes.montecarlo.distributions import as_distribution
from seqbayes.montecarlo.plain import Estimate
from seqbayes.montecarlo.weighted import WeightedSample


class ImportanceSample(WeightedSample):
    """Weighted, independent draws from a proposal whose constant is known."""

    @property
    def log_evidence(self) -> Estimate:
        """The log of the target's integral."""
        return self._log_mean_weight()

    @property
    def bias_bound(self) -> float:
        """On the bias of the estimate of any function with |f| ≤ 1."""
        return 2 * (1 + self.chi_squared) / self.draws

    @property
    def mean_squared_error_bound(self) -> float:
        """On the mean squared error of the estimate of any function with |f| ≤ 1."""
        return 4 * (1 + self.chi_squared) / self.draws


def importance_sample(
    log_target: Function, proposal: Any, draws: int = 10_000, *, rng: Seed = None
) -> ImportanceSample:
    """Weight draws from `proposal` to stand for a target known up to a constant; warn if they cannot."""
    check_count("draws", draws, least=2)
    points, log_proposal = as_distribution(proposal).points_with_density(draws, generator(rng))
    sample = ImportanceSample(points, log_density_at(points, log_target, "log_target") - log_proposal)
    if sample.doubts:
        warn(
            f"This importance sample cannot be trusted, nor can its errors and bounds: "
            f"{'; '.join(sample.doubts)}. Use a proposal nearer the target and wider, or tempered_sir."
        )
    return sample
