"""Answers that owe nothing to the package: a dense Kalman filter, and random linear problems for it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import stats

import seqbayes as sb

ROOT = Path(__file__).parents[1]
DATA = ROOT / "data"


class Filtered(NamedTuple):
    """Each has a row for each time."""

    means: np.ndarray
    covariances: np.ndarray
    log_likelihoods: np.ndarray
    predicted: np.ndarray
    predicted_sds: np.ndarray
    nis: np.ndarray

    @property
    def sds(self):
        return np.sqrt(np.diagonal(self.covariances, axis1=1, axis2=2))


def kalman_filter(F, Q, H, R, m0, P0, Y, offset=0.0):
    """x ← Fx + offset + N(0, Q), y = Hx + N(0, R), from N(m0, P0) at the first row of Y. NaN is missing.

    F and Q may each be a stack, with a matrix for each interval.
    """
    H, R, mean, covariance = (np.array(each, float) for each in (H, R, m0, P0))
    F, Q = (np.broadcast_to(each, (len(Y) - 1, *covariance.shape)) for each in (F, Q))
    rows = []
    for k, y in enumerate(np.array(Y, float)):
        if k:
            mean, covariance = F[k - 1] @ mean + offset, F[k - 1] @ covariance @ F[k - 1].T + Q[k - 1]
        predicted, spread = H @ mean, H @ covariance @ H.T + R
        log_likelihood, nis = 0.0, np.nan
        if (seen := ~np.isnan(y)).any():
            S, innovation = spread[np.ix_(seen, seen)], (y - predicted)[seen]
            gain = np.linalg.solve(S, H[seen] @ covariance).T
            mean, covariance = mean + gain @ innovation, covariance - gain @ S @ gain.T
            nis = innovation @ np.linalg.solve(S, innovation)
            log_likelihood = -(nis + np.linalg.slogdet(2 * np.pi * S)[1]) / 2
        rows.append((mean, covariance, log_likelihood, predicted, np.sqrt(np.diag(spread)), nis))
    return Filtered(*map(np.array, zip(*rows, strict=True)))


@dataclass
class LinearProblem:
    """The state is the array `x`, and the observations are `y`, along the dimension `channel`."""

    F: np.ndarray
    Q: np.ndarray
    H: np.ndarray
    R: np.ndarray
    m0: np.ndarray
    P0: np.ndarray
    Y: np.ndarray
    offset: np.ndarray | float = 0.0

    @property
    def model(self):
        return sb.Model(
            state={"x": stats.multivariate_normal(self.m0, self.P0, allow_singular=True)},
            transition=sb.Transition(sb.Linear(self.F, self.offset), sb.Gaussian(cov=self.Q)),
            sensors=[sb.Sensor("y", sb.Linear(self.H), sb.Gaussian(cov=self.R), dims="channel")],
        )

    @property
    def data(self):
        return xr.Dataset({"y": (("time", "channel"), self.Y)}, {"time": np.arange(len(self.Y))})

    @property
    def exact(self):
        return kalman_filter(**vars(self))


def random_covariance(size, rng):
    root = rng.normal(size=(size, size + 2))
    return root @ root.T / (size + 2)


def random_linear(seed, states=3, observed=2, rows=20, missing=0.2):
    """Full covariances, non-zero means, values missing at random and, unless `missing=0`, one whole row."""
    rng = np.random.default_rng(seed)
    F, H = rng.normal(size=(states, states)), rng.normal(size=(observed, states))
    F *= 0.9 / np.abs(np.linalg.eigvals(F)).max()
    Q, R, P0 = (random_covariance(size, rng) for size in (states, observed, states))
    m0, offset = rng.normal(size=(2, states))
    x, Y = rng.multivariate_normal(m0, P0), np.empty((rows, observed))
    for y in Y:
        y[:] = rng.multivariate_normal(H @ x, R)
        x = rng.multivariate_normal(F @ x + offset, Q)
    Y[rng.random(Y.shape) < missing] = np.nan
    if missing:
        Y[rows // 2] = np.nan
    return LinearProblem(F, Q, H, R, m0, P0, Y, offset)
