"""Inputs on which filters commonly give a wrong number and no error."""

import numpy as np
import pytest
from numpy import nan
from problems import (
    ALL,
    GAUSSIAN,
    KALMAN_TYPE,
    NONLINEAR,
    PARTICLES,
    SAMPLING,
    assert_normal,
    each_of,
    rows,
    same,
    static,
    tolerance,
    walk,
)
from reference import LinearProblem, random_linear
from scipy import stats

import seqbayes as sb

SCHEMES = ("systematic", "stratified", "residual", "multinomial")


def last(model, data, method, **options):
    return sb.run(model, data, method, rng=0, **options).isel(time=-1)


@each_of(*ALL)
def test_process_noise_reaches_the_next_update(method):
    assert_normal(last(walk(q=1), rows([nan, 1]), method), method, 2 / 3, 2 / 3)


@each_of(*ALL)
def test_two_rows_at_one_time_are_two_updates_and_no_prediction(method):
    assert_normal(last(walk(q=5), rows([1, 1], time=[0, 0]), method), method, 2 / 3, 1 / 3)


@each_of(*ALL)
def test_a_prediction_that_changes_nothing_keeps_a_full_covariance(method):
    P = np.array([[4.0, 3], [3, 9]])
    problem = LinearProblem(np.eye(2), np.zeros((2, 2)), np.eye(2), np.eye(2), [1, 2], P, np.full((2, 2), nan))
    np.testing.assert_allclose(last(problem.model, problem.data, method).covariance, P, rtol=tolerance(method))


@each_of(*KALMAN_TYPE)
def test_an_exact_sensor_leaves_no_variance(method):
    result = sb.run(walk(q=1, noise=sb.Gaussian(sd=0)), rows([2, nan]), method, rng=0)
    np.testing.assert_allclose([result.x, result.x_sd], [[2, 2], [0, 1]], atol=1e-5)
    assert result.log_likelihood[0] == pytest.approx(stats.norm.logpdf(2), abs=1e-5)


def test_particles_refuse_an_exact_sensor():
    with pytest.raises(sb.ModelError, match="sensor of y"):
        sb.run(walk(q=1, noise=sb.Gaussian(sd=0)), rows([2, nan]), PARTICLES)


def test_van_der_merwes_covariance_has_its_own_centre_weight():
    method = sb.UnscentedKalmanFilter(alpha=1, beta=2, kappa=0)
    assert_normal(last(walk(lambda x: x**2), rows([nan, nan]), method), method, 1, 2)


@each_of(*ALL)
def test_an_angle_is_updated_across_the_cut(method):
    model = walk(prior=sb.Variable(stats.norm(179, 2), period=360), noise=sb.Gaussian(sd=2), period=360)
    result = last(model, rows([-177]), method)
    assert_normal(result, method, -179, 2)
    assert result.log_likelihood == pytest.approx(stats.norm.logpdf(4, 0, np.sqrt(8)), abs=tolerance(method))
    assert result.y_predicted == pytest.approx(179, abs=2 * tolerance(method))


@each_of(*ALL)
def test_a_random_walk_and_one_that_drifts_with_time(method):
    result = sb.run(walk(q=1), rows([1, 2, 3]), method, rng=0)
    assert_normal(result, method, np.array([0.5, 1.4, 31 / 13]), np.array([0.5, 0.6, 8 / 13]))
    assert_normal(last(walk(lambda x, t: x + t, q=1), rows([1, 2, 3]), method), method, 36 / 13, 8 / 13)


@each_of(*ALL)
def test_later_rows_do_not_change_earlier_ones(method):
    model, data = walk(lambda x, t: x + t, q=1), rows([1, 2, 3, 7, nan, 15])
    whole, part = (sb.run(model, each, method, rng=0) for each in (data, data.isel(time=slice(3))))
    assert whole.isel(time=slice(3)).equals(part)


