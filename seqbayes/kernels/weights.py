"""Importance weights, which are kept as logarithms so that none underflows."""

import math

import numpy as np
from scipy import optimize

from seqbayes.kernels.compiled import Vector, compiled, simd_sum
from seqbayes.kernels.elementary import LARGEST_EXPONENT, exp_of_ordinary
from seqbayes.kernels.vectors import assign, dot, fill

_GLANCE = 32  # the largest of so many weights nearly always gives the scale of them all
_LARGEST_SUM = 1e13  # a scale further out than this would cost digits


@compiled
def normalise(log_weights: Vector, weights: Vector, earlier: Vector) -> tuple[float, float, float]:
    """Make `log_weights` sum to one and `weights` agree with them; the weights that were there go to `earlier`.

    Returns the log of the sum that they had, their effective size, and (ΣWg)²/ΣWg²: the fraction of the earlier
    weights W's worth that the change g has left.
    """
    peak = _largest(log_weights, min(_GLANCE, len(weights)))
    summed = _exponentiate(log_weights, peak, earlier)
    if not 0 < summed < _LARGEST_SUM:
        peak = _largest(log_weights, len(weights))
        summed = _exponentiate(log_weights, peak, earlier)
    if peak == -np.inf:
        assign(earlier, weights)
        fill(weights, 0.0)
        return peak, 0.0, 0.0
    log_total = peak + math.log(summed)
    squares, relative_squares = _rescale(log_weights, log_total, weights, earlier, 1 / summed)
    return log_total, 1 / squares, 1 / relative_squares


@compiled
def _largest(values: Vector, count: int) -> float:
    peak = -np.inf
    for i in range(count):
        peak = values[i] if values[i] > peak else peak
    return peak


@simd_sum
def _exponentiate(log_weights: Vector, peak: float, out: Vector) -> float:
    summed = 0.0
    for i in range(len(out)):
        excess = log_weights[i] - peak
        weight = exp_of_ordinary(excess if excess < LARGEST_EXPONENT else LARGEST_EXPONENT)
        weight = weight if excess > -LARGEST_EXPONENT else 0.0  # anything less adds nothing to a sum
        out[i] = weight
        summed += weight
    return summed


@simd_sum
def _rescale(
    log_weights: Vector, log_total: float, weights: Vector, swapped: Vector, scale: float
) -> tuple[float, float]:
    """Swap the new weights in, and measure them on the way, since each pass over a large cloud costs as much."""
    squares = relative_squares = 0.0
    for i in range(len(weights)):
        new, old = scale * swapped[i], weights[i]
        weights[i], swapped[i] = new, old
        log_weights[i] -= log_total
        squares += new * new
        relative_squares += new * new / (old if old > 1e-300 else 1e-300)
    return squares, relative_squares


def normalised(log_weights: Vector) -> tuple[Vector, float]:
    """Weights that sum to one (all zero if none is positive), and the log of what they summed to."""
    weights = np.zeros(len(log_weights))
    return weights, normalise(np.array(log_weights, float), weights, np.empty(len(weights)))[0]


@compiled
def effective_size(weights: Vector) -> float:
    """How many equally weighted draws these normalised weights are worth."""
    return 1 / dot(weights, weights)


def next_temperature(log_likelihoods: Vector, remaining: float, kept: float = 0.5) -> float:
    """The largest power of the likelihood, up to `remaining`, that keeps this fraction of a sample's worth."""
    possible = log_likelihoods[log_likelihoods > -np.inf]
    shortfall = possible - possible.max()
    weights, scratch = np.zeros((2, len(possible)))

    def surplus(log_power: float) -> float:
        return normalise(math.exp(log_power) * shortfall, weights, scratch)[1] - kept * len(weights)

    if surplus(math.log(remaining)) >= 0:
        return remaining
    harmless = math.log(kept) / 2 / shortfall.min()
    root = optimize.brentq(surplus, math.log(harmless), math.log(remaining), xtol=0.02)
    return min(math.exp(root), remaining)  # the logarithm and back may round up
