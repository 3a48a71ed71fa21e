"""Drawing ancestors, each as often in expectation as its weight says."""

import math

import numpy as np

from seqbayes.kernels.compiled import Indices, Vector, compiled, simd
from seqbayes.kernels.random import Random
from seqbayes.kernels.vectors import fill

SCHEMES = ("systematic", "stratified", "residual", "multinomial")
SYSTEMATIC, STRATIFIED, RESIDUAL, MULTINOMIAL = range(4)

_SLACK = 1e-9  # 49 × (1/49) falls just short of one


def resample(weights: Vector, count: int, rng: Random, scheme: str = "systematic") -> Indices:
    """`count` indices into weights that sum to one."""
    ancestors = np.empty(count, np.int64)
    draw_ancestors(SCHEMES.index(scheme), weights, rng, np.empty(count + 1), ancestors)
    return ancestors


@compiled
def draw_ancestors(scheme: int, weights: Vector, rng: Random, uniforms: Vector, ancestors: Indices) -> None:
    """Fill `ancestors`; `uniforms` is scratch space, one longer."""
    if scheme == SYSTEMATIC:
        rng.fill_uniform(uniforms[:1])
        fill(uniforms, uniforms[0])
        _one_per_stratum(weights, uniforms, ancestors)
    elif scheme == STRATIFIED:
        rng.fill_uniform(uniforms)
        _one_per_stratum(weights, uniforms, ancestors)
    else:
        _independently(weights, scheme == RESIDUAL, rng, uniforms, ancestors)


@simd
def _one_per_stratum(weights: Vector, offsets: Vector, ancestors: Indices) -> None:
    """Draw k falls at (k + offsets[k]) / count. Marking where each family starts spares a search."""
    count = len(ancestors)
    for k in range(count):
        ancestors[k] = 0
    reached = 0.0
    for i in range(len(weights)):
        stratum = min(int(reached), count)
        first = stratum + (offsets[stratum] < reached - stratum)
        if first < count and weights[i] > 0:
            ancestors[first] = i
        reached += weights[i] * count
    latest = 0
    for k in range(count):
        latest = max(latest, ancestors[k])
        ancestors[k] = latest


@compiled
def _independently(weights: Vector, residual: bool, rng: Random, gaps: Vector, ancestors: Indices) -> None:
    """Multinomial draws; if `residual`, only of what is left after each family's guaranteed members."""
    count, filled = len(ancestors), 0
    if residual:
        for i in range(len(weights)):
            for _ in range(min(int(weights[i] * count + _SLACK), count - filled)):
                ancestors[filled] = i
                filled += 1
    # Sums of exponential gaps, scaled, are sorted uniform draws.
    left, length = count - filled, 0.0
    rng.fill_uniform(gaps[: left + 1])
    for k in range(left + 1):
        length -= math.log(gaps[k])
        gaps[k] = length
    reached, k, last = 0.0, 0, 0
    for i in range(len(weights)):
        expected = weights[i] * count
        reached += max(expected - int(expected + _SLACK), 0.0) if residual else expected
        last = i if expected > 0 else last
        while k < left and gaps[k] * left < reached * length:
            ancestors[filled + k] = i
            k += 1
    for unreached in range(k, left):  # only through rounding
        ancestors[filled + unreached] = last


@compiled
def clumped(values: Vector) -> bool:
    """Whether the copies made by earlier resampling, which lie side by side, have hardly been parted since."""
    half = len(values) // 2
    stride, reach, pairs = half // 256 + 1, 0.0, 0
    for p in range(0, half, stride):
        reach, pairs = reach + abs(values[p + half] - values[p]), pairs + 1
    reach *= min(0.15, 5 / math.sqrt(len(values))) / pairs
    neighbours = strangers = 0
    for p in range(0, half, stride):
        neighbours += 0 < abs(values[2 * p + 1] - values[2 * p]) < reach  # equal values may lie on a bound
        strangers += abs(values[p + half] - values[p]) < reach
    # Where strangers are close too, the cloud has narrow modes, which are no fault.
    return neighbours - strangers > 0.15 * pairs and strangers < 0.25 * pairs