@each_of(*ALL)
def test_one_missing_value_does_not_discard_its_row(method):
    eye = np.eye(2)
    problem = LinearProblem(eye, 0 * eye, eye, eye, np.zeros(2), eye, np.array([[1, nan]]))
    result = last(problem.model, problem.data, method)
    assert_normal(result, method, np.array([0.5, 0]), np.array([0.5, 1]))
    assert result.log_likelihood == pytest.approx(-1.515512, abs=1e-6 + tolerance(method))


@each_of(*ALL)
def test_missing_rows_leave_nothing_behind(method):
    assert_normal(last(walk(q=1), rows([nan, nan, 1]), method), method, 0.75, 0.75)


@each_of(*ALL, sb.ParticleFilter(40_000, "bootstrap", resample_below=0))
def test_weights_are_multiplied(method):
    assert_normal(last(walk(), rows([1, 1, 1]), method), method, 0.75, 0.25)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_resampled_particles_match_their_weights(scheme):
    model = sb.Model(
        {"x": stats.randint(0, 4)},
        transition=sb.Transition(same),
        sensors=[sb.Sensor("y", log_likelihood=lambda x, observed: np.log(0.1 * (x + 1)))],
    )
    method = sb.ParticleFilter(40_000, resampling=scheme, resample_below=1)
    result = last(model, rows([0, nan]), method, keep=["sd", "members"])
    assert_normal(result, method, 2, 1)
    np.testing.assert_allclose(result.weight, 1 / 40_000)
    assert set(result.x_members.values) == {0, 1, 2, 3}


def test_tiny_likelihoods_are_not_floored():
    method = sb.ParticleFilter(40_000, "bootstrap")
    result = last(static(stats.bernoulli(0.5)), rows([60]), method)
    assert result.log_likelihood == pytest.approx(-1742.112086, abs=5 / np.sqrt(40_000))


@each_of(*NONLINEAR)
def test_a_rate_stays_positive(method):
    model = static(stats.gamma(1, scale=0.01), noise=sb.Poisson())
    result = sb.run(model, rows([0, 0, 1]), method, rng=0, keep=["sd", "quantiles"])
    assert (result.x_quantiles > 0).all()
    if method is PARTICLES:
        assert_normal(result.isel(time=-1), method, 2 / 103, 2 / 103**2)


@pytest.mark.parametrize("kind", [type(method) for method in SAMPLING])
@pytest.mark.parametrize("declare", [same, sb.vectorized])
def test_members_are_not_taken_for_components(kind, declare):
    A = np.array([[1.0, 2, 0], [0, 1, 3], [-1, 0, 1]])
    model = sb.Model(
        {"x": stats.norm([1, 2, 3], 1)},
        transition=sb.Transition(declare(lambda x: A @ x)),
        sensors=[sb.Sensor("y", lambda x: x[0], sb.Gaussian(sd=1))],
    )
    members = sb.run(model, rows([nan, nan]), kind(3), rng=0, keep=["members"]).x_members.values
    np.testing.assert_allclose(members[1], A @ members[0])


def failing(count):
    """A sensor that returns NaN for the `count` largest of the points that it is given."""

    @sb.vectorized
    def see(x):
        return np.where(x > stats.norm.isf(count / 10), nan, x)

    return see


@each_of(*SAMPLING)
def test_a_few_failed_members_are_counted(method):
    with pytest.warns(sb.SeqbayesWarning, match="sensor of y"):
        result = last(walk(see=failing(1)), rows([-1]), method)
    assert result.failed > 0
    assert -1 < result.x < -0.4


@each_of(*NONLINEAR)
@pytest.mark.parametrize("count", [9, 10])
def test_mostly_failed_members_are_an_error(method, count):
    with pytest.raises(sb.ModelError, match="sensor of y"):
        last(walk(see=failing(count)), rows([-1]), method)


