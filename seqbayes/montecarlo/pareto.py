"""The tail of the importance weights, which says what their sample variance cannot."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from seqbayes.errors import SeqbayesError
from seqbayes.kernels.compiled import Vector
from seqbayes.kernels.weights import normalised

_SHORTEST_TAIL = 5


def checked_log_weights(log_weights: ArrayLike) -> Vector:
    values = np.asarray(log_weights, float)
    if values.ndim != 1 or not np.isfinite(values.max(initial=-np.inf)):
        raise SeqbayesError("log_weights must be a vector without NaN or +inf, and not all -inf")
    return values


def pareto_k(log_weights: ArrayLike) -> float:
    """The shape k̂ of a generalised Pareto distribution fitted to the largest weights.

    The weights have about 1/k̂ finite moments. It is −inf if the largest are all equal, and +inf if there
    are too few to fit.
    """
    weights = np.sort(normalised(checked_log_weights(log_weights))[0])
    length = math.ceil(min(len(weights) / 5, 3 * math.sqrt(len(weights))))
    if length < _SHORTEST_TAIL:
        return math.inf
    excesses = weights[-length:] - weights[-length - 1]
    # Weights that differ only by rounding are ties.
    excesses = excesses[excesses > 1e-9 * weights[-length - 1]]
    if len(excesses) == 0:
        return -math.inf
    return _shape(excesses / excesses[-1]) if len(excesses) >= _SHORTEST_TAIL else math.inf


def largest_reliable_k(count: int) -> float:
    """Above this k̂, so many draws are too few for an estimate to have settled."""
    return min(0.7, 1 - 1 / math.log10(count))


def _shape(excesses: Vector) -> float:
    """Zhang and Stephens' estimate from sorted excesses: average −shape/scale over its profile likelihood."""
    count = len(excesses)
    nodes = 30 + math.isqrt(count)
    quartile = excesses[int(count / 4 + 0.5) - 1]
    rates = 1 / excesses[-1] + (1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))) / (3 * quartile)
    rates = rates[rates != 0]
    shapes = np.log1p(-np.outer(rates, excesses)).mean(axis=1)
    rate = special.softmax(count * (np.log(-rates / shapes) - shapes - 1)) @ rates
    shape = np.log1p(-rate * excesses).mean()
    # A prior worth ten draws, at ½, steadies a short tail.
    return float((count * shape + 10 * 0.5) / (count + 10))
