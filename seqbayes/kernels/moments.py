"""Weighted clouds of points (variables × count), in NumPy."""

import numpy as np
from scipy import linalg

from seqbayes.kernels.clouds import weighted_moments
from seqbayes.kernels.compiled import Matrix, Vector


def wrapped(angles: Matrix, periods: Vector) -> Matrix:
    """Rows whose period is not zero, brought within half a period of zero."""
    if not periods.any():
        return angles
    period = periods.reshape(-1, *[1] * (angles.ndim - 1))
    return angles - period * np.floor(angles / np.where(period > 0, period, np.inf) + 0.5)


def unwrapped(points: Matrix, weights: Vector, periods: Vector) -> Matrix:
    """The same cloud with each angle on the turn nearest to its mean, so that plain arithmetic applies."""
    if not periods.any():
        return points
    points = np.array(points, order="C")
    for row in np.flatnonzero(periods):
        mean = weighted_moments(points[row], weights, periods[row])[0]
        points[row] = mean + wrapped(points[[row]] - mean, periods[[row]])[0]
    return points


def standardised(points: Matrix, weights: Vector) -> Matrix:
    """Uncorrelated coordinates of unit variance, one for each direction in which the cloud varies.

    Directions that only rounding has opened are left out, whatever the variables' units.
    """
    mean = points @ weights
    anomalies = points - mean[:, None]
    magnitudes = np.sqrt(anomalies**2 @ weights + mean**2)
    anomalies = anomalies[magnitudes > 0] / magnitudes[magnitudes > 0, None]
    if not len(anomalies):
        return anomalies
    _, spreads, axes = np.linalg.svd(root_of_cloud(anomalies, weights), full_matrices=False)
    varying = spreads > 1e-14
    return (axes[varying] / spreads[varying, None]) @ anomalies


def root_of_cloud(anomalies: Matrix, weights: Vector) -> Matrix:
    """The triangular root of the weighted covariance, found without squaring anything."""
    return linalg.qr((anomalies * np.sqrt(weights)).T, mode="raw", overwrite_a=True, check_finite=False)[1]