@each_of(*NONLINEAR)
def test_an_upper_bound_mirrors_a_lower_one(method):
    above = last(static(sb.Variable(stats.norm(1, 1), bounds=(0, None))), rows([0.2, 0.4]), method)
    below = last(static(sb.Variable(stats.norm(-1, 1), bounds=(None, 0))), rows([-0.2, -0.4]), method)
    limit = 1e-6 if method in GAUSSIAN else 0.03
    np.testing.assert_allclose([below.x, below.x_sd], [-above.x, above.x_sd], atol=limit)
    exact = stats.truncnorm(-1.6 / np.sqrt(3), np.inf, 1.6 / 3, 1 / np.sqrt(3))
    assert above.x == pytest.approx(exact.mean(), abs=exact.std() * (0.05 if method is PARTICLES else 0.25))


@each_of(*(type(method)() for method in ALL))
def test_a_vague_prior_does_not_collapse_the_defaults(method):
    result = last(walk(prior=stats.norm(0, 1e4)), rows([1]), method)
    assert_normal(result, method, 1e8 / (1e8 + 1), 1e8 / (1e8 + 1))
    assert result.log_likelihood == pytest.approx(stats.norm.logpdf(1, 0, 1e4), abs=1e-6 + tolerance(method))


def test_every_option_changes_the_result():
    methods = [
        sb.UnscentedKalmanFilter(),
        sb.UnscentedKalmanFilter(iterations=1),
        *(sb.UnscentedKalmanFilter(spread) for spread in ("julier", "merwe", "modified", 1.3)),
        *(sb.UnscentedKalmanFilter("merwe", **{name: 1.5}) for name in ("alpha", "beta", "kappa")),
        sb.UnscentedKalmanFilter("julier", kappa=1),
        sb.EnsembleKalmanInversion(20),
        sb.EnsembleKalmanInversion(21),
        *(sb.ParticleFilter(2000, resampling=scheme) for scheme in SCHEMES),
        sb.ParticleFilter(2001),
        sb.ParticleFilter(2000, "bootstrap"),
        sb.ParticleFilter(2000, resample_below=0.01),
    ]
    model = walk(lambda x: x + np.sin(x), lambda x: x + x**3 / 10, q=1, noise=sb.Gaussian(sd=0.3))
    means = {float(last(model, rows([1, 4, 4, 5]), method).x) for method in methods}
    assert len(means) == len(methods)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: sb.UnscentedKalmanFilter("cubature", alpha=1), "alpha"),
        (lambda: sb.UnscentedKalmanFilter("julier", beta=1), "beta"),
        (lambda: sb.UnscentedKalmanFilter("widest"), "spread"),
        (lambda: sb.UnscentedKalmanFilter(iterations=0), "iterations"),
        (lambda: sb.ParticleFilter(10.5), "particles"),
        (lambda: sb.ParticleFilter(proposal="best"), "proposal"),
        (lambda: sb.ParticleFilter(resampling="even"), "resampling"),
        (lambda: sb.ParticleFilter(resample_below=500), "resample_below"),
        (lambda: sb.EnsembleKalmanInversion(1), "members"),
    ],
)
def test_a_meaningless_option_is_refused(make, named):
    with pytest.raises(sb.ModelError, match=named):
        make()


@each_of(*ALL)
def test_a_run_changes_neither_its_data_nor_global_randomness(method):
    problem = random_linear(0, rows=4)
    data, before = problem.data, np.random.get_bit_generator().state["state"]["pos"]
    untouched = data.copy(deep=True)
    sb.run(problem.model, data, method, rng=0)
    assert data.identical(untouched)
    assert np.random.get_bit_generator().state["state"]["pos"] == before


@pytest.mark.parametrize("others", [0, 1, 2])
@pytest.mark.parametrize("method", GAUSSIAN[1:])
def test_an_exact_sensor_that_curves_gives_the_state_itself(method, others):
    truth = np.random.default_rng(0).normal(0, 5, 300)
    parameters = {f"idle{k}": stats.norm(0, 1) for k in range(others)}
    model = walk(
        lambda x: 0 * x, lambda x: x + 0.1 * np.tanh(x), q=25.0, noise=sb.Gaussian(sd=0), parameters=parameters
    )
    result = sb.run(model, rows(truth + 0.1 * np.tanh(truth)), method)
    np.testing.assert_allclose(result.x, truth, rtol=0, atol=1e-5)
    assert result.x_sd.max() < 1e-4
