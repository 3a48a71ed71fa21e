"""One backward step of the ensemble Rauch-Tung-Striebel smoother (Raanes), by regression among the members."""

import numpy as np

from seqbayes.kernels.compiled import Matrix
from seqbayes.kernels.ensemble import anomalies_of, coordinates_of
from seqbayes.kernels.moments import standardised, unwrapped
from seqbayes.model.bound import BoundModel


def regress_backward(filtered: Matrix, predicted: Matrix, smoothed: Matrix, model: BoundModel) -> Matrix:
    """Smoothed members one step earlier: what the smoothed ones imply, and what the next state leaves open."""
    count, periods = filtered.shape[1], model.space.periods
    weights = np.full(count, 1 / count)
    filtered = unwrapped(filtered, weights, periods)
    both, padded = np.hstack([predicted, smoothed]), np.concatenate([weights, np.zeros(count)])
    before, after = np.hsplit(standardised(unwrapped(both, padded, periods), padded), 2)
    slopes = anomalies_of(filtered) @ before.T / count
    left_open = anomalies_of(filtered) - slopes @ before
    if 2 * len(before) < count:
        left_open = _turned_from(left_open, coordinates_of(after))
    members = filtered.mean(axis=1, keepdims=True) + slopes @ after + left_open
    model.space.confine(members)
    return members


def _turned_from(anomalies: Matrix, taken: Matrix) -> Matrix:
    """With the same covariance, but freed of chance correlation with the `taken` coordinates."""
    own = coordinates_of(anomalies)
    left, _, right = np.linalg.svd(own - own @ taken.T @ taken, full_matrices=False)
    return anomalies @ own.T @ left @ right
