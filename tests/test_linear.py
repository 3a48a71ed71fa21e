"""Linear models, where the answer is known exactly."""

import copy
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from numpy import nan
from problems import KALMAN, KALMAN_TYPE, each_of, rows, walk
from reference import LinearProblem, random_linear

import seqbayes as sb

SIZES = [(1, 1), (1, 3), (3, 2), (5, 1), (4, 6), (12, 7)]


def assert_exact(result, exact):
    found = (
        result.x,
        result.covariance,
        result.log_likelihood,
        result.y_predicted,
        result.y_predicted_sd,
        result.nis,
    )
    for values, expected in zip(found, exact, strict=True):
        np.testing.assert_allclose(values, expected, rtol=1e-8, atol=1e-9)


@each_of(*KALMAN_TYPE)
@pytest.mark.parametrize(("states", "observed"), SIZES)
def test_kalman_type_methods_are_exact(method, states, observed):
    problem = random_linear(states, states, observed)
    assert_exact(sb.run(problem.model, problem.data, method, rng=0), problem.exact)


@pytest.mark.parametrize("spread", ["julier", "merwe", "modified", 0.5, [1, 2, 3]], ids=str)
def test_every_spread_of_sigma_points_is_exact(spread):
    problem = random_linear(7)
    model = replace(
        problem.model,
        transition=sb.Transition(
            sb.vectorized(lambda x: problem.F @ x + problem.offset[:, None]), sb.Gaussian(cov=problem.Q)
        ),
    )
    assert_exact(sb.run(model, problem.data, sb.UnscentedKalmanFilter(spread)), problem.exact)


@pytest.mark.parametrize("proposal", ["auto", "bootstrap"])
@pytest.mark.filterwarnings("ignore:the particles collapsed")
def test_particles_converge_at_the_monte_carlo_rate(proposal):
    problem = random_linear(3)
    exact, errors = problem.exact, {}
    for count in (500, 50_000):
        result = sb.run(problem.model, problem.data, sb.ParticleFilter(count, proposal), rng=0)
        errors[count] = np.sqrt(np.mean(((result.x.values - exact.means) / exact.sds) ** 2))
        assert errors[count] < 3 * np.sqrt((1 / result.ess).mean())
    assert errors[50_000] < errors[500] / 4
    assert (abs(result.x_sd / exact.sds - 1) < 5 / np.sqrt(result.ess)).all()
    standard_error = float(np.sqrt((1 / result.ess).sum()))
    assert result.log_likelihood.sum() == pytest.approx(exact.log_likelihoods.sum(), abs=4 * standard_error)


def test_guided_particles_follow_a_sensor_far_sharper_than_the_prediction():
    problem = random_linear(5, states=2, observed=2, rows=12)
    problem.R = problem.R * 1e-6
    result, exact = sb.run(problem.model, problem.data, sb.ParticleFilter(5000), rng=0), problem.exact
    np.testing.assert_allclose((result.x - exact.means) / exact.sds, 0, atol=0.2)
    np.testing.assert_allclose(result.x_sd, exact.sds, rtol=0.15)
    assert result.log_likelihood.sum() == pytest.approx(exact.log_likelihoods.sum(), abs=0.5)


def in_fractions(problem):
    """The filter without rounding. Its values update one at a time, so R must be diagonal."""
    F, Q, H, R, mean, P = (
        np.vectorize(Fraction, otypes=[object])(np.array(each, float))
        for each in (problem.F, problem.Q, problem.H, problem.R, problem.m0, problem.P0)
    )
    means, covariances = [], []
    for k, y in enumerate(problem.Y):
        if k:
            mean, P = F @ mean, F @ P @ F.T + Q
        for j in np.flatnonzero(~np.isnan(y)):
            gain = P @ H[j] / (H[j] @ P @ H[j] + R[j, j])
            mean, P = mean + gain * (Fraction(y[j]) - H[j] @ mean), P - np.outer(gain, H[j] @ P)
        means.append(mean)
        covariances.append(P)
    return np.array(means, float), np.array(covariances, float)


