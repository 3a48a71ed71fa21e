"""What a model can say: noises, priors, inputs, bounds and angles."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from numpy import nan
from problems import (
    ALL,
    ENSEMBLES,
    KALMAN,
    KALMAN_TYPE,
    NONLINEAR,
    PARTICLES,
    SAMPLING,
    STANDARD,
    UNIT_NOISE,
    UNSCENTED,
    assert_normal,
    each_of,
    rows,
    same,
    static,
    tolerance,
    walk,
)
from reference import LinearProblem, kalman_filter, random_linear
from scipy import sparse, stats

import seqbayes as sb

# Each noise, and the same law from SciPy as a function of m.
NOISES = {
    "Gaussian": (sb.Gaussian(sd=2), lambda m: stats.norm(m, 2)),
    "Gaussian that reads the state": (sb.Gaussian(sd=lambda x: x / 5), lambda m: stats.norm(m, m / 5)),
    "StudentT": (sb.StudentT(5, scale=2), lambda m: stats.t(5, m, 2)),
    "LogNormal": (sb.LogNormal(sd=0.2), lambda m: stats.lognorm(0.2, scale=m)),
    "Poisson": (sb.Poisson(), stats.poisson),
    "NegativeBinomial": (sb.NegativeBinomial(8), lambda m: stats.nbinom(8, 8 / (8 + m))),
}


def by_quadrature(prior, law, ys):
    """The posterior's mean and variance, and the log evidence."""
    x = prior.ppf((np.arange(20_000) + 0.5) / 20_000)
    density = law(x).pmf if hasattr(law(x), "pmf") else law(x).pdf
    weights = np.prod([density(y) for y in ys], axis=0)
    mean = np.average(x, weights=weights)
    return mean, np.average((x - mean) ** 2, weights=weights), np.log(weights.mean())


@each_of(*NONLINEAR)
@pytest.mark.parametrize("name", NOISES)
def test_each_noise_gives_the_posterior_of_quadrature(method, name):
    (noise, law), prior, ys = NOISES[name], stats.norm(20, 2), [23, 19, 24]
    mean, variance, evidence = by_quadrature(prior, law, ys)
    result = sb.run(walk(prior=prior, noise=noise), rows(ys), method, rng=0)
    limit = tolerance(method) if method is PARTICLES else 0.2  # a Gaussian only approximates these
    assert result.x[-1] == pytest.approx(mean, abs=limit * np.sqrt(variance))
    assert result.x_sd[-1] == pytest.approx(np.sqrt(variance), rel=limit)
    assert result.log_likelihood.sum() == pytest.approx(evidence, abs=len(ys) * limit)


@each_of(UNSCENTED, *SAMPLING)  # a tangent misses the bend of a logarithm
@pytest.mark.parametrize("name", NOISES)
def test_each_noise_gives_the_forecast_of_quadrature(method, name):
    (noise, law), prior = NOISES[name], stats.norm(20, 2)
    given = law(prior.ppf((np.arange(2000) + 0.5) / 2000))
    result = sb.run(walk(prior=prior, noise=noise), rows([21]), method, rng=0)
    assert result.y_predicted[0] == pytest.approx(given.mean().mean(), rel=0.005)
    assert result.y_predicted_sd[0] == pytest.approx(np.sqrt(given.var().mean() + given.mean().var()), rel=0.02)


