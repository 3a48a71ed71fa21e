import math
from dataclasses import replace

import numba
import numpy as np
import pytest
import xarray as xr
from scipy import integrate, linalg, stats

import seqbayes as sb
from seqbayes.model.bound import BoundModel
from seqbayes.model.row import DEPARTURE, INTERVAL
from seqbayes.model.schema import Column, Schema

TIMES = np.array([0.0, 0.3, 0.35, 2.0, 9.0, 9.5])
READING = sb.Sensor("y", lambda x: x, noise=sb.Gaussian(sd=0.5))
DATA = xr.Dataset({"y": ("time", [1.2, 0.7, np.nan, -0.4, 0.9, 1.5])}, {"time": TIMES})
START = {"x": stats.norm(1, 0.7), "v": stats.norm(-0.5, 0.4)}


def predation(x, v, t):
    return (0.55 - 0.028 * v) * x + math.pi * np.sin(t), (0.024 * x - 0.8) * v


def untraceable(function):
    return lambda x, v, t: function(*(float(str(each)) for each in (x, v, t)))


def solve(model, points, interval):
    bound = BoundModel(model, Schema({"y": Column()}))
    bound.row.values[[DEPARTURE, INTERVAL]] = 0.0, interval
    with np.errstate(all="ignore"):
        return bound.transition.function(np.array(points, float), bound.row.values)


def van_loan(matrix, diffusion):
    """The same model as a map, with the drift [0, 0.3] as a constant third state."""
    grown = np.zeros((3, 3))
    grown[:2, :2], grown[1, 2] = matrix, 0.3

    def move(x, v, dt):
        return (linalg.expm(grown * float(dt)) @ [x, v, 1])[:2]

    def covariance(dt):
        blocks = linalg.expm(np.block([[-matrix, diffusion], [0 * matrix, matrix.T]]) * float(dt))
        return blocks[2:, 2:].T @ blocks[:2, 2:]

    return sb.Transition(move, sb.Gaussian(cov=covariance))


SPRING, GLIDE = np.array([[0, 1], [-2, -0.4]]), np.array([[0, 1.0], [0, 0]])
LINEAR = [(SPRING, np.array([[0.2, -0.1], [-0.1, 0.5]])), (GLIDE, np.diag([0, 0.5]))]


@pytest.mark.parametrize(
    ("wrap", "route"),
    [(lambda f: f, "traced"), (sb.vectorized, "vectorized"), (untraceable, "point by point")],
)
def test_every_route_agrees_with_scipy(wrap, route):
    model = sb.Model({"x": 30.0, "v": 4.0}, transition=sb.ODE(wrap(predation)), sensors=READING)
    truth, _ = sb.simulate(model, TIMES, rng=0)
    exact = integrate.solve_ivp(lambda t, y: predation(*y, t), (0, 9.5), [30, 4], t_eval=TIMES, rtol=1e-12, atol=0)
    np.testing.assert_allclose([truth.x, truth.v], exact.y, rtol=2e-7)
    assert route in BoundModel(model, Schema({"y": Column()})).routes.values()


def test_njit_rates_that_loop_are_solved():
    @numba.njit
    def rates(x):
        total = 0.0
        while total < x:
            total += 100.0
        return -x * total / 100

    model = sb.Model({"x": 2.0}, transition=sb.ODE(rates), sensors=READING)
    np.testing.assert_allclose(sb.simulate(model, TIMES, rng=0)[0].x, 2 * np.exp(-TIMES), rtol=1e-7)


def test_max_step_gives_equal_steps_of_classical_runge_kutta():
    model = sb.Model({"x": 1.0}, transition=sb.ODE(lambda x: -x, max_step=0.4), sensors=READING)
    factor = sum((-1 / 3) ** k / math.factorial(k) for k in range(5))
    assert solve(model, [[1.0]], 1.0)[0, 0] == pytest.approx(factor**3, rel=1e-14)


