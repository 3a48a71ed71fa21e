"""The evidence from draws of the target, by Meng and Wong's bridge to a mixture fitted to them."""

import math
from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.kernels.metropolis import Population
from seqbayes.kernels.mixtures import Mixture
from seqbayes.montecarlo.plain import Estimate

_LEAST_OVERLAP = 20  # in draws


def bridged_log_evidence(
    population: Population, evaluate: Callable[[Matrix], Population], rng: np.random.Generator
) -> Estimate | None:
    """Fit the mixture to half of the draws and bridge to the rest; `None` if the two barely overlap."""
    count = population.points.shape[1] // 2
    fitted, drawn = population.take(np.arange(count)), population.take(np.arange(count, 2 * count))
    mixture = Mixture.fit(fitted.points, held_out=drawn.points)
    proposed = evaluate(mixture.propose(drawn.points, 1.0, rng))
    at_drawn, at_proposed = (each.log_density(1) - mixture.log_density(each.points) for each in (drawn, proposed))

    def mistaken(log_evidence: float) -> tuple[Vector, Vector]:
        """The probability that each point came from the other sample. At the true constant they balance."""
        return special.expit(log_evidence - at_drawn), special.expit(at_proposed - log_evidence)

    def imbalance(log_evidence: float) -> float:
        return float(np.subtract(*mistaken(log_evidence)).sum())

    low, high = at_drawn.min() - 50, max(at_drawn.max(), at_proposed.max()) + 50
    if imbalance(low) >= 0:
        return None
    log_evidence = optimize.brentq(imbalance, low, high, maxiter=1000)
    sides = mistaken(log_evidence)
    if sides[0].sum() < _LEAST_OVERLAP:
        return None
    return Estimate(log_evidence, math.sqrt(sum(side.var() / side.mean() ** 2 for side in sides) / count))
