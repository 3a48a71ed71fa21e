"""The extended Kalman filter, against the textbook's with Jacobians worked out by hand."""

import math

import numpy as np
import pytest
import xarray as xr
from numpy import nan
from problems import EXTENDED, rows, static, walk
from scipy import integrate, optimize, special, stats

import seqbayes as sb
from seqbayes.tracing import calculus

TEXTBOOK = sb.ExtendedKalmanFilter(iterations=1)
M0, P0 = np.array([-30.0, 4.0, 2.0]), np.array([[4.0, 1.0, 0.1], [1.0, 3.0, -0.2], [0.1, -0.2, 0.09]])
Q, R = np.array([[0.2, 0.05, 0], [0.05, 0.3, 0.01], [0, 0.01, 0.004]]), np.array([[0.5, 0.01], [0.01, 0.003]])


def drive(x):
    return np.array([x[0] + 2 * math.cos(x[2]), x[1] + 2 * math.sin(x[2]), x[2] + 0.3])


def radar(x):
    return np.array([math.hypot(x[0], x[1]), math.atan2(x[1], x[0])])


def wrapped(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def textbook(observations):
    x, P = M0, P0
    for k, y in enumerate(observations):
        if k:
            F = np.array([[1, 0, -2 * np.sin(x[2])], [0, 1, 2 * np.cos(x[2])], [0, 0, 1]])
            x, P = drive(x), F @ P @ F.T + Q
        r, seen = np.hypot(x[0], x[1]), ~np.isnan(y)
        H = np.array([[x[0] / r, x[1] / r, 0], [-x[1] / r**2, x[0] / r**2, 0]])[seen]
        innovation = np.array([y[0] - r, wrapped(y[1] - radar(x)[1])])[seen]
        S = H @ P @ H.T + R[np.ix_(seen, seen)]
        K = P @ H.T @ np.linalg.inv(S)
        x, P = x + K @ innovation, P - K @ S @ K.T
        log_likelihood = stats.multivariate_normal(cov=S).logpdf(innovation) if seen.any() else 0.0
        yield [*x[:2], wrapped(x[2])], P, log_likelihood


def untraceable(function):
    return lambda x: function(np.array(x.tolist(), "float64").view("int64").view("float64"))


def last(model, data, method=TEXTBOOK):
    return sb.run(model, data, method).isel(time=-1)


@pytest.mark.parametrize(("wrap", "route", "error"), [(lambda f: f, "traced", 1e-11), (untraceable, "point", 1e-7)])
def test_a_robot_that_circles_across_the_cut_gets_the_textbooks_numbers(wrap, route, error):
    model = sb.Model(
        state={"x": sb.Variable(stats.multivariate_normal(M0, P0), period=[0, 0, 2 * np.pi])},
        transition=sb.Transition(wrap(drive), sb.Gaussian(cov=Q)),
        sensors=sb.Sensor(["range", "bearing"], wrap(radar), sb.Gaussian(cov=R), period={"bearing": 2 * np.pi}),
    )
    _, data = sb.simulate(model, np.arange(50), rng=1)
    data.range[[3, 9, 10]], data.bearing[[5, 9]] = nan, nan
    assert data.bearing.min() < -3 and data.bearing.max() > 3
    result = sb.run(model, data, TEXTBOOK)
    expected = zip(*textbook(np.column_stack([data.range, data.bearing])), strict=True)
    for found, exact in zip((result.x, result.covariance, result.log_likelihood), expected, strict=True):
        np.testing.assert_allclose(found, exact, atol=error, rtol=error)
    assert route in result.functions


@pytest.mark.parametrize("ufunc", [*calculus._PARTIALS, special.j0], ids=lambda ufunc: ufunc.__name__)
def test_every_operation_has_the_slope_that_differences_give(ufunc):
    mean = np.array([1.7, 0.4] if ufunc is np.arccosh or ufunc.nin == 2 else [0.6, 0.4])

    def function(x):
        return np.array([ufunc(*x[: ufunc.nin]), ufunc(*(x[1] + x[0] / 3, 0.9)[: ufunc.nin]) + x[1]])

    mean[1] += 0.3 * (ufunc is np.arccosh)
    F = np.transpose([(function(mean + step) - function(mean - step)) / 2e-6 for step in 1e-6 * np.eye(2)])
    prior = stats.multivariate_normal(mean, P0[:2, :2])
    result = last(
        sb.Model({"x": prior}, {}, sb.Transition(function), walk(see=lambda x: x[0]).sensors), rows([nan] * 2)
    )
    np.testing.assert_allclose(result.covariance, F @ prior.cov @ F.T, rtol=1e-6, atol=1e-8)


def test_each_branch_has_its_own_slope():
    model = walk(lambda x: -3 * x if x > 0 else np.floor(x) + x**2, prior=stats.norm(0.5, 0.1))
    np.testing.assert_allclose(sb.run(model, rows([nan] * 3), TEXTBOOK).x_sd, [0.1, 0.3, 0.9], rtol=1e-13)


def test_drag_has_a_slope_at_rest_although_its_square_root_has_none():
    assert last(walk(lambda x: x - 0.1 * x * np.sqrt(x**2)), rows([nan] * 2)).x_sd == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("wrap", [lambda f: f, sb.vectorized])
def test_a_state_on_its_bound_takes_the_slope_from_inside(wrap):
    model = walk(see=wrap(lambda x: 2 * x + x**2), prior=sb.Variable(stats.norm(0, 1), bounds=(0, None)))
    result = last(model, rows([1.0]))
    assert (result.x, result.x_sd**2) == pytest.approx((0.4, 0.2), rel=1e-3)


@pytest.mark.parametrize("wrap", [lambda f: f, sb.vectorized])
def test_a_power_law_with_log_normal_prior_and_noise_is_exact(wrap):
    model = static(stats.lognorm(0.5, scale=2), wrap(lambda x: 3 * x**2), sb.LogNormal(0.4))
    variance = 1 / (1 / 0.25 + 4 / 0.16)
    exact = stats.lognorm(np.sqrt(variance), scale=np.exp(variance * (np.log(2) / 0.25 + 2 * np.log(7) / 0.16)))
    result = last(model, rows([21.0]))
    assert (result.x, result.x_sd) == pytest.approx((exact.mean(), exact.std()), rel=1e-7)


def test_a_count_is_not_taken_for_exact_where_none_was_expected():
    result = last(walk(prior=sb.Variable(stats.norm(0, 1), bounds=(0, None)), noise=sb.Poisson()), rows([2]))
    assert result.x_sd > 0.5


@pytest.mark.parametrize("max_step", [None, 0.01])
def test_an_ode_follows_the_riccati_equation_along_the_mean(max_step):
    D = np.array([[0.02, 0.01], [0.01, 0.05]])

    def moments(_, y):
        J, P = np.array([[0, 1], [-np.cos(y[0]), -0.2]]), y[2:].reshape(2, 2)
        return y[1], -np.sin(y[0]) - 0.2 * y[1], *(J @ P + P @ J.T + D).flat

    exact = integrate.solve_ivp(moments, (0, 3), [2, -0.5, *P0[1:, 1:].flat], rtol=1e-11, atol=1e-13).y[:, -1]
    ode = sb.ODE(lambda x: np.array([x[1], -np.sin(x[0]) - 0.2 * x[1]]), diffusion=D, max_step=max_step)
    prior = stats.multivariate_normal([2, -0.5], P0[1:, 1:])
    result = last(sb.Model({"x": prior}, {}, ode, walk(see=lambda x: x[0]).sensors), rows([nan] * 2, [0, 3]))
    np.testing.assert_allclose([*result.x, *result.covariance.values.flat], exact, rtol=2e-6)


def test_by_default_a_sharp_reading_of_a_curve_leads_to_the_posteriors_mode():
    model = walk(see=lambda x: x**3, prior=stats.norm(1, 1), noise=sb.Gaussian(sd=0.1))
    mode = optimize.brentq(lambda x: x - 1 - 3 * x**2 * (8 - x**3) / 0.01, 1, 3)
    sd = (1 + (3 * mode**2 / 0.1) ** 2) ** -0.5
    result = last(model, rows([8.0]), EXTENDED)
    assert (result.x, result.x_sd) == pytest.approx((mode, sd), abs=0.01 * sd)
    assert last(model, rows([8.0])).x == pytest.approx(1 + 3 * 7 / 9.01)


def test_a_gate_skips_an_outlier():
    model = walk(lambda x: x + 0.1 * np.sin(x), q=0.1)
    gated = sb.Model(
        model.state, {}, model.transition, sb.Sensor("y", lambda x: np.sinh(x), sb.Gaussian(sd=1), gate=0.999)
    )
    result, without = (sb.run(gated, rows([0.5, y, 0.8]), EXTENDED) for y in (-40, nan))
    assert result.rejected.values.tolist() == [False, True, False]
    xr.testing.assert_equal(result.x, without.x)


def test_a_function_with_no_derivative_is_named():
    with pytest.raises(sb.ModelError, match="sensor of y has no derivative by x"):
        last(walk(see=lambda x: np.sqrt(-(x**2))), rows([1.0]))