@pytest.mark.parametrize(("matrix", "diffusion"), LINEAR)
@pytest.mark.parametrize("form", ["affine", "reads t", "small steps", "vectorized"])
def test_gaussian_filters_give_van_loans_discretisation(matrix, diffusion, form):
    def rates(x, v):
        return v, matrix[1, 0] * x + matrix[1, 1] * v + 0.3

    function = {"reads t": lambda x, v, t: rates(x + t - t, v), "vectorized": sb.vectorized(rates)}.get(form, rates)
    ode = sb.ODE(function, diffusion=diffusion, max_step=0.01 if form == "small steps" else None)
    exact = sb.run(sb.Model(START, {}, van_loan(matrix, diffusion), READING), DATA, sb.UnscentedKalmanFilter())
    for method in [sb.UnscentedKalmanFilter()] + [sb.KalmanFilter()] * (form != "vectorized"):
        result = sb.run(sb.Model(START, {}, ode, READING), DATA, method)
        for name in ("x", "v", "covariance", "log_likelihood"):
            np.testing.assert_allclose(result[name], exact[name], atol=1e-10 if form == "affine" else 2e-6)


@pytest.mark.parametrize(("matrix", "diffusion"), LINEAR)
@pytest.mark.parametrize("method", [sb.ParticleFilter(20_000), sb.EnsembleKalmanInversion(2_000)])
def test_filters_that_draw_agree_with_the_kalman_filter(matrix, diffusion, method):
    model = sb.Model(START, {}, sb.ODE(sb.Linear(matrix), diffusion=diffusion), READING)
    exact, result = sb.run(model, DATA, sb.KalmanFilter()), sb.run(model, DATA, method, rng=0)
    for name in ("x", "v"):  # four standard errors of 2,000 draws
        assert (abs(result[name] - exact[name]) < 0.09 * exact[f"{name}_sd"]).all()
        np.testing.assert_allclose(result[f"{name}_sd"], exact[f"{name}_sd"], rtol=0.065)


def test_a_very_long_interval_reaches_the_stationary_law():
    model = sb.Model({"x": 5.0}, {}, sb.ODE(lambda x: 3 * (2 - x), diffusion=0.6), READING)
    data = xr.Dataset({"y": ("time", [5.0, np.nan])}, {"time": [0, 1e9]})
    last = sb.run(model, data, sb.KalmanFilter()).isel(time=1)
    assert (last.x.item(), last.x_sd.item() ** 2) == pytest.approx((2, 0.1), rel=1e-12)


def test_noise_follows_the_path_where_rates_curve_and_diffusion_reads_the_state():
    ode = sb.ODE(lambda x: x * (1 - x), diffusion=lambda x: 1e-3 * x)
    data = xr.Dataset({"y": ("time", [0.1, np.nan])}, {"time": [0, 3.0]})
    last = sb.run(sb.Model({"x": 0.1}, {}, ode, READING), data, sb.UnscentedKalmanFilter()).isel(time=1)
    exact = integrate.solve_ivp(
        lambda _, y: [y[0] * (1 - y[0]), 2 * (1 - 2 * y[0]) * y[1] + 1e-3 * y[0]],
        (0, 3),
        [0.1, 0],
        rtol=1e-11,
        atol=1e-14,
    )
    assert (last.x.item(), last.x_sd.item() ** 2) == pytest.approx(exact.y[:, -1], rel=1e-6)


@pytest.mark.parametrize("method", [sb.UnscentedKalmanFilter(), sb.ExtendedKalmanFilter()], ids=["many", "one"])
def test_noise_spreads_round_a_ring_of_coupled_states(method):
    def rates(x):
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8

    def moments(_, y):
        x, Q = y[:11], y[11:].reshape(11, 11)
        J = np.transpose([(rates(x + step) - rates(x - step)) / 2 for step in np.eye(11)])  # exact for a quadratic
        return *rates(x), *(J @ Q + Q @ J.T + np.diag(diffusion)).flat

    start, diffusion = np.random.default_rng(0).normal(2, 3, 11), np.linspace(0, 1, 11)
    exact = integrate.solve_ivp(moments, (0, 0.3), [*start, *np.zeros(121)], rtol=1e-11, atol=1e-13).y[11:, -1]
    model = sb.Model(
        {"x": start}, {}, sb.ODE(rates, diffusion=diffusion), replace(READING, function=lambda x: x[0])
    )
    result = sb.run(model, xr.Dataset({"y": ("time", [np.nan, np.nan])}, {"time": [0, 0.3]}), method)
    np.testing.assert_allclose(result.covariance[1].values.ravel(), exact, atol=1e-6)


def forecast(start, ode, interval, count=4000):
    data = xr.Dataset({"y": ("time", [np.nan, np.nan])}, {"time": [0, interval]})
    result = sb.run(
        sb.Model({"x": start}, {}, ode, READING), data, sb.ParticleFilter(count), rng=0, keep=["members"]
    )
    return result.x_members.values[-1]


