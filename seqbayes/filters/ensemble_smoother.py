"""One backward step of the ensemble Rauch-Tung-Striebel smoother (Raanes): regress each state on the next."""

import numpy as np

from seqbayes.filters.analysis import Analysis, LocalAnalysis
from seqbayes.kernels.compiled import Matrix
from seqbayes.kernels.ensemble import anomalies_of, coordinates_of
from seqbayes.kernels.moments import standardised, unwrapped
from seqbayes.model.space import Space

# In units of the prediction's spread. On Lorenz-96 these give the least error, with a spread to match it.
_RIDGE, _LOCAL_RIDGE = 0.1, 0.3


def regress_backward(
    filtered: Matrix, predicted: Matrix, smoothed: Matrix, space: Space, analysis: Analysis
) -> Matrix:
    """Smoothed members one step earlier: what the smoothed ones imply, and what the next state leaves open."""
    size, count = filtered.shape
    weights = np.repeat([1 / count, 0], count)  # of the predicted members, and then the smoothed
    filtered = unwrapped(filtered, weights[:count], space.periods)
    later = unwrapped(np.hstack([predicted, smoothed]), weights, space.periods)
    if isinstance(analysis, LocalAnalysis):
        members = _by_ridge(filtered, later, analysis, _LOCAL_RIDGE * min(1, size / count) ** 0.5)
    elif count <= 2 * size + 1:
        members = _by_ridge(filtered, later, analysis, _RIDGE)
    else:
        members = _by_least_squares(filtered, *np.hsplit(standardised(later, weights), 2))
    space.confine(members)
    return members


def _by_least_squares(filtered: Matrix, predicted: Matrix, smoothed: Matrix) -> Matrix:
    """The later members are in coordinates that make the predicted ones uncorrelated, with unit variance."""
    slopes = anomalies_of(filtered) @ predicted.T / filtered.shape[1]
    left_open = anomalies_of(filtered) - slopes @ predicted
    # Turn what is left open away from the smoothed members, with which only chance correlates it.
    own, taken = coordinates_of(left_open), coordinates_of(smoothed)
    turned = _nearest_rotation(own - own @ taken.T @ taken)
    return filtered.mean(axis=1, keepdims=True) + slopes @ smoothed + left_open @ own.T @ turned


def _by_ridge(filtered: Matrix, later: Matrix, analysis: Analysis, ridge: float) -> Matrix:
    """With few members least squares fits their noise, and chaos magnifies that at every step back.

    So each member takes its smoothed self for a slightly noisy observation of its predicted one.
    """
    predicted = later[:, : filtered.shape[1]]
    scales = ridge * np.maximum(predicted.std(axis=1, ddof=1), 1e-13 * abs(predicted).max(axis=1) + 1e-300)
    predicted, smoothed = np.hsplit((later - predicted.mean(axis=1, keepdims=True)) / scales[:, None], 2)
    spread = anomalies_of(smoothed)
    smoothed = smoothed - spread + spread @ _nearest_rotation(spread.T @ predicted)  # undoes the filter's mixing
    return analysis.update(filtered, np.ascontiguousarray(predicted), -smoothed)


def _nearest_rotation(matrix: Matrix) -> Matrix:
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right
