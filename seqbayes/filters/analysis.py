"""One ensemble Kalman update, from all the data at once or place by place.

`misfits` are the members' predictions less the data, in units of the noise, with a row for each value present.
"""

import copy
import math

import numpy as np
from scipy.linalg import blas, lapack

from seqbayes.filters.localization import Localization
from seqbayes.kernels.compiled import Indices, Matrix, Vector
from seqbayes.kernels.ensemble import Transform, anomalies_of, gaussian_evidence
from seqbayes.kernels.local import Neighbourhoods
from seqbayes.kernels.samples import moments_of
from seqbayes.kernels.vectors import total

_SAFE_TO_SQUARE = 1e6  # a sum of squares whose Gram matrix keeps ten digits


class Analysis:
    """Every datum counts everywhere."""

    _latest: tuple[Matrix, Vector, Matrix, Matrix | None] | None = None

    def of(self, present: Indices) -> "Analysis":
        """The same, for misfits that cover only these data."""
        return self

    def update(self, members: Matrix, misfits: Matrix, noise: Matrix | None = None) -> Matrix:
        """The square-root update or, given standard normal `noise` for the data, the stochastic one."""
        if noise is None:
            return Transform.from_misfits(misfits)(members)
        _, outputs, root = self._factorised(misfits)
        if root is None:
            return Transform.perturbed(misfits, noise)(members)
        weights = lapack.dpotrs(root, outputs.T @ (misfits + noise))[0]
        return members - anomalies_of(members) @ weights / math.sqrt(len(root) - 1)

    def update_data(self, values: Matrix, misfits: Matrix) -> Matrix:
        """The square-root update of values that lie where the data do, such as their predictions."""
        return self.update(values, misfits)

    def evidence(self, misfits: Matrix) -> tuple[float, float]:
        """The `nis`, and the log determinant of the misfits' covariance with the noise's added."""
        innovation, outputs, root = self._factorised(misfits)
        if root is None:
            return gaussian_evidence(innovation, outputs)
        explained = blas.dtrsv(root, innovation @ outputs, trans=1)
        return innovation @ innovation - explained @ explained, 2 * np.log(root.diagonal()).sum()

    def _factorised(self, misfits: Matrix) -> tuple[Vector, Matrix, Matrix | None]:
        """The mean, Y, and the root of I + YᵀY where that is quicker than Y's singular values and as good."""
        if self._latest is None or self._latest[0] is not misfits:
            (size, count), (means, variances), root = misfits.shape, moments_of(misfits), None
            outputs = (misfits - means[:, None]) / math.sqrt(count - 1)
            if 4 * size >= count and total(variances) < _SAFE_TO_SQUARE:
                gram = outputs.T @ outputs
                gram.ravel()[:: count + 1] += 1
                root = lapack.dpotrf(gram.T, overwrite_a=True, clean=False)[0]
            self._latest = misfits, means, outputs, root
        return self._latest[1:]


class LocalAnalysis(Analysis):
    """Each datum's precision is tapered with distance. `unknowns` and `data` are positions, as an `Atlas` gives."""

    def __init__(self, localization: Localization, unknowns: Matrix, data: Matrix) -> None:
        self.data, self.present = data, np.arange(len(data))
        self.slots = self.present
        self.around_unknowns = neighbourhoods(localization, unknowns, data)
        self.localization, self._around_data = localization, dict[bool, Neighbourhoods]()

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
        return self.around_data(earlier=False).update(values[self.slots], misfits, self.slots)[self.present]

    def evidence(self, misfits: Matrix) -> tuple[float, float]:
        """Each datum is judged given the earlier ones near it, as in Vecchia's approximation."""
        given = self.around_data(earlier=True).update(misfits[self.slots], misfits, self.slots)[self.present]
        means, variances = moments_of(given)
        return float(means**2 @ (1 / (1 + variances))), np.log1p(variances).sum()

    def around_data(self, earlier: bool) -> Neighbourhoods:
        if earlier not in self._around_data:
            (own, others), tapers = self.localization.tapers(self.data, self.data)
            kept, places = others < own if earlier else slice(None), np.arange(len(self.data))
            self._around_data[earlier] = Neighbourhoods(places, (own[kept], others[kept]), tapers[kept])
        return self._around_data[earlier]


def neighbourhoods(localization: Localization, unknowns: Matrix, data: Matrix) -> Neighbourhoods:
    # Unknowns at one place share its update. NaN equals nothing, so infinity stands in for it.
    placed, places = ~np.isnan(unknowns).all(axis=1), np.full(len(unknowns), -1)
    spots, numbers = np.unique(np.nan_to_num(unknowns[placed], nan=np.inf), axis=0, return_inverse=True)
    places[placed] = numbers.ravel()
    return Neighbourhoods(places, *localization.tapers(np.where(np.isinf(spots), np.nan, spots), data))
