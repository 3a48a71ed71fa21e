"""Square roots of covariance matrices.

A root is upper triangular, and its covariance is `root.T @ root`: each row is one independent direction of
uncertainty. `rotations` combines roots.
"""

import math

import numpy as np

from seqbayes.kernels.compiled import Matrix, PaddedMatrix, PaddedVector, Vector, compiled
from seqbayes.kernels.products import combine, multiply, rescale
from seqbayes.kernels.vectors import add_multiple

EPSILON = float(np.finfo(float).eps)


@compiled
def factorise(covariance: Matrix, root: Matrix) -> bool:
    """Cholesky's root of a covariance that may be singular; false if it is no covariance.

    Tolerances are relative to each variable's own variance, so units do not matter.
    """
    size = len(root)
    for i in range(size):
        variance = covariance[i, i]
        if not 0 <= variance < np.inf:
            return False
        for j in range(size):
            root[i, j] = covariance[i, j] if j >= i else 0.0
            asymmetry = covariance[i, j] - covariance[j, i]
            if not asymmetry * asymmetry <= 1e-12 * variance * covariance[j, j]:
                return False
        for k in range(i):
            add_multiple(root[i], -root[k, i], root[k], i, size)
        pivot = root[i, i]
        if pivot > 4 * size * EPSILON * variance:
            scale = 1 / math.sqrt(pivot)
        else:
            scale = 0.0
            for j in range(i, size):
                if root[i, j] ** 2 > 1e-10 * variance * covariance[j, j]:
                    return False
        for j in range(i, size):
            root[i, j] *= scale
    return True


@compiled
def whiten(root: Matrix, vector: Vector, size: int) -> float:
    """Overwrite v with the w for which `root.T @ w = v`, and return |w|².

    Where the root allows no variation, what is left of v stays there and does not count.
    """
    square = 0.0
    for i in range(size):
        if root[i, i] != 0:
            vector[i] = value = vector[i] / root[i, i]
            square += value * value
            add_multiple(vector, -value, root[i], i + 1, size)
    return square


@compiled
def solve(root: PaddedMatrix, rows: PaddedMatrix) -> None:
    """Overwrite `rows` with the X for which `root @ X = rows`. A zero pivot gives a zero row."""
    for j in range(len(root) - 1, -1, -1):
        row, scale = rows[j], 1 / root[j, j] if root[j, j] != 0 else 0.0
        combine(row, -1.0, root[j], rows, j + 1, len(root), row)
        rescale(row, scale, 0, len(row))


@compiled
def unwhiten(
    z_mean: Vector,
    z_root: PaddedMatrix,
    mean: PaddedVector,
    root: PaddedMatrix,
    out_mean: PaddedVector,
    out_root: PaddedMatrix,
) -> None:
    """The Gaussian of `mean + root.T @ z`, given that of z. The output may overwrite `mean` and `root`."""
    combine(mean, 1.0, z_mean, root, 0, len(mean), out_mean)
    multiply(z_root, root, True, out_root)


@compiled
def agree(root: Matrix, other: Matrix, tolerance: float) -> bool:
    """Whether each entry is the other's, to this fraction of its own size plus that of its column's pivot."""
    for j in range(len(root)):
        for i in range(j, len(root)):
            if not abs(root[j, i] - other[j, i]) <= tolerance * (abs(root[j, i]) + root[i, i]):
                return False
    return True


def root_of(covariance: Matrix) -> Matrix | None:
    """The root of a covariance, or `None` if it is not symmetric and positive semidefinite."""
    root = np.empty(np.shape(covariance))
    return root if factorise(np.array(covariance, float, order="C"), root) else None
