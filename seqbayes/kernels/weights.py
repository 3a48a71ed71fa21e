"""Importance weights, which are kept as logarithms so that none underflows."""

import math

import numpy as np
from scipy import optimize

from seqbayes.kernels.compiled import Vector, compiled, simd
from seqbayes.kernels.elementary import LARGEST_EXPONENT, exp_of_ordinary
from seqbayes.kernels.vectors import dot, fill, total


@simd
def _largest(values: Vector, scratch: Vector) -> float:
    # A row of running maxima vectorises, where a single one would not.
    lanes = scratch[:64]
    fill(lanes, -np.inf)
    for start in range(0, len(values), len(lanes)):
        stretch = values[start : start + len(lanes)]
        for i in range(len(stretch)):
            lanes[i] = stretch[i] if stretch[i] > lanes[i] else lanes[i]
    peak = -np.inf
    for lane in lanes:
        peak = lane if lane > peak else peak
    return peak


@simd
def normalise(log_weights: Vector, weights: Vector) -> float:
    """Make the weights sum to one, in both forms, and return the log of what they summed to."""
    peak = _largest(log_weights, weights)
    if peak == -np.inf:
        fill(weights, 0.0)
        return peak
    for i in range(len(weights)):
        shortfall = log_weights[i] - peak
        weight = exp_of_ordinary(max(shortfall, -LARGEST_EXPONENT))
        weights[i] = weight if shortfall > -LARGEST_EXPONENT else 0.0  # anything less adds nothing to a sum
    summed = total(weights)
    scale, log_total = 1 / summed, peak + math.log(summed)
    for i in range(len(weights)):
        weights[i] *= scale
        log_weights[i] -= log_total
    return log_total


def normalised(log_weights: Vector) -> tuple[Vector, float]:
    """Weights that sum to one (all zero if none is positive), and the log of what they summed to."""
    weights = np.zeros(len(log_weights))
    return weights, normalise(np.array(log_weights, float), weights)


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
    root = optimize.brentq(surplus, math.log(harmless), math.log(remaining), xtol=0.02)
    return min(math.exp(root), remaining)  # the logarithm and back may round up
