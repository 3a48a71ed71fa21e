"""Smoothers against the dense Gaussian posterior of a whole path."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import xarray as xr
from problems import ALL, GAUSSIAN, KALMAN, NONLINEAR, PARTICLES, UNSCENTED, each_of, rows, static, walk
from reference import DATA, random_covariance, random_linear
from scipy import linalg, stats

import seqbayes as sb


def dense_posterior(F, Q, H, R, m0, P0, Y, offset=0.0):
    """Means and covariances at each time, from one Gaussian over all the times. F and Q may be stacks."""
    length, size = len(Y), len(m0)
    F, Q = (np.broadcast_to(each, (length - 1, size, size)) for each in (F, Q))
    differences = np.eye(length * size)
    differences[size:, :-size] -= linalg.block_diag(*F) if length > 1 else 0
    path = np.linalg.inv(differences)
    mean = path @ np.concatenate([m0, *[np.broadcast_to(offset, size)] * (length - 1)])
    covariance = path @ linalg.block_diag(P0, *Q) @ path.T
    seen = ~np.isnan(Y).ravel()
    sees, noise = np.kron(np.eye(length), H)[seen], np.kron(np.eye(length), R)[np.ix_(seen, seen)]
    gain = np.linalg.solve(sees @ covariance @ sees.T + noise, sees @ covariance).T
    mean, covariance = mean + gain @ (Y.ravel()[seen] - sees @ mean), covariance - gain @ sees @ covariance
    blocks = covariance.reshape(length, size, length, size)[np.arange(length), :, np.arange(length)]
    return mean.reshape(length, size), blocks


def tolerance(method):
    """In posterior standard deviations: five standard errors of a sample worth a twentieth of its size."""
    return 5 / np.sqrt(method.particles / 20) if isinstance(method, sb.ParticleFilter) else 1e-7


def assert_posterior(result, method, means, covariances, sampling_error=0.0):
    allowed = tolerance(method) + 5 * sampling_error
    sds = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    np.testing.assert_allclose((result.x.values.reshape(means.shape) - means) / sds, 0, atol=allowed)
    errors = (result.covariance.values - covariances) / sds[:, :, None] / sds[:, None, :]
    np.testing.assert_allclose(errors, 0, atol=np.sqrt(2) * allowed)


def changing_by_row(seed, length=14):
    """Uneven times, with matrices that follow an input and the interval."""
    rng = np.random.default_rng(seed)
    problem, gains = random_linear(seed, rows=length), rng.uniform(0.5, 1.2, length)
    times = np.cumsum(rng.uniform(0.2, 2, length))
    model = sb.Model(
        state={"x": stats.multivariate_normal(problem.m0, problem.P0)},
        transition=sb.Transition(
            sb.Linear(lambda gain: gain * problem.F, problem.offset), sb.Gaussian(cov=lambda dt: dt * problem.Q)
        ),
        sensors=problem.model.sensors,
    )
    stacks = {"F": gains[:-1, None, None] * problem.F, "Q": np.diff(times)[:, None, None] * problem.Q}
    return model, problem.data.assign_coords(time=times).assign(gain=("time", gains)), vars(problem) | stacks


@each_of(*ALL)
@pytest.mark.parametrize("seed", range(2))
def test_smoothers_give_the_dense_posterior_with_gaps_and_changing_matrices(method, seed):
    model, data, matrices = changing_by_row(seed)
    assert_posterior(sb.smooth(model, data, method, rng=seed), method, *dense_posterior(**matrices))


@each_of(*ALL)
@pytest.mark.parametrize("rank", [0, 1])
def test_process_noise_may_be_singular(method, rank):
    problem = random_linear(3, rows=8)
    factor = np.random.default_rng(0).normal(size=(3, rank))
    problem.Q, problem.R = factor @ factor.T, 9 * problem.R
    problem.F = 0.95 * linalg.polar(problem.F)[0]
    problem.Y = sb.simulate(problem.model, problem.data, rng=1)[1].y.values
    result = sb.smooth(problem.model, problem.data, method, rng=0)
    assert_posterior(result, method, *dense_posterior(**vars(problem)))


@each_of(*ALL)
def test_the_prediction_may_be_singular(method):
    problem = random_linear(4, rows=8)
    direction = np.array([1.0, -2.0, 0.5])
    problem.F, problem.Q = np.outer(direction, [0.3, 0.1, -0.4]), 0.5 * np.outer(direction, direction)
    problem.Y = sb.simulate(problem.model, problem.data, rng=1)[1].y.values
    result = sb.smooth(problem.model, problem.data, method, rng=0)
    # The members' noise is matched to what the transition keeps of them, and may correlate with what it loses.
    chance = getattr(method, "members", np.inf) ** -0.5
    assert_posterior(result, method, *dense_posterior(**vars(problem)), sampling_error=chance)


@each_of(*ALL)
@pytest.mark.parametrize("lag", [0, 2])
def test_a_fixed_lag_looks_that_many_steps_ahead(method, lag):
    problem = random_linear(5, rows=9)
    cut = [dense_posterior(**vars(problem) | {"Y": problem.Y[: k + lag + 1]}) for k in range(9)]
    means, covariances = (np.array([each[part][k] for k, each in enumerate(cut)]) for part in (0, 1))
    assert_posterior(sb.smooth(problem.model, problem.data, method, lag=lag, rng=0), method, means, covariances)


@each_of(KALMAN, sb.EnsembleKalmanInversion(20))
def test_a_lag_gives_the_same_numbers_when_it_forgets_old_steps(method, monkeypatch):
    problem = random_linear(6, rows=40)
    data = problem.data.drop_isel(time=[7, 8, 9, 10, 11, 25])
    whole = sb.smooth(problem.model, data, method, lag=3, rng=0)
    monkeypatch.setattr("seqbayes.streams.smoother._BLOCK", 1)
    xr.testing.assert_identical(sb.smooth(problem.model, data, method, lag=3, rng=0), whole)


@each_of(*ALL)
def test_absent_and_repeated_rows(method):
    result = sb.smooth(walk(q=1.0), rows([1.0, 2.0, 0.5, 1.5, 3.0], time=[0, 1, 4, 4, 5]), method, rng=0)
    Y = np.array([[1, 2, np.nan, np.nan, 0.5, 3], [np.nan] * 4 + [1.5, np.nan]]).T
    means, covariances = dense_posterior(np.eye(1), np.eye(1), np.ones((2, 1)), np.eye(2), [0.0], np.eye(1), Y)
    assert_posterior(result, method, means[[0, 1, 4, 4, 5]], covariances[[0, 1, 4, 4, 5]])


def coasting():
    def drift(dt):
        return 0.3 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])

    def coast(dt):
        return np.array([[1, dt], [0, 1]])

    m0, P0, H = np.array([2.0, 1.0]), random_covariance(2, np.random.default_rng(0)), np.array([[1.0, 0.0]])
    model = sb.Model(
        state={"x": stats.multivariate_normal(m0, P0)},
        transition=sb.Transition(sb.Linear(coast), sb.Gaussian(cov=drift)),
        sensors=[sb.Sensor("y", lambda x: x[0], sb.Gaussian(sd=1))],
    )
    data = rows([2.5, np.nan, np.nan, 4.0, np.nan, np.nan, 7.5, np.nan], time=[0, 0.4, 1.1, 2, 3, 4.5, 4.5, 6])
    F, Q = (np.array([each(dt) for dt in np.diff(data.time)]) for each in (coast, drift))
    return model, data, dense_posterior(F, Q, H, np.eye(1), m0, P0, data.y.values[:, None])


@each_of(*ALL)
def test_empty_rows_in_continuous_time_are_interpolated_and_change_no_other(method):
    model, data, exact = coasting()
    result = sb.smooth(model, data, method, rng=0)
    assert_posterior(result, method, *exact)
    xr.testing.assert_equal(result.x[data.y.notnull()], sb.smooth(model, data.dropna("time"), method, rng=0).x)


@each_of(*ALL)
def test_the_likelihood_forecasts_and_health_are_the_filters(method):
    model, data, _ = coasting()
    smoothed, filtered = (verb(model, data, method, rng=0) for verb in (sb.smooth, sb.run))
    assert list(smoothed.variables) == list(filtered.variables)
    estimates = ["x", "x_sd", "covariance"]
    xr.testing.assert_equal(smoothed.drop_vars(estimates), filtered.drop_vars(estimates))


@each_of(*ALL)
def test_angles_are_smoothed_across_the_cut(method):
    def smoothed(centre):
        prior = sb.Variable(stats.norm(centre, 3), period=360)
        model = walk(prior=prior, q=4.0, noise=sb.Gaussian(sd=3), period={"y": 360})
        return sb.smooth(model, rows((centre + np.array([-3.0, 4, -2, 5]) + 180) % 360 - 180), method, rng=0)

    turned, plain = smoothed(179.0), smoothed(0.0)
    np.testing.assert_allclose(turned.x, (plain.x + 179 + 180) % 360 - 180, atol=2 * tolerance(method))
    np.testing.assert_allclose(turned.x_sd, plain.x_sd, rtol=tolerance(method))


def test_the_unscented_smoother_uses_covariance_weights():
    method = sb.UnscentedKalmanFilter("merwe", alpha=1, beta=2, kappa=0)
    result = sb.smooth(walk(lambda x: x**2, prior=stats.norm(1, 1)), rows([np.nan, 3.0]), method)
    np.testing.assert_allclose([result.x[0], result.x_sd[0] ** 2], [9 / 7, 3 / 7])


@each_of(*ALL)
def test_an_unknown_parameter_has_its_last_estimate_throughout(method):
    model = walk(lambda x, drift: x + drift, q=0.5, parameters={"drift": stats.norm(0.5, 1)})
    result = sb.smooth(model, rows(y := [0.2, 1.5, np.nan, 2.4, 4.1]), method, rng=0)
    F, H = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])
    exact = dense_posterior(F, np.diag([0.5, 0]), H, np.eye(1), [0, 0.5], np.eye(2), np.array(y)[:, None])
    assert_posterior(result.assign(x=xr.concat([result.x, result.drift], "slot").T), method, *exact)


@each_of(*ALL)
def test_a_static_model_has_the_last_posterior_in_every_row(method):
    result = sb.smooth(static(stats.norm(0, 1)), rows([1.0, 1.0, 1.0]), method, rng=0)
    assert_posterior(result, method, np.full((3, 1), 0.75), np.full((3, 1, 1), 0.25))


@pytest.mark.parametrize("declared", [True, False])
def test_particles_match_quadrature_on_a_model_with_two_modes(declared):
    def bend(x):
        return 0.7 * x + np.sin(2 * x)

    y, grid = np.array([1.2, 0.1, np.nan, 2.5, 0.8, 1.9]), np.linspace(-6, 6, 601)
    kernel = stats.norm.pdf(grid, bend(grid)[:, None] + 0.1, 0.5)
    fits = np.where(np.isnan(y[:, None]), 1, stats.norm.pdf(y[:, None], grid**2, 0.7))
    forward, backward = [stats.norm.pdf(grid, 0.3, 1) * fits[0]], [np.ones(601)]
    for early, late in zip(fits[1:], fits[:0:-1], strict=True):
        forward.append(forward[-1] @ kernel * early)
        backward.insert(0, kernel @ (late * backward[0]))
    density = np.array(forward) * backward
    mean, square = (density @ grid**power / density.sum(axis=1) for power in (1, 2))

    transition = (
        sb.Transition(lambda x: bend(x) + 0.1, sb.Gaussian(sd=0.5))
        if declared
        else sb.Transition(sb.vectorized(lambda x, rng: bend(x) + rng.normal(0.1, 0.5, x.shape)))
    )
    sensors = [sb.Sensor("y", lambda x: x**2, sb.Gaussian(sd=0.7))]
    model = sb.Model(state={"x": stats.norm(0.3, 1)}, transition=transition, sensors=sensors)
    result = sb.smooth(model, rows(y), PARTICLES, rng=0)
    assert_posterior(result, PARTICLES, mean[:, None], (square - mean**2)[:, None, None])


def test_the_particles_paths_do_not_dwindle_over_a_long_series():
    model = walk(lambda x: 0.9 * x, q=0.3)
    data = sb.simulate(model, np.arange(300), rng=0)[1]
    result = sb.smooth(model, data, sb.ParticleFilter(2000), rng=0, keep=["members"])
    exact = sb.smooth(model, data, KALMAN)
    assert len(np.unique(result.x_members[0])) > 500
    assert np.sqrt((((result.x - exact.x) / exact.x_sd) ** 2).mean()) < 1 / np.sqrt(2000 / 20)


@each_of(*NONLINEAR)
def test_bounds_hold(method):
    model = walk(prior=sb.Variable(stats.norm(0.5, 0.3), bounds=(0, None)), q=0.2)
    result = sb.smooth(model, rows([0.1, -1.0, -2.0, -1.5, 0.3]), method, rng=0, keep=["quantiles"])
    assert result.x.min() >= 0
    assert result.x_quantiles.min() >= 0


@each_of(UNSCENTED, sb.ParticleFilter(500))
def test_a_series_is_smoothed_alike_alone_in_a_fleet_and_on_dask(method):
    model = walk(lambda x: np.sin(x) + 0.2, q=0.5)
    fleet = xr.Dataset({"y": (("time", "site"), np.random.default_rng(0).normal(size=(30, 3)))})
    fleet = fleet.assign_coords(time=np.arange(30), site=["a", "b", "c"])
    together = sb.smooth(model, fleet, method, rng=0)
    xr.testing.assert_equal(sb.smooth(model, fleet.sel(site=["b"]), method, rng=0), together.sel(site=["b"]))
    lazy = sb.smooth(model, fleet.chunk(time=7, site=2), method, rng=0)
    assert lazy.x.chunks is not None
    xr.testing.assert_equal(lazy.compute(), together)


def test_nile_agrees_with_statsmodels():
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    data = sb.open_observations(DATA / "nile.csv")
    data = data.rename({next(iter(data.data_vars)): "y"})
    peer = UnobservedComponents(data.y.values.astype(float), "llevel")
    peer.ssm.initialize_known(np.zeros(1), np.array([[1e7]]))
    expected = peer.smooth([15099, 1469.1])
    result = sb.smooth(walk(prior=stats.norm(0, 1e7**0.5), q=1469.1, noise=sb.Gaussian(cov=15099)), data, KALMAN)
    np.testing.assert_allclose(result.x, expected.smoothed_state[0], rtol=1e-8)
    np.testing.assert_allclose(result.x_sd**2, expected.smoothed_state_cov[0, 0], rtol=1e-7)


@dataclass(frozen=True)
class Forward(sb.Filter):
    """The random walk's exact filter, on a belief that it changes in place."""

    def start(self, model, rng):
        return [0.0, 1.0]

    def predict(self, belief, model, row, y, rng):
        belief[1] += 1
        return belief

    def update(self, belief, model, row, y, rng):
        belief[:] = (belief[0] + belief[1] * y[0]) / (belief[1] + 1), belief[1] / (belief[1] + 1)
        return belief, 0.0

    def report(self, belief, model, out):
        out.gaussian(belief[:1], [belief[1:]])


