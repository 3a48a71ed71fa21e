"""Static problems whose posteriors are known, by closed form, by quadrature or from posteriordb."""

import numpy as np
import xarray as xr
from reference import DATA
from scipy import stats

import seqbayes as sb

PLACES = np.array([0.25, 0.75])


def static(function, y, sd, prior):
    sensor = sb.Sensor("y", function, noise=sb.Gaussian(sd=sd), dims="datum")
    return sb.Model(parameters={"theta": prior}, sensors=sensor), xr.Dataset({"y": ("datum", np.array(y, float))})


def rosenbrock(c):
    return static(lambda theta: (theta[1] - c * theta[0] ** 2, theta[0]), [0, 1], [0.1, 1], stats.norm([0, 0], 10))


def elliptic(prior):
    return static(lambda theta: theta[1] * PLACES + np.exp(-theta[0]) * 3 / 32, [27.5, 79.7], 0.1, prior)


def linear(matrix, y):
    return static(lambda theta: matrix @ theta, y, 0.1, stats.norm(np.zeros(matrix.shape[1]), 1))


ANSWERS = {
    "overdetermined": (
        linear(np.array([[1, 2], [3, 4], [5, 6]]), [3, 7, 10]),
        [0.3508617, 1.4026439, 0.0224849, -0.0176635, 0.0140545, -11.447217],
    ),
    "underdetermined": (
        linear(np.array([[1, 2]]), [3]),
        [0.5988024, 1.1976048, 0.8003992, -0.3992016, 0.2015968, -2.622860],
    ),
    "mild Rosenbrock": (rosenbrock(0.01), [0.9900913, 0.0197017, 0.9900874, 0.0196035, 0.0105832, -6.453028]),
    "Rosenbrock": (rosenbrock(1), [0.9262203, 1.7587157, 0.9010074, 1.5969151, 4.4031643, -6.495434]),
    "elliptic": (
        elliptic(stats.norm([0, 100], 1)),
        [-2.7694828, 104.1676800, 0.0110288, 0.0256729, 0.0758509, -14.464407],
    ),
    "elliptic, wide prior": (
        elliptic(stats.norm([0, 0], 10)),
        [-2.7138485, 104.3457578, 0.0129108, 0.0288241, 0.0807812, -60.593868],
    ),
}


TWO_MODES = static(lambda theta: theta**2, [1], 0.2, stats.norm(3, 2))

# posteriordb's means and standard deviations
PELTS = {
    "u": (34.04, 2.92),
    "v": (5.94, 0.53),
    "alpha": (0.5469, 0.0631),
    "beta": (0.02775, 0.00415),
    "gamma": (0.8001, 0.0894),
    "delta": (0.02409, 0.00353),
}


def lynx_and_hare(sigma):
    def rates(u, v, alpha, beta, gamma, delta):
        return (alpha - beta * v) * u, (delta * u - gamma) * v

    large, small = (sb.Variable(stats.norm(*each), bounds=(0, None)) for each in ((1, 0.5), (0.05, 0.05)))
    start = stats.lognorm(1, scale=10)
    model = sb.Model(
        {"u": start, "v": start},
        {"alpha": large, "beta": small, "gamma": large, "delta": small, "sigma": sigma},
        sb.ODE(rates),
        sb.Sensor(["hare", "lynx"], lambda u, v: (u, v), noise=sb.LogNormal(sd="sigma")),
    )
    return model, sb.open_observations(DATA / "lynx_hare.csv")
