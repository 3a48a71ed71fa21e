"""Keeping a small ensemble's spread honest."""

import math

import numpy as np

from seqbayes.kernels.compiled import Matrix, Vector, simd
from seqbayes.kernels.random import Random
from seqbayes.kernels.samples import moments, moments_of
from seqbayes.kernels.vectors import dot, total, wrap

MEMORY = 10  # updates


@simd
def adapt_inflation(
    before: Matrix, after: Matrix, periods: Vector, states: int, distrust: float, history: Matrix, factors: Vector
) -> None:
    """Choose a factor for each variable's anomalies, from the members on either side of an update.

    The gain is estimated from a sample, so a share `distrust` of each step of the mean is error that the spread
    must cover. If the filter is right about its errors, a squared step equals the variance removed, on average;
    where it has lately been more, that share grows. No variable ends wider than it was before the update, so one
    that the data say nothing about cannot blow up. `history` holds those two averages, and a count of the updates.
    """
    (size, count), steps, removals, updates = before.shape, history[0], history[1], history[2]
    for i in range(size):
        (old_mean, old), (new_mean, new) = moments(before[i]), moments(after[i])
        factors[i] = 1.0
        if 0 < new < old:
            steps[i] += (wrap(new_mean - old_mean, periods[i]) ** 2 / old - steps[i]) / MEMORY
            removals[i] += ((old - new) / old - removals[i]) / MEMORY
            updates[i] += 1
            surprise = max(steps[i] / removals[i], 1.0)
            factors[i] = math.sqrt(min(1 + distrust * steps[i] * surprise**2, old / new))

    # Nothing renews a parameter's spread, so chance correlations would shrink it geometrically. What they could
    # have taken is given back, down to the pace 1/n at which a steady flow of data shrinks a variance.
    chance = min(size / count, 1.0) * total(removals) / size
    for i in range(states, size):
        old, new = moments(before[i])[1], moments(after[i])[1]
        if 0 < new < old:
            steady = old / new * updates[i] / (updates[i] + 1)
            factors[i] = max(factors[i], math.sqrt(min(steady, 1 / (1 - chance))))


@simd
def inflate(members: Matrix, factors: Vector) -> None:
    """Multiply each variable's anomalies, in place."""
    for i in range(len(members)):
        mean, excess = total(members[i]) / members.shape[1], factors[i] - 1
        for p in range(members.shape[1]):
            members[i, p] += excess * (members[i, p] - mean)


def rotated(members: Matrix, rng: Random) -> Matrix:
    """Members with the same mean and covariance, turned about that mean uniformly at random."""
    (size, count), means = members.shape, moments_of(members)[0][:, None]
    anomalies = members - means
    if size < count - 1:
        root = np.transpose(np.linalg.qr(anomalies.T, mode="r"))
    else:  # a reflection that leaves the last member nothing
        root = anomalies[:, :-1] - anomalies[:, -1:] / (math.sqrt(count) + 1)
    axes, turned = rng.normals(1 + root.shape[1], count), np.zeros((size, count))
    axes[0] = 1.0
    _orthonormalise(axes)
    _add_product(np.ascontiguousarray(root), axes[1:], turned)
    return means + turned


@simd
def _orthonormalise(rows: Matrix) -> None:
    """Gram and Schmidt's process, twice over for the last digits."""
    for i in range(len(rows)):
        for _ in range(2):
            for k in range(i):
                along = dot(rows[i], rows[k])
                for p in range(rows.shape[1]):
                    rows[i, p] -= along * rows[k, p]
        scale = 1 / math.sqrt(dot(rows[i], rows[i]))
        for p in range(rows.shape[1]):
            rows[i, p] *= scale


@simd
def _add_product(left: Matrix, right: Matrix, out: Matrix) -> None:
    """BLAS would leave its threads spinning, in the way of the next local update."""
    for i in range(len(left)):
        for k in range(len(right)):
            weight = left[i, k]
            for p in range(out.shape[1]):
                out[i, p] += weight * right[k, p]
