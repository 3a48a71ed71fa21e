"""One ensemble Kalman update, from all the data at once or place by place.

`misfits` are the members' predictions less the data, in units of the noise, with a row for each value present.
"""

import copy
import math

import numpy as np
from scipy.linalg import blas, lapack

from seqbayes.filters.localization import Localization
from seqbayes.kernels.compiled import Indices, Matrix
from seqbayes.kernels.ensemble import Transform, anomalies_of, gaussian_evidence
from seqbayes.kernels.local import Neighbourhoods

_SAFE_TO_SQUARE = 1e6  # a sum of squares whose Gram matrix keeps ten digits


class Analysis:
    """Every datum counts everywhere."""

    def of(self, present: Indices) -> "Analysis":
        """The same, for misfits that cover only these data."""
        return self

    def update(self, members: Matrix, misfits: Matrix, noise: Matrix | None = None) -> Matrix:
        """The square-root update or, given standard normal `noise` for the data, the stochastic one."""
        if noise is None:
            return Transform.from_misfits(misfits)(members)
        outputs, root = _factorised(misfits)
        if root is None:
            return Transform.perturbed(misfits, noise)(members)
        weights = lapack.dpotrs(root, outputs.T @ (misfits + noise))[0]
        return members - anomalies_of(members) @ weights / math.sqrt(len(root) - 1)

    def update_data(self, values: Matrix, misfits: Matrix) -> Matrix:
        """The square-root update of values that lie where the data do, such as their predictions."""
        return self.update(values, misfits)

    def evidence(self, misfits: Matrix) -> tuple[float, float]:
        """The `nis`, and the log determinant of the misfits' covariance with the noise's added."""
        innovation, (outputs, root) = misfits.sum(axis=1) / misfits.shape[1], _factorised(misfits)
        if root is None:
            return gaussian_evidence(innovation, outputs)
        explained = blas.dtrsv(root, innovation @ outputs, trans=1)
        return innovation @ innovation - explained @ explained, 2 * np.log(root.diagonal()).sum()


def _factorised(misfits: Matrix) -> tuple[Matrix, Matrix | None]:
    """Y, and the root of I + YᵀY where that is both quicker than Y's singular values and as good."""
    size, count = misfits.shape
    outputs = anomalies_of(misfits) / math.sqrt(count - 1)
    if 4 * size < count or not np.vdot(outputs, outputs) < _SAFE_TO_SQUARE:
        return outputs, None
    gram = outputs.T @ outputs
    gram.ravel()[:: count + 1] += 1
    return outputs, lapack.dpotrf(gram.T, overwrite_a=True, clean=False)[0]


class LocalAnalysis(Analysis):
    """Each datum's precision is tapered with distance. `unknowns` and `data` are positions, as an `Atlas` gives."""

    def __init__(self, localization: Localization, unknowns: Matrix, data: Matrix) -> None:
        self.data, self.present = data, np.arange(len(data))
        self.slots = self.present
        self.around_unknowns = neighbourhoods(localization, unknowns, data)
        (own, others), tapers = localization.tapers(data, data)
        earlier = others < own
        self.around_data = Neighbourhoods(self.present, (own, others), tapers)
        self.before_data = Neighbourhoods(self.present, (own[earlier], others[earlier]), tapers[earlier])

    def of(self, present: Indices) -> "LocalAnalysis":
        if len(present) == len(self.present):
            return self
        part = copy.copy(self)
        part.present, part.slots = present, np.full(len(self.data), -1)
        part.slots[present] = np.arange(len(present))
        return part

    def update(self, members: Matrix, misfits: Matrix, noise: Matrix | None = None) -> Matrix:
        return self.around_unknowns.update(members, misfits, self.slots, noise)

    def update_data(self, values: Matrix, misfits: Matrix) -> Matrix:
        return self.around_data.update(values[self.slots], misfits, self.slots)[self.present]

    def evidence(self, misfits: Matrix) -> tuple[float, float]:
        """Each datum is judged given the earlier ones near it, as in Vecchia's approximation."""
        given = self.before_data.update(misfits[self.slots], misfits, self.slots)[self.present]
        means, variances = moments_of(given)
        return means**2 @ (1 / (1 + variances)), np.log1p(variances).sum()


def neighbourhoods(localization: Localization, unknowns: Matrix, data: Matrix) -> Neighbourhoods:
    # Unknowns at one place share its update. NaN equals nothing, so infinity stands in for it.
    placed, places = ~np.isnan(unknowns).all(axis=1), np.full(len(unknowns), -1)
    spots, numbers = np.unique(np.nan_to_num(unknowns[placed], nan=np.inf), axis=0, return_inverse=True)
    places[placed] = numbers.ravel()
    return Neighbourhoods(places, *localization.tapers(np.where(np.isinf(spots), np.nan, spots), data))


def moments_of(members: Matrix) -> tuple[Matrix, Matrix]:
    """Each row's mean and variance."""
    means = members.sum(axis=1) / members.shape[1]
    anomalies = members - means[:, None]
    return means, np.vecdot(anomalies, anomalies) / (members.shape[1] - 1)
