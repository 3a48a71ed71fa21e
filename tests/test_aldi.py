"""ALDI's correction for a small ensemble, which a large one does not show."""

import numpy as np
import xarray as xr
from scipy import stats

import seqbayes as sb


def test_eight_members_keep_the_posteriors_spread():
    seen, y, start = np.array([[1.0, 0.5], [-0.3, 2.0]]), np.array([2.0, -1.0]), np.array([1.0, 0.5])
    sensor = sb.Sensor("y", lambda x: seen @ x, sb.Gaussian(sd=1), dims="channel")
    model = sb.Model(parameters={"x": stats.norm(start, 1)}, sensors=[sensor])
    method = sb.EnsembleKalmanInversion(8, scheme="aldi", steps=3000)
    draws = sb.invert(model, xr.Dataset({"y": ("channel", y)}), method, rng=0).posterior.x.values.reshape(-1, 2)
    precision = np.eye(2) + seen.T @ seen
    whitened = (draws - np.linalg.solve(precision, start + seen.T @ y)) @ np.linalg.cholesky(precision)
    # A member's draws are nearly two of its relaxation times apart, so at least half of them count.
    assert abs(np.mean(whitened**2) - 1) < 4 * np.sqrt(2 / (whitened.size / 2))