def hard_cases():
    F, Q, eye = np.array([[1, 0.5], [0, 1]]), np.array([[0.02, 0.06], [0.06, 0.24]]), np.eye(2)
    Y = np.array([[1.3, 2.2], [1.8, 1.7], [3.1, 2.4], [4.4, 1.9], [4.9, 2.0], [6.2, 2.1]])
    base = LinearProblem(F, Q, eye, np.diag([0.8, 0.3]), np.array([1.0, 2]), np.diag([2.0, 1]), Y)

    def changed(where, value):
        values = Y.copy()
        values[where] = value
        return replace(base, Y=values)

    close = 1e-4 * np.array([[1.0], [-2], [0.5], [1.5], [-1], [0]])
    position = replace(base, H=eye[:1], Y=Y[:, :1])
    yield "baseline", base
    yield "row missing", changed(3, nan)
    yield "row partly missing", changed((3, 0), nan)
    yield "outlier at 1e4 sd", changed((2, 0), 1e4)
    yield "exact sensor", replace(position, R=np.zeros((1, 1)))
    yield "no process noise", replace(base, Q=0 * Q)
    yield "rank-one process noise", replace(base, Q=np.outer([0.125, 0.5], [0.125, 0.5]))
    yield "singular prior", replace(base, P0=np.diag([2.0, 0]))
    yield "vague prior", LinearProblem([[1]], [[0]], [[1]], [[1e-8]], [0], [[1e16]], 3 + close)
    steady = np.arange(6.0)[:, None] + close
    yield "vague prior, velocity", replace(position, Q=0 * Q, R=1e-8 * eye[:1, :1], P0=1e16 * eye, Y=steady)
    far = np.array([6.4e6, 0])
    yield "far origin", LinearProblem(F, 1e-4 * Q, eye, 1e-4 * eye, far, 1e-4 * eye, far + 50 * close * [1, -0.3])
    yield "tiny units", LinearProblem(F, 1e-12 * Q, eye, 1e-12 * base.R, 1e-6 * base.m0, 1e-12 * base.P0, 1e-6 * Y)
    for gap in (1e-4, 1e-6, 1e-8, 1e-9):
        H, y, cube = np.array([[1, 1, 1], [1, 1 + gap, 1]]), np.array([[2, 2 + gap]]), np.eye(3)
        yield f"sensors {gap:g} apart", LinearProblem(cube, 0 * cube, H, gap**2 * eye, np.zeros(3), cube, y)


HARD = dict(hard_cases())


@each_of(*KALMAN_TYPE)
@pytest.mark.parametrize("case", HARD)
def test_ill_conditioned_problems_match_exact_arithmetic(method, case):
    problem = HARD[case]
    means, covariances = in_fractions(problem)
    sds = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    scale = np.where(sds > 0, sds, 0.1)
    result = sb.run(problem.model, problem.data, method, rng=0)
    np.testing.assert_allclose((result.x - means) / scale, 0, atol=1e-4)
    np.testing.assert_allclose((result.covariance - covariances) / scale[:, None] / scale[..., None], 0, atol=1e-4)


@pytest.mark.parametrize("case", [case for case in HARD if case not in ("exact sensor", "outlier at 1e4 sd")])
def test_particles_survive_ill_conditioned_problems(case):
    problem = HARD[case]
    means, covariances = in_fractions(problem)
    sds = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    scale = np.where(sds > 0, sds, 1e-9)
    result = sb.run(problem.model, problem.data, sb.ParticleFilter(5000), rng=0)
    standard_error = np.sqrt(np.cumsum(1 / result.ess.values))[:, None]  # each row's error is handed on
    assert (abs(result.x - means) / scale < 5 * standard_error).all()
    assert (abs(result.x_sd - sds) / scale < 5 * standard_error).all()
    assert standard_error.max() < 0.15


def test_particles_warn_of_an_outlier_that_they_cannot_reach():
    problem = HARD["outlier at 1e4 sd"]
    with pytest.warns(sb.SeqbayesWarning, match="collapsed"):
        sb.run(problem.model, problem.data, sb.ParticleFilter(), rng=0)


@pytest.mark.parametrize(("states", "observed"), [(1, 1), (4, 2), (13, 5)])
def test_a_settled_covariance_is_held_and_still_answers_gaps(states, observed):
    problem = random_linear(states, states, observed, rows=900, missing=0)
    problem.Y[300, 0] = problem.Y[600:603] = np.nan
    result = sb.run(problem.model, problem.data, KALMAN)
    assert_exact(result, problem.exact)
    for row in (299, 599, 899):
        np.testing.assert_array_equal(result.covariance[row], result.covariance[row - 1])
    stream = sb.Stream(problem.model, KALMAN)
    for rows_taken in np.array_split(np.arange(900), 31):
        stream = copy.deepcopy(stream)  # which remembers no rotations
        assert stream.run(problem.data.isel(time=rows_taken)).equals(result.isel(time=rows_taken))


def test_a_settled_covariance_answers_a_change_of_noise():
    model = walk(see=lambda x: x, q="drift", noise=sb.Gaussian(cov="scatter"))
    drift, scatter = np.repeat([1.0, 2.0, 2.0], 100), np.repeat([1.0, 1.0, 3.0], 100)
    result = sb.run(model, rows(np.zeros(300)).assign(drift=("time", drift), scatter=("time", scatter)), KALMAN)
    steady = (np.sqrt(drift**2 + 4 * drift * scatter) - drift) / 2
    np.testing.assert_allclose(result.x_sd[99::100] ** 2, steady[99::100], rtol=1e-13)
