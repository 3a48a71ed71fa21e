"""Monte Carlo for static problems, as plain functions of log densities.

A function is written for one point, a number or an array, unless `sb.vectorized` declares that it takes all
points at once. Arrays of points have the draws on their last axis.
"""

from seqbayes.montecarlo.convergence import effective_sample_size, r_hat
from seqbayes.montecarlo.distributions import Distribution
from seqbayes.montecarlo.importance import ImportanceSample, importance_sample
from seqbayes.montecarlo.metropolis import Chains, adaptive_metropolis
from seqbayes.montecarlo.pareto import pareto_k
from seqbayes.montecarlo.plain import Estimate, estimate
from seqbayes.montecarlo.rejection import RejectionSample, rejection_indices, rejection_sample
from seqbayes.montecarlo.sir import MarkovSample, markov_sir
from seqbayes.montecarlo.tempering import TemperedSample, tempered_sir

__all__ = [
    "Chains",
    "Distribution",
    "Estimate",
    "ImportanceSample",
    "MarkovSample",
    "RejectionSample",
    "TemperedSample",
    "adaptive_metropolis",
    "effective_sample_size",
    "estimate",
    "importance_sample",
    "markov_sir",
    "pareto_k",
    "r_hat",
    "rejection_indices",
    "rejection_sample",
    "tempered_sir",
]
