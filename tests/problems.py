"""Small models and data, and the methods to put them to."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import seqbayes as sb

KALMAN, EXTENDED, UNSCENTED = sb.KalmanFilter(), sb.ExtendedKalmanFilter(), sb.UnscentedKalmanFilter()
ENSEMBLE, PARTICLES = sb.EnsembleKalmanInversion(400), sb.ParticleFilter(40_000)

# A new method joins the tests by joining one of the first two groups.
GAUSSIAN = (KALMAN, UNSCENTED, EXTENDED)
ENSEMBLES = (ENSEMBLE, sb.EnsembleKalmanFilter(400))
KALMAN_TYPE, SAMPLING = (*GAUSSIAN, *ENSEMBLES), (*ENSEMBLES, PARTICLES)
ALL = (*KALMAN_TYPE, PARTICLES)
NONLINEAR = ALL[1:]
SMALL = (*GAUSSIAN[1:], *(replace(method, members=20) for method in ENSEMBLES), sb.ParticleFilter(300))

STANDARD, UNIT_NOISE = stats.norm(0, 1), sb.Gaussian(sd=1)


def each_of(*methods):
    return pytest.mark.parametrize("method", methods, ids=lambda method: type(method).__name__)


def same(x):
    return x


def walk(move=same, see=same, *, prior=STANDARD, q=0.0, noise=UNIT_NOISE, step=None, period=None, **options):
    """One state `x` and one observation `y`; `q` is the transition's variance."""
    return sb.Model(
        state={"x": prior},
        transition=sb.Transition(move, sb.Gaussian(cov=q), step=step),
        sensors=[sb.Sensor("y", see, noise, period=period)],
        **options,
    )


def static(prior, see=same, noise=UNIT_NOISE):
    return sb.Model(parameters={"x": prior}, sensors=[sb.Sensor("y", see, noise)])


def rows(y, time=None, **others):
    columns = {name: ("time", np.asarray(values)) for name, values in {"y": y, **others}.items()}
    return xr.Dataset(columns, {"time": np.arange(len(y)) if time is None else time})


def tolerance(method):
    """In posterior standard deviations: five standard errors of a sample worth a quarter of its size."""
    return 5 / np.sqrt(method.particles / 4) if isinstance(method, sb.ParticleFilter) else 1e-9


def assert_normal(result, method, mean, variance, name="x"):
    """The ensemble's draws are matched to their moments, so on a linear model it is exact too."""
    sd = np.sqrt(variance)
    np.testing.assert_allclose((result[name] - mean) / sd, 0, atol=tolerance(method))
    np.testing.assert_allclose(result[f"{name}_sd"], sd, rtol=tolerance(method))