def test_draws_hop_between_two_wells_within_one_long_interval():
    draws = forecast(1.0, sb.ODE(lambda x: x - x**3, diffusion=1.0), 20.0)
    grid = np.linspace(-4, 4, 2001)
    stationary = np.exp(grid**2 - grid**4 / 2).cumsum()
    assert stats.kstest(draws, lambda x: np.interp(x, grid, stationary / stationary[-1])).pvalue > 1e-3


def test_draws_of_geometric_brownian_motion_are_log_normal():
    draws = forecast(2.0, sb.ODE(lambda x: 0.3 * x, diffusion=lambda x: 0.64 * x**2), 1.0)
    assert stats.kstest(draws, stats.lognorm(0.8, scale=2 * np.exp(0.3 - 0.32)).cdf).pvalue > 1e-3


def test_draws_of_a_square_root_diffusion_follow_the_noncentral_chi_square():
    ode = sb.ODE(lambda x: 1 - x, diffusion=lambda x: x)
    draws, scale = forecast(sb.Variable(0.5, bounds=(0, None)), ode, 2.0), (1 - np.exp(-2)) / 4
    assert stats.kstest(draws, stats.ncx2(4, 0.5 * np.exp(-2) / scale, scale=scale).cdf).pvalue > 1e-3


def test_points_that_blow_up_or_are_too_stiff_fail_and_leave_the_others_alone():
    priors = {"a": stats.norm(), "k": stats.norm()}
    model = sb.Model({"x": stats.norm()}, priors, sb.ODE(lambda x, a, k: a * x**2 - k * (x - 1)), READING)
    points = [[0.2, 3.0, 2.0, np.nan, -4.0, 2.0], [1, 1, 0, 1, 1, 0], [0, 0, 1e9, 0, 0, 500]]
    expected = [0.2 / 0.6, np.nan, np.nan, np.nan, -4 / 9, 1.0]
    np.testing.assert_allclose(solve(model, points, 2.0)[0], expected, rtol=1e-7)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_rate_that_switches_on_from_rest_is_followed_in_any_units(unit):
    ode = sb.ODE(lambda x, v, t: (v, unit * (t > 3.3)))
    ends = solve(sb.Model({"x": 0.0, "v": 0.0}, {}, ode, READING), [[0], [0]], 5.0)
    np.testing.assert_allclose(ends[:, 0] / unit, [1.7**2 / 2, 1.7], rtol=1e-6)


def test_rates_see_states_within_their_bounds():
    tank = sb.Model({"x": sb.Variable(4.0, bounds=(0, None))}, {}, sb.ODE(lambda x: -np.sqrt(x)), READING)
    np.testing.assert_allclose(sb.simulate(tank, TIMES, rng=0)[0].x, np.maximum(2 - TIMES / 2, 0) ** 2, atol=1e-7)


def test_rates_take_the_input_that_held_at_the_start_of_the_interval():
    model = sb.Model({"x": 0.0}, {"gain": 2.0}, sb.ODE(lambda u, gain: gain * u), READING)
    inputs = xr.Dataset({"u": ("time", [1.0, np.nan, -3.0, 7.0])}, {"time": [0, 1, 3, 4.0]})
    np.testing.assert_allclose(sb.simulate(model, inputs, rng=0)[0].x, [0, 2, 6, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("ode", "message"),
    [
        (lambda: sb.ODE(lambda x, dt: x * dt), "cannot take dt"),
        (lambda: sb.ODE(lambda x, rng: rng.normal()), "its diffusion="),
        (lambda: sb.ODE(lambda x: x, max_step=0), "positive number"),
        (lambda: sb.ODE(lambda x: x, diffusion=-1), "positive semidefinite"),
        (lambda: sb.ODE(lambda x: x, diffusion=sb.Gaussian(sd=1)), "not a noise"),
        (lambda: sb.ODE(lambda x: (x, x)), "returned 2 values"),
        (lambda: sb.ODE(lambda x: np.sin(x)), "not affine"),
    ],
)
def test_mistakes_are_named(ode, message):
    with pytest.raises(sb.ModelError, match=message):
        sb.run(sb.Model({"x": stats.norm()}, {}, ode(), READING), DATA, sb.KalmanFilter())
