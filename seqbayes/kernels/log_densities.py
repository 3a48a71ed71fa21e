"""Each noise family's log density at the datum `y`, added to `total` for a block of points.

The terms that do not depend on the centres come in `constants`. A width of zero rules a point out.
`work` is two rows of scratch space.
"""

import numpy as np

from seqbayes.kernels.clouds import offset
from seqbayes.kernels.compiled import Matrix, Vector, simd
from seqbayes.kernels.elementary import log1p_each, log_each
from seqbayes.kernels.vectors import add_scaled


@simd
def add_normal(y: float, centres: Vector, period: float, sds: Vector, constants: Vector, total: Vector) -> None:
    for p in range(len(total)):
        density = constants[p] - 0.5 * (offset(y, centres[p], period) / sds[p]) ** 2
        total[p] += density if sds[p] > 0 else -np.inf


@simd
def add_student(
    y: float,
    centres: Vector,
    period: float,
    scales: Vector,
    dfs: Vector,
    constants: Vector,
    work: Matrix,
    total: Vector,
) -> None:
    for p in range(len(total)):
        work[0, p] = (offset(y, centres[p], period) / scales[p]) ** 2 / dfs[p]
    log1p_each(work[0], work[1], len(total))
    for p in range(len(total)):
        density = constants[p] - 0.5 * (dfs[p] + 1) * work[1, p]
        total[p] += density if scales[p] > 0 else -np.inf


@simd
def add_poisson(y: float, means: Vector, constants: Vector, work: Matrix, total: Vector) -> None:
    for p in range(len(total)):
        work[0, p] = mean = max(means[p], 0.0)
        total[p] += constants[p] - mean
    _add_logs(y, work, total)


@simd
def add_negative_binomial(
    y: float, means: Vector, dispersions: Vector, constants: Vector, work: Matrix, total: Vector
) -> None:
    for p in range(len(total)):
        work[0, p] = max(means[p], 0.0) / dispersions[p]
    log1p_each(work[0], work[1], len(total))
    for p in range(len(total)):
        total[p] += constants[p] - dispersions[p] * work[1, p]
        mean = max(means[p], 0.0)
        work[0, p] = mean / (mean + dispersions[p])
    _add_logs(y, work, total)


@simd
def _add_logs(times: float, work: Matrix, total: Vector) -> None:
    """Of the first row of `work`; no times the logarithm of zero is nothing."""
    if times > 0:
        log_each(work[0], work[1], len(total))
        add_scaled(total, times, work[1])
