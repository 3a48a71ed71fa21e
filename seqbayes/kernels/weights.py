"""Importance weights, which are kept as logarithms so that none underflows."""

import math

import numpy as np
from scipy import optimize

from seqbayes.kernels.compiled import Vector, compiled, simd
from seqbayes.kernels.vectors import EXP, Ufunc, dot, total

# Relative to the largest weight. Anything less adds nothing to a sum, and is slow to exponentiate.
_NEGLIGIBLE = -700.0


@simd
def largest(values: Vector) -> float:
    # Four running maxima do not wait for one another.
    a = b = c = d = -np.inf
    for i in range(len(values) // 4):
        a, b = max(a, values[4 * i]), max(b, values[4 * i + 1])
        c, d = max(c, values[4 * i + 2]), max(d, values[4 * i + 3])
    for i in range(len(values) // 4 * 4, len(values)):
        a = max(a, values[i])
    return max(a, b, c, d)


@simd
def normalise(log_weights: Vector, weights: Vector, exp: Ufunc) -> float:
    """Make the weights sum to one, in both forms, and return the log of what they summed to."""
    peak = largest(log_weights)
    if peak == -np.inf:
        return peak
    for i in range(len(weights)):
        weights[i] = max(log_weights[i] - peak, _NEGLIGIBLE)
    exp.apply(weights, weights)
    scale = 1 / total(weights)
    log_total = peak - math.log(scale)
    for i in range(len(weights)):
        weights[i] = weights[i] * scale if log_weights[i] - peak > _NEGLIGIBLE else 0.0
        log_weights[i] -= log_total
    return log_total


def normalised(log_weights: Vector) -> tuple[Vector, float]:
    """Weights that sum to one (all zero if none is positive), and the log of what they summed to."""
    weights = np.zeros(len(log_weights))
    return weights, normalise(np.array(log_weights, float), weights, EXP)


@compiled
def effective_size(weights: Vector) -> float:
    """How many equally weighted draws these normalised weights are worth."""
    return 1 / dot(weights, weights)


def next_temperature(log_likelihoods: Vector, remaining: float, kept: float = 0.5) -> float:
    """The largest power of the likelihood, up to `remaining`, that keeps this fraction of a sample's worth."""
    possible = log_likelihoods[log_likelihoods > -np.inf]
    shortfall = possible - possible.max()

    def surplus(log_power: float) -> float:
        weights = np.exp(math.exp(log_power) * shortfall)
        return float(weights.sum() ** 2 / (weights @ weights) - kept * len(weights))

    if surplus(math.log(remaining)) >= 0:
        return remaining
    harmless = math.log(kept) / 2 / shortfall.min()
    return math.exp(optimize.brentq(surplus, math.log(harmless), math.log(remaining), xtol=0.02))
