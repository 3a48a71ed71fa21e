"""The inner loops of the pilot that guides particles, on matrices with a column for each of its members."""

import math

from seqbayes.kernels.compiled import Matrix, Vector, simd, simd_sum
from seqbayes.kernels.elementary import log_of_ordinary


@simd_sum
def orthonormalise(rows: Matrix, weights: Vector, floors: Vector, root: Matrix) -> None:
    """Modified Gram-Schmidt: overwrite `rows` with the weighted-orthonormal Q of `rows = root.T @ Q`.

    A row of which no more than its floor is left becomes zero, as does its row of `root`.
    """
    for i in range(len(rows)):
        row, scale = rows[i], 0.0
        for j in range(i, len(rows)):
            other, product = rows[j], 0.0
            for p in range(len(row)):
                product += weights[p] * row[p] * other[p]
            if j == i:
                scale = 1 / math.sqrt(product) if product > floors[i] ** 2 else 0.0
                for p in range(len(row)):
                    row[p] *= scale
                root[i, i] = product * scale
            else:
                for p in range(len(row)):
                    other[p] -= product * row[p]
                root[i, j] = product


@simd
def accept_moves(margins: Vector, noise: Matrix, errors: Matrix, new_noise: Matrix, new_errors: Matrix) -> None:
    """Add the change in log N(noise)/N(errors) to `margins`, and take the new columns where they are positive."""
    for k in range(len(noise)):
        for p in range(len(margins)):
            margins[p] += 0.5 * (
                noise[k, p] ** 2 - new_noise[k, p] ** 2 + new_errors[k, p] ** 2 - errors[k, p] ** 2
            )
    for k in range(len(noise)):
        for p in range(len(margins)):
            old, new = (noise[k, p], errors[k, p]), (new_noise[k, p], new_errors[k, p])
            noise[k, p], errors[k, p] = new if margins[p] > 0 else old


@simd
def fatten(errors: Matrix, uniforms: Matrix) -> None:
    """Make normal columns Student's, with two degrees of freedom for each row of `uniforms`, which is used up."""
    scales = uniforms[0]
    for k in range(1, len(uniforms)):
        for p in range(len(scales)):
            scales[p] *= uniforms[k, p]
    for p in range(len(scales)):
        scales[p] = math.sqrt(-len(uniforms) / log_of_ordinary(scales[p]))
    for k in range(len(errors)):
        for p in range(len(scales)):
            errors[k, p] *= scales[p]