class BothWays(Forward):
    def backward(self, filtered, predicted, smoothed, model, row, rng):
        gain = filtered[1] / predicted[1]
        return np.add(filtered, np.subtract(smoothed, predicted) * [gain, gain**2])


def test_a_users_filter_smooths_if_it_defines_backward():
    model, data = walk(q=1.0), rows([1.0, 2.0, 0.5, 3.0], time=[0, 1, 4, 5])
    for lag in (None, 1):
        own, exact = (sb.smooth(model, data, method, lag=lag)[["x", "x_sd"]] for method in (BothWays(), KALMAN))
        xr.testing.assert_allclose(own, exact)
    with pytest.raises(sb.ModelError, match=r"Forward cannot smooth.*backward"):
        sb.smooth(model, data, Forward())


@pytest.mark.parametrize("lag", [-1, 1.5, "2s", True])
def test_a_lag_that_counts_nothing_is_refused(lag):
    with pytest.raises(sb.SeqbayesError, match="whole number"):
        sb.smooth(walk(q=1.0), rows([1.0]), KALMAN, lag=lag)


def test_a_history_too_large_for_memory_is_refused_with_the_way_out():
    with pytest.raises(sb.SeqbayesError, match=r"TB of memory.*lag="):
        sb.smooth(walk(q=1.0, step=1), rows([1.0, 2.0], time=[0, 10**7]), PARTICLES)