@pytest.mark.parametrize("name", NOISES)
def test_each_noise_is_simulated_from_its_law(name):
    noise, law = NOISES[name]
    y = sb.simulate(walk(prior=20.0, noise=noise), 20_000, rng=0)[1].y.values
    levels = law(20.0).ppf([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
    np.testing.assert_allclose((y[:, None] <= levels).mean(axis=0), law(20.0).cdf(levels), atol=2 / np.sqrt(len(y)))


@each_of(*NONLINEAR)
@pytest.mark.parametrize("name", NOISES)
def test_each_noise_can_drive_a_transition(method, name):
    noise, law = NOISES[name]
    model = sb.Model({"x": 20.0}, {}, sb.Transition(same, noise), [sb.Sensor("y", same, UNIT_NOISE)])
    result = sb.run(model, rows([nan, nan]), method, rng=0).isel(time=1)
    limit = 5 / np.sqrt(400) if method in ENSEMBLES else 0.05
    assert result.x == pytest.approx(law(20.0).mean(), abs=limit * law(20.0).std())
    assert result.x_sd == pytest.approx(law(20.0).std(), rel=limit)


@each_of(*ALL)
def test_student_noise_resists_an_outlier(method):
    result = sb.run(walk(q=0.01, noise=sb.StudentT(3)), rows([0.1, -0.2, 500, 0.1]), method, rng=0)
    assert abs(result.x).max() < 0.2


@each_of(*ALL)
def test_log_normal_noise_is_exact_on_the_logarithm(method):
    result = sb.run(walk(see=lambda x: np.exp(x), noise=sb.LogNormal(sd=1)), rows([np.e]), method, rng=0)
    assert_normal(result, method, 0.5, 0.5)
    exact = stats.lognorm(np.sqrt(2)).logpdf(np.e)
    assert result.log_likelihood[0] == pytest.approx(exact, abs=tolerance(method))


def test_a_sensor_may_give_its_own_likelihood_to_particles_alone():
    sensor = sb.Sensor("y", log_likelihood=lambda x, observed: stats.laplace.logpdf(observed, x))
    model = sb.Model(parameters={"x": STANDARD}, sensors=[sensor])
    method = sb.ParticleFilter(2000)
    mean, variance, _ = by_quadrature(STANDARD, stats.laplace, [1.5])
    assert_normal(sb.run(model, rows([1.5]), method, rng=0), method, mean, variance)
    for method in KALMAN_TYPE:
        with pytest.raises(sb.ModelError, match="ParticleFilter"):
            sb.run(model, rows([1.5]), method)


@each_of(*KALMAN_TYPE)
def test_kalman_type_methods_refuse_an_unknown_that_only_a_noise_reads(method):
    model = walk(noise=sb.Gaussian(sd="width"), parameters={"width": stats.lognorm(1)})
    with pytest.raises(sb.ModelError, match=r"width.*ParticleFilter"):
        sb.run(model, rows([1]), method)


@pytest.mark.parametrize("see", [lambda x: x**2, lambda x: x if x < 50 else 50.0, lambda x: abs(x)])
def test_the_kalman_filter_refuses_a_curve(see):
    with pytest.raises(sb.ModelError, match=r"sensor of y.*UnscentedKalmanFilter"):
        sb.run(walk(see=see), rows([1]), KALMAN)


@each_of(*NONLINEAR)
@pytest.mark.parametrize(
    "prior",
    [stats.gamma(9, scale=0.1), stats.beta(4, 3), stats.uniform(0, 2), stats.t(6, 1, 0.3)],
    ids=lambda prior: prior.dist.name,
)
def test_a_parameter_is_learnt_within_its_priors_support(method, prior):
    ys = [0.9, 0.5, 0.8, 0.6]
    mean, variance, _ = by_quadrature(prior, lambda m: stats.norm(m, 0.3), ys)
    result = sb.run(static(prior, noise=sb.Gaussian(sd=0.3)), rows(ys), method, rng=0, keep=["sd", "quantiles"])
    limit = tolerance(method) if method is PARTICLES else 0.25
    assert result.x[-1] == pytest.approx(mean, abs=limit * np.sqrt(variance))
    assert result.x_sd[-1] == pytest.approx(np.sqrt(variance), rel=limit)
    assert (prior.pdf(result.x_quantiles) > 0).all()


@each_of(*ALL)
def test_a_parameter_is_learnt_with_the_state(method):
    y = np.array([0.3, 1.2, nan, 2.9, 4.4])
    model = walk(lambda x, drift: x + drift, q=0.5, parameters={"drift": stats.norm(0.5, 1)})
    exact = kalman_filter([[1, 1], [0, 1]], np.diag([0.5, 0]), [[1, 0]], [[1]], [0, 0.5], np.eye(2), y[:, None])
    result = sb.run(model, rows(y), method, rng=0)
    assert_normal(result, method, exact.means[:, 1], exact.sds[:, 1] ** 2, "drift")
    assert list(result.unknown.values) == ["x", "drift"]


@each_of(*ALL)
def test_a_states_prior_may_be_a_function_of_parameters_and_inputs(method):
    model = walk(
        prior=lambda mu, width, base: stats.norm(mu + base, width), parameters={"mu": stats.norm(1, 3), "width": 4}
    )
    result = sb.run(model, rows([nan, nan], base=[10, 99]), method, rng=0).isel(time=0)
    assert_normal(result, method, 11, 25)
    np.testing.assert_allclose(result.covariance, [[25, 9], [9, 9]], rtol=tolerance(method))


@each_of(*ALL)
def test_a_number_is_a_known_start(method):
    result = sb.run(walk(prior=3, q=1), rows([0, 5]), method, rng=0)
    np.testing.assert_allclose([result.x[0], result.x_sd[0]], [3, 0], atol=1e-9)
    assert_normal(result.isel(time=1), method, 4, 0.5)


@each_of(*ALL)
@pytest.mark.parametrize("setting", [2.0, "two", "column", lambda two: two, lambda column, t: column + 0 * t])
def test_a_setting_is_a_constant_a_name_or_a_function(method, setting):
    model = walk(see=sb.Linear(setting, offset=setting), noise=sb.Gaussian(sd=setting), parameters={"two": 2})
    assert_normal(sb.run(model, rows([4], column=[2.0]), method, rng=0), method, 0.5, 0.5)


@each_of(*ALL)
def test_a_transition_sees_the_last_input_at_its_start(method):
    data = rows([nan] * 5, push=[1, nan, 10, 100, 1000])
    result = sb.run(walk(lambda x, push: x + push), data, method, rng=0)
    assert_normal(result, method, np.array([0, 1, 2, 12, 112]), 1)


@each_of(*ALL)
def test_a_sensor_without_its_input_is_missing_with_one_warning(method):
    data = rows([11, 50, 50, 21], bias=[10, nan, nan, 20])
    with pytest.warns(sb.SeqbayesWarning, match="2 observed values") as warnings:
        result = sb.run(walk(see=lambda x, bias: x + bias), data, method, rng=0)
    assert len(warnings) == 1
    assert_normal(result.isel(time=-1), method, 2 / 3, 1 / 3)


@each_of(*KALMAN_TYPE)
def test_an_input_may_be_text(method):
    noise = sb.Gaussian(sd=lambda quality: {"good": 1, "poor": 2}[quality])
    model = walk(see=lambda x, quality: x if quality == "good" else x + 1, noise=noise)
    result = sb.run(model, rows([1, 4], quality=["good", "poor"]), method, rng=0)
    assert_normal(result.isel(time=-1), method, 1.75 / 2.25, 1 / 2.25)


def test_a_default_argument_stands_only_where_the_name_is_unknown():
    model = walk(see=lambda x, bias=5: x + bias)
    assert sb.run(model, rows([7]), KALMAN).x[0] == pytest.approx(1)
    assert sb.run(model, rows([7], bias=[1]), KALMAN).x[0] == pytest.approx(3)


@each_of(*SAMPLING)
def test_a_simulator_may_draw_its_own_noise(method):
    model = walk(sb.vectorized(lambda x, rng: x + rng.normal(size=x.shape)))
    result = sb.run(model, rows([nan, 1]), method, rng=0).isel(time=-1)
    np.testing.assert_allclose([result.x, result.x_sd**2], 2 / 3, atol=0.1)
    with pytest.raises(sb.ModelError, match="random"):
        sb.run(model, rows([nan, 1]), UNSCENTED)


@each_of(*NONLINEAR)
def test_a_state_keeps_to_its_bounds(method):
    model = walk(lambda x: x - 1, prior=sb.Variable(stats.norm(1, 1), bounds=(0, 2)), q=1)
    result = sb.run(model, rows([nan, -2, nan, -1, 4, 4, 4]), method, rng=0, keep=["quantiles"])
    for values in (result.x, result.x_quantiles):
        assert 0 <= values.min() <= values.max() <= 2


@each_of(*ALL)
def test_an_angle_goes_round_and_is_reported_about_zero(method):
    turned = 10 + 100.0 * np.arange(9)
    model = walk(lambda x: x + 100, prior=sb.Variable(stats.norm(10, 1), period=360), q=1, period=360)
    result = sb.run(model, rows((turned + 1) % 360), method, rng=0)
    exact = kalman_filter([[1]], [[1]], [[1]], [[1]], [10], [[1]], turned[:, None] + 1, offset=100)
    assert_normal(result, method, (exact.means[:, 0] + 180) % 360 - 180, exact.sds[:, 0] ** 2)


@each_of(*ALL)
def test_several_sensors_are_one_with_independent_noise(method):
    sensors = [sb.Sensor("y", same, UNIT_NOISE), sb.Sensor("z", lambda x: 2 * x, sb.Gaussian(sd=3))]
    model = sb.Model({"x": STANDARD}, {}, sb.Transition(same, UNIT_NOISE), sensors)
    Y = np.array([[1, 2], [nan, 3], [2, nan], [1, 0]])
    exact = kalman_filter([[1]], [[1]], [[1], [2]], np.diag([1, 9]), [0], [[1]], Y)
    result = sb.run(model, rows(Y[:, 0], z=Y[:, 1]), method, rng=0)
    assert_normal(result, method, exact.means[:, 0], exact.sds[:, 0] ** 2)
    np.testing.assert_allclose(result.log_likelihood, exact.log_likelihoods, atol=tolerance(method))
    np.testing.assert_allclose(result.z_predicted_sd, exact.predicted_sds[:, 1], rtol=tolerance(method))


@each_of(*ALL)
def test_an_array_variable_carries_its_dimensions_and_units(method):
    coords = {"site": ["a", "b"], "depth": [1, 5, 10]}
    model = walk(prior=sb.Variable(STANDARD, coords=coords, units="K"), q=np.eye(6))
    y = np.arange(6.0).reshape(2, 3) / 5
    data = xr.Dataset({"y": (("depth", "time", "site"), y.T[:, None])}, {"time": [0], **coords})
    result = sb.run(model, data, method, rng=0)
    assert result.x.dims == ("time", "site", "depth")
    assert result.x.units == result.x_sd.units == "K"
    assert_normal(result, method, y / 2, 0.5)


@each_of(*NONLINEAR)
def test_a_log_normal_sensor_may_forecast_zero_where_it_observes_nothing(method):
    model = walk(see=lambda x, t: t * np.exp(x), noise=sb.LogNormal(sd=1))
    result = sb.run(model, rows([nan, np.e]), method, rng=0)
    assert result.y_predicted[0] == pytest.approx(0)
    assert_normal(result.isel(time=1), method, 0.5, 0.5)
    with pytest.raises(sb.ModelError, match="positive"):
        sb.run(model, rows([1, 1]), method, rng=0)


@pytest.mark.parametrize(
    ("prior", "mean", "variance"),
    [
        (lambda: stats.rv_histogram(([1, 3], [0, 1, 2])), 1.25, 13 / 48),
        (lambda: stats.rv_discrete(values=([0, 4], [0.75, 0.25])), 1, 3),
        (lambda: stats.Normal(mu=1, sigma=2), 1, 4),
        (lambda: stats.Uniform(a=1, b=4), 2.5, 0.75),
        (lambda: stats.Mixture([stats.Normal(mu=-1), stats.Normal(mu=3)]), 1, 5),
    ],
    ids=["histogram", "table", "Normal", "Uniform", "Mixture"],
)
@each_of(UNSCENTED, sb.ParticleFilter(4000))
def test_a_prior_may_be_one_of_scipys_that_need_no_freezing(method, prior, mean, variance):
    assert_normal(sb.run(walk(prior=prior()), rows([nan]), method, rng=0), method, mean, variance)


@pytest.mark.parametrize("size", [3, 160])
def test_a_matrix_may_be_sparse(size):
    F = sparse.diags_array([0.5, 0.2], offsets=[0, 1], shape=(size, size))
    H, eye, Y = np.eye(size)[:2], np.eye(size), np.array([[1.0, 2], [3, 1]])
    problem = LinearProblem(F.toarray(), eye, H, np.eye(2), np.ones(size), eye, Y)
    model = replace(problem.model, transition=sb.Transition(sb.Linear(F), UNIT_NOISE))
    np.testing.assert_allclose(sb.run(model, problem.data, KALMAN).x, problem.exact.means)


def test_labels_in_another_order_than_a_variables_are_refused():
    model = walk(prior=sb.Variable(stats.norm([0, 100], 1), coords={"site": ["a", "b"]}), q=np.eye(2))
    data = xr.Dataset({"y": (("time", "site"), [[102.0, 2]])}, {"time": [0], "site": ["b", "a"]})
    with pytest.raises(sb.DataError, match=r"site.*'b' 'a'.*'a' 'b'"):
        sb.run(model, data, KALMAN)


@each_of(*ALL)
def test_a_model_and_a_method_survive_pickling(method):
    problem = random_linear(0, rows=3)
    model = replace(problem.model, parameters={"unused": stats.norm(1, 2)})
    expected = sb.run(model, problem.data, method, rng=0)
    model, method = pickle.loads(pickle.dumps((model, method)))
    assert sb.run(model, problem.data, method, rng=0).identical(expected)


def test_a_model_and_a_method_show_what_was_written():
    model = walk(prior=sb.Variable(stats.gamma(2, scale=3), units="m"), q=np.eye(9), parameters={"gain": 0.5})
    assert repr(model).splitlines() == [
        "<seqbayes.Model>",
        "  state:",
        "    x: Variable(prior=gamma(2, scale=3), units='m')",
        "  parameters:",
        "    gain: 0.5",
        "  transition:",
        "    Transition(function=same(x), noise=Gaussian(cov=<array of shape (9, 9)>))",
        "  sensors:",
        "    Sensor(names=['y'], function=same(x), noise=Gaussian(sd=1))",
    ]
    assert repr(sb.UnscentedKalmanFilter(iterations=1)) == "UnscentedKalmanFilter(spread='cubature', iterations=1)"
