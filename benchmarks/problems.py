"""The state-space problems, each with its simulated data, in the form that each contender wants.

Peers read `mean`, `covariance`, `drift` (the transition's noise), `sd` (the sensor's), `observations` and
`functions(xp)`: the transition and the sensor over a state vector, in the array library `xp`.
seqbayes gets `model()` and `dataset()`.
"""

import cmath
import math
from functools import partial

import numpy as np


class Problem:
    state: tuple[str, ...]
    observed: tuple[str, ...]

    def simulate(self, rows, series=None):
        """Set `truth` and `observations`, over (series,) time and component."""
        rng = np.random.default_rng(0)
        move, _ = self.functions(np)
        size = series or 1
        x = rng.multivariate_normal(self.mean, self.covariance, size).T
        states = []
        for noise in rng.multivariate_normal(0 * self.mean, self.drift, (rows, size)):
            states.append(x)
            x = move(x) + noise.T
        truth = np.stack(states, axis=-1) if series else np.hstack(states)
        self.truth = np.moveaxis(truth, 0, -1)
        self.observations = np.ascontiguousarray(self.observe(truth, rng))

    def observe(self, truth, rng):
        exact = np.moveaxis(self.functions(np)[1](truth), 0, -1)
        return rng.normal(exact, self.sd)

    def dataset(self):
        import xarray as xr

        dims = ("series", "time")[1 - self.observations.ndim :]
        variables = {name: (dims, self.observations[..., i].copy()) for i, name in enumerate(self.observed)}
        return xr.Dataset(variables, {"time": np.arange(self.observations.shape[-2])})

    def moments(self, result):
        """seqbayes' result in the peers' layout."""
        mean = result[list(self.state)].to_dataarray().transpose(..., "time", "variable")
        covariance = result.covariance.transpose(..., "time", "unknown", "unknown_2")
        return {"mean": mean.values, "covariance": covariance.values}


def coast(east, north, v_east, v_north):
    return east + v_east, north + v_north, 0.99 * v_east, 0.99 * v_north


def opaque_coast(east, north, v_east, v_north):
    damped = 0.99 * complex(v_east, v_north)
    return east + v_east, north + v_north, damped.real, damped.imag


def opaque_radar(east, north):
    return cmath.polar(complex(east, north))


class Radar(Problem):
    """A slow target, seen in range and bearing. Unless `traceable`, both functions go through complex numbers."""

    state = ("east", "north", "v_east", "v_north")
    observed = ("range", "bearing")
    mean = np.array([5000.0, 1000.0, 0.0, 0.0])
    covariance = np.diag([10, 10, 0.01, 0.01])
    drift = 1e-4 * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
    sd = np.array([1, 0.001])

    def __init__(self, rows, series=None, traceable=True):
        self.traceable = traceable
        self.simulate(rows, series)

    def sensor(self, library):
        return lambda east, north: (library.hypot(east, north), library.atan2(north, east))

    def functions(self, xp):
        sense = self.sensor(xp)
        return lambda x: xp.array(coast(*x)), lambda x: xp.array(sense(x[0], x[1]))

    def point_functions(self):
        """The untraceable model, from the list of one point's values to a tuple."""
        return lambda x: opaque_coast(*x), lambda x: opaque_radar(x[0], x[1])

    def model(self, decorate=lambda function: function):
        from scipy import stats

        import seqbayes as sb

        priors = map(stats.norm, self.mean, np.sqrt(np.diag(self.covariance)))
        move, sense = map(decorate, (coast, self.sensor(np)) if self.traceable else (opaque_coast, opaque_radar))
        return sb.Model(
            state=dict(zip(self.state, priors, strict=True)),
            transition=sb.Transition(move, noise=sb.Gaussian(cov=self.drift)),
            sensors=[sb.Sensor(list(self.observed), sense, noise=sb.Gaussian(sd=self.sd))],
        )


class Positions(Radar):
    """The radar's target with its position observed, which makes the model linear."""

    observed = ("x", "y")
    sd = np.ones(2)

    def sensor(self, library):
        return lambda east, north: (east, north)

    def matrices(self):
        return tuple(function(np.eye(len(self.state))) for function in self.functions(np))


class SharpPositions(Positions):
    """A sensor far sharper than the prior, as a satellite fix is."""

    sd = np.full(2, 0.05)

    def log_likelihood(self):
        """By the textbook Kalman filter."""
        from scipy.stats import multivariate_normal

        (move, sense), mean, covariance, total = self.matrices(), self.mean, self.covariance, 0.0
        for y in self.observations:
            spread = sense @ covariance @ sense.T + np.diag(self.sd**2)
            gain = np.linalg.solve(spread, sense @ covariance).T
            total += multivariate_normal.logpdf(y, sense @ mean, spread)
            mean = move @ (mean + gain @ (y - sense @ mean))
            covariance = move @ (covariance - gain @ spread @ gain.T) @ move.T + self.drift
        return total