RING = sb.Localization({"site": 7.28}, period={"site": 40})


@pytest.mark.parametrize("settings", [(40,), (40, "stochastic", 1.06), (7, "transform", 1.04, RING)], ids=repr)
def test_few_members_smooth_a_chaotic_system_with_an_honest_spread(settings):
    model, method = sb.models.lorenz96(), sb.EnsembleKalmanFilter(*settings)
    truth, data = sb.simulate(model, np.arange(250) * 0.05, rng=0)
    filtered, smoothed = (
        verb(model, data, method, rng=0).isel(time=slice(100, -20)) for verb in (sb.run, sb.smooth)
    )
    before, after = (np.sqrt(((each.x - truth.x) ** 2).mean()) for each in (filtered, smoothed))
    assert after < 0.8 * before
    assert 0.5 < np.sqrt((smoothed.x_sd**2).mean()) / after < 2


@each_of(*GAUSSIAN)
def test_motion_without_noise_that_contracts_is_smoothed_exactly(method):
    """Every state follows from the first, which is a regression on the data. Undoing each step would lose it."""
    problem = random_linear(0, states=5, observed=2, rows=120)
    problem = replace(problem, F=problem.F * [1, 1, 0.3, 0.1, 0.05], Q=np.zeros((5, 5)))
    powers, drifts = [np.eye(5)], [np.zeros(5)]
    for _ in problem.Y[1:]:
        powers.append(problem.F @ powers[-1])
        drifts.append(problem.F @ drifts[-1] + problem.offset)
    precision = np.linalg.inv(problem.P0)
    evidence = precision @ problem.m0
    for power, drift, y in zip(powers, drifts, problem.Y, strict=True):
        seen = ~np.isnan(y)
        weighted = np.linalg.solve(problem.R[np.ix_(seen, seen)], design := problem.H[seen] @ power).T
        precision, evidence = precision + weighted @ design, evidence + weighted @ (y - problem.H @ drift)[seen]
    covariance = np.linalg.inv(precision)
    result = sb.smooth(problem.model, problem.data, method)
    np.testing.assert_allclose(result.x, np.array(powers) @ covariance @ evidence + drifts, rtol=0, atol=1e-11)
    np.testing.assert_allclose(result.covariance[0], covariance, rtol=0, atol=1e-12)
