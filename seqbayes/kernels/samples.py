"""Moments of equally weighted members (variables × count), compiled: NumPy's reductions take long to start."""

import numpy as np

from seqbayes.kernels.compiled import Matrix, Vector, simd, simd_sum
from seqbayes.kernels.vectors import total


@simd_sum
def moments(values: Vector) -> tuple[float, float]:
    """One variable's mean and variance."""
    mean, squares = total(values) / len(values), 0.0
    for p in range(len(values)):
        squares += (values[p] - mean) ** 2
    return mean, squares / (len(values) - 1)


def moments_of(members: Matrix) -> tuple[Vector, Vector]:
    """Each variable's mean and variance."""
    means, variances = np.empty(len(members)), np.empty(len(members))
    _fill_moments(np.ascontiguousarray(members), means, variances)
    return means, variances


@simd
def _fill_moments(members: Matrix, means: Vector, variances: Vector) -> None:
    for i in range(len(members)):
        means[i], variances[i] = moments(members[i])