class Dense(Problem):
    """A linear model with random dense matrices, and a share of its values missing."""

    def __init__(self, rows, states, observed, series=None, missing=0.0):
        rng = np.random.default_rng(1)
        self.move, self.sense = (
            0.95 * np.linalg.qr(rng.normal(size=(states, states)))[0],
            rng.normal(size=(observed, states)),
        )
        self.mean, self.covariance, self.sd = np.ones(states), np.eye(states), np.ones(observed)
        self.drift = 0.1 * np.atleast_2d(np.cov(rng.normal(size=(states, 3 * states))))
        self.simulate(rows, series)
        self.observations[rng.random(self.observations.shape) < missing] = np.nan

    def matrices(self):
        return self.move, self.sense

    def functions(self, xp):
        return partial(xp.tensordot, self.move, axes=1), partial(xp.tensordot, self.sense, axes=1)

    def model(self):
        from scipy import stats

        import seqbayes as sb

        return sb.Model(
            state={"x": stats.norm(self.mean, 1)},
            transition=sb.Transition(lambda x: self.move @ x, noise=sb.Gaussian(cov=self.drift)),
            sensors=[sb.Sensor("y", lambda x: self.sense @ x, noise=sb.Gaussian(sd=self.sd), dims=["sensor"])],
        )

    def dataset(self):
        import xarray as xr

        return xr.Dataset({"y": (("series", "time", "sensor")[-self.observations.ndim :], self.observations)})

    def moments(self, result):
        return {"mean": result.x.values, "covariance": result.covariance.values}


class Volatility(Problem):
    """Returns whose log-variance follows an autoregression."""

    state = ("h",)
    observed = ("y",)
    mu, rho, sigma = -1.02, 0.9702, 0.178
    mean = np.array([mu])
    covariance = np.array([[sigma**2 / (1 - rho**2)]])
    drift = np.array([[sigma**2]])

    def __init__(self, rows):
        self.simulate(rows)

    def revert(self, h):
        return self.mu + self.rho * (h - self.mu)

    def functions(self, xp):
        return self.revert, None

    def observe(self, truth, rng):
        return rng.normal(0, np.exp(truth.T / 2))

    def log_likelihood(self):
        """By quadrature."""
        from scipy.stats import norm

        grid, spacing = np.linspace(-8, 6, 1000, retstep=True)
        step, total = norm.pdf(grid[:, None], self.revert(grid), self.sigma) * spacing, 0.0
        masses = norm.pdf(grid, self.mu, math.sqrt(self.covariance.item())) * spacing
        for y in self.observations:
            masses = masses * norm.pdf(y, 0, np.exp(grid / 2))
            masses, total = step @ masses / masses.sum(), total + math.log(masses.sum())
        return total

    def model(self):
        from scipy import stats

        import seqbayes as sb

        return sb.Model(
            state={"h": stats.norm(self.mu, math.sqrt(self.covariance.item()))},
            transition=sb.Transition(self.revert, noise=sb.Gaussian(sd=self.sigma)),
            sensors=[sb.Sensor("y", lambda: 0.0, noise=sb.Gaussian(sd=lambda h: np.exp(h / 2)))],
        )


class Lorenz96(Problem):
    """Forty sites on a ring, with forcing 8, all observed after each Runge-Kutta step."""

    sites = np.arange(40)
    step = 0.05
    mean = np.eye(40)[0]
    covariance = 0.001 * np.eye(40)
    sd = np.ones(40)

    def __init__(self, rows, drift=0.0):
        self.drift = drift * np.eye(40)
        self.simulate(rows)

    def functions(self, xp):
        roll, dt = partial(xp.roll, axis=0), self.step

        def rates(x):
            return (roll(x, -1) - roll(x, 2)) * roll(x, 1) - x + 8

        def advance(x):
            k1 = rates(x)
            k2 = rates(x + dt / 2 * k1)
            k3 = rates(x + dt / 2 * k2)
            k4 = rates(x + dt * k3)
            return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

        return advance, lambda x: x

    def model(self):
        from scipy import stats

        import seqbayes as sb

        advance, sense = self.functions(np)
        prior = stats.norm(self.mean, np.sqrt(np.diag(self.covariance)))
        noise = {"noise": sb.Gaussian(cov=self.drift)} if self.drift.any() else {}
        return sb.Model(
            state={"x": sb.Variable(prior, dims=["site"], coords={"site": self.sites})},
            transition=sb.Transition(advance, **noise),
            sensors=[sb.Sensor("y", sense, noise=sb.Gaussian(sd=1.0), dims=["site"])],
        )

    def dataset(self):
        import xarray as xr

        coords = {"time": np.arange(len(self.observations)), "site": self.sites}
        return xr.Dataset({"y": (("time", "site"), self.observations)}, coords)

    def moments(self, result):
        return {"mean": result.x.values, "covariance": result.covariance.values}
