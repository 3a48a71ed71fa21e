from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from problems import rows
from reference import DATA, kalman_filter
from scipy import optimize, stats
from scripts import run_example

import seqbayes as sb
from seqbayes.tracing.function import Function

KALMAN, POSITIVE, REAL = sb.KalmanFilter(), stats.halfnorm(scale=10), stats.norm(0, 1)
NILE = sb.open_observations(DATA / "nile.csv")
LEVEL = sb.Model(
    state={"level": stats.norm(0, 1e7**0.5)},
    parameters={"q": POSITIVE, "r": POSITIVE},
    transition=sb.Transition(lambda level: level, sb.Gaussian(cov="q")),
    sensors=sb.Sensor("volume", lambda level: level, sb.Gaussian(cov="r")),
)


def static(function, noise=None, **parameters):
    return sb.Model(parameters=parameters, sensors=sb.Sensor("y", function, noise or sb.Gaussian(sd=1)))


def local_level(observed="y", level_noise=POSITIVE, **settings):
    return sb.models.local_level(observed, level_noise=level_noise, sensor_noise=POSITIVE, **settings)


@pytest.mark.parametrize("q", [1e-6, 1e-3, 1e3])
@pytest.mark.parametrize("r", [1e-6, 1e-3, 1e3])
def test_niles_variances_are_found_from_far_off(q, r):
    found = sb.fit(LEVEL, NILE, KALMAN, start={"q": 1469.1 * q, "r": 15099 * r})
    assert found.converged
    assert found.parameters == pytest.approx({"q": 1469.1, "r": 15099}, rel=1e-3)
    assert found.log_likelihood == pytest.approx(-641.585578, abs=1e-5)
    assert sb.run(found.model, NILE, KALMAN).log_likelihood.sum() == pytest.approx(found.log_likelihood)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_unit_changes_no_estimate_and_no_error(unit):
    usual = sb.fit(local_level("volume"), NILE, KALMAN)
    scaled = sb.fit(local_level("volume", start={"level": stats.norm(0, unit * 1e7**0.5)}), NILE * unit, KALMAN)
    np.testing.assert_allclose(scaled.table.iloc[:, :2], unit * usual.table.iloc[:, :2], rtol=1e-3)


def test_pooled_series_with_gaps_agree_with_an_independent_filter_and_optimiser():
    mixing = np.array([[1.0, 0.4], [0.4, 2.0]])
    model = sb.Model(
        state={"x": stats.norm([1, -1], 2)},
        parameters={"rho": stats.uniform(-1, 2), "q": POSITIVE, "drift": REAL},
        transition=sb.Transition(lambda x, rho, drift: rho * x + drift, sb.Gaussian(cov=lambda q: q * mixing)),
        sensors=sb.Sensor("y", lambda x: x[0] + 0.5 * x[1], sb.Gaussian(sd=0.7)),
    )
    truth = {"rho": 0.7, "q": 0.5, "drift": 1.0}
    data = xr.concat([sb.simulate(model, np.arange(30), parameters=truth, rng=seed)[1] for seed in (0, 1)], "site")
    data = data.where(np.random.default_rng(0).random((2, 30)) > 0.2)

    def log_likelihood(point):
        rho, q, drift = point
        settings = (
            rho * np.eye(2),
            q * mixing,
            np.array([[1, 0.5]]),
            0.49 * np.eye(1),
            np.array([1.0, -1]),
            4 * np.eye(2),
        )
        return sum(kalman_filter(*settings, y[:, None], offset=drift).log_likelihoods.sum() for y in data.y.values)

    found = sb.fit(model, data, KALMAN)
    point, covariance = found.table.estimate.to_numpy(), found.covariance.to_numpy()
    assert log_likelihood(point) == pytest.approx(found.log_likelihood)
    # Along any axis of the covariance the slope is nil and the curvature is one.
    for axis in 0.01 * np.linalg.cholesky(covariance).T:
        ahead, behind = (log_likelihood(point + sign * axis) - found.log_likelihood for sign in (1, -1))
        assert abs(ahead - behind) / 0.02 < 1e-3
        assert (ahead + behind) / 0.01**2 == pytest.approx(-1, abs=0.01)


def test_an_ill_conditioned_regression_matches_least_squares():
    year = np.arange(1900.0, 2000)
    y = 3 + 0.02 * year + np.random.default_rng(0).normal(size=100)
    noise = sb.Gaussian(sd="sd")
    model = static(lambda c, t: c[0] * t**2 + c[1] * t + c[2], noise, c=stats.norm([0, 0, 0], 1e-3), sd=POSITIVE)
    found, (expected, unscaled) = sb.fit(model, rows(y, year)), np.polyfit(year, y, 2, cov="unscaled")
    sd = np.std(y - np.polyval(expected, year))
    np.testing.assert_allclose(found.parameters["c"], expected, rtol=1e-4)
    np.testing.assert_allclose(found.standard_errors["c"], sd * np.sqrt(unscaled.diagonal()), rtol=1e-3)
    assert found.standard_errors["sd"] == pytest.approx(sd / np.sqrt(200), rel=1e-3)


def test_thirty_coefficients_match_least_squares():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(100, 30))
    y = design @ np.arange(30) + rng.normal(size=100)
    data = xr.Dataset({"y": ("time", y), "x": (("time", "k"), design)})
    found = sb.fit(
        static(lambda b, x: b @ x, sb.Gaussian(sd="sd"), b=sb.Variable(REAL, dims="k"), sd=POSITIVE), data
    )
    np.testing.assert_allclose(found.parameters["b"], np.linalg.lstsq(design, y)[0], atol=1e-4)
    assert found.model.variables["b"].dims == ("k",)


def test_an_optimum_on_a_bound_is_reached_and_has_no_error():
    y = 5 + np.tile([1.0, -1.0], 50)
    found = sb.fit(local_level(), rows(y), KALMAN)
    assert found.converged
    assert found.parameters == {"level_noise": 0, "sensor_noise": pytest.approx(y.std(ddof=1), rel=1e-4)}
    assert np.isnan(found.standard_errors["level_noise"])
    assert found.standard_errors["sensor_noise"] == pytest.approx(y.std(ddof=1) / np.sqrt(198), rel=1e-3)
    assert "on a bound" in repr(found)
    assert sb.fit(local_level("volume", stats.uniform(5, 15)), NILE, KALMAN).parameters["level_noise"] == 20


def test_a_dispersion_without_limit_gives_poissons_likelihood():
    counts = np.random.default_rng(0).binomial(10, 0.5, 100)
    found = sb.fit(static(lambda mean: mean, sb.NegativeBinomial("k"), mean=POSITIVE, k=POSITIVE), rows(counts))
    assert found.log_likelihood == pytest.approx(stats.poisson(counts.mean()).logpmf(counts).sum(), abs=1e-5)
    assert list(found.table.note) == ["", "on a bound"]


def test_what_the_data_leave_open_is_named():
    model = static(lambda a, b, c, t: a + b + c * (t - 1), a=REAL, b=REAL, c=REAL, unused=POSITIVE)
    with pytest.warns(sb.SeqbayesWarning, match="do not determine a, b, unused$"):
        found = sb.fit(model, rows([1, 2, 4]))
    assert found.standard_errors["c"] == pytest.approx(0.5**0.5, rel=1e-3)


def test_a_ridge_that_bends_is_named_too():
    with pytest.warns(sb.SeqbayesWarning, match="do not determine a, b$"):
        found = sb.fit(static(lambda a, b: a * b, a=REAL, b=REAL), rows([41, 42, 44]))
    assert np.prod(found.table.estimate) == pytest.approx(127 / 3, rel=1e-4)


def test_a_fit_that_is_cut_short_says_so():
    with pytest.warns(sb.SeqbayesWarning, match="did not converge"):
        found = sb.fit(local_level("volume", stats.norm(1e4, 1)), NILE, KALMAN, max_iterations=1)
    assert not found.converged
    assert "NOT converged" in repr(found)


def test_steps_in_the_likelihood_do_not_stop_the_climb():
    model = static(lambda a: a + 0.003 * np.floor(100 * a % 2), a=REAL)
    y = np.random.default_rng(0).normal(7, 1, 100)
    found = sb.fit(model, rows(y))
    assert found.parameters["a"] == pytest.approx(y.mean(), abs=0.02)
    assert found.standard_errors["a"] == pytest.approx(0.1, rel=0.1)


def test_without_transition_noise_each_series_start_is_estimated_too():
    times, starts = np.linspace(0, 3, 12), np.array([[4.0], [9.0]])
    y = starts * np.exp(-0.8 * times) + np.random.default_rng(0).normal(0, 0.1, (2, 12))
    model = sb.Model(
        state={"x": POSITIVE, "double": lambda rate: 2 * rate},
        parameters={"rate": POSITIVE},
        transition=sb.Transition(lambda x, double, dt: (x * np.exp(-double * dt), double)),
        sensors=sb.Sensor("y", lambda x: x, sb.Gaussian(sd=0.1)),
    )
    found = sb.fit(model, xr.Dataset({"y": (("site", "time"), y)}, {"time": times, "site": ["a", "b"]}))
    expected = optimize.least_squares(
        lambda p: (p[:2, None] * np.exp(-2 * p[2] * times) - y).ravel(), [4, 9, 0.4]
    ).x
    np.testing.assert_allclose(found.table.estimate, expected, rtol=1e-4)
    assert found.parameters["x"].sel(site="b") == pytest.approx(expected[1], rel=1e-4)


def test_nothing_is_traced_again_between_evaluations(monkeypatch):
    traced, trace = [], Function._trace
    monkeypatch.setattr(Function, "_trace", lambda self, *rest: traced.append(self.label) or trace(self, *rest))
    assert sb.fit(LEVEL, NILE, KALMAN).evaluations > 20
    assert len(traced) == len(set(traced)) == 4


def test_a_function_that_cannot_be_traced_sees_each_new_value():
    untraceable = sb.Transition(lambda level: level, sb.Gaussian(cov=lambda q: float(q)))
    found = sb.fit(replace(LEVEL, transition=untraceable), NILE, KALMAN)
    assert found.parameters["q"] == pytest.approx(1469.1, rel=1e-3)


def test_the_ferries_agility_is_near_014():
    ferries = run_example("ferries.py")
    model = replace(ferries["model"], parameters={"agility": POSITIVE})
    found = sb.fit(model, ferries["data"], sb.UnscentedKalmanFilter(), series="vessel")
    assert found.parameters["agility"] == pytest.approx(0.14, abs=0.005)


def test_a_particle_filter_finds_the_kalman_filters_maximum():
    exact, found = sb.fit(LEVEL, NILE, KALMAN), sb.fit(LEVEL, NILE, sb.ParticleFilter(1000), rng=0)
    assert found.converged
    assert sb.run(found.model, NILE, KALMAN).log_likelihood.sum() > exact.log_likelihood - 0.1
    assert abs(found.log_likelihood - exact.log_likelihood) < 0.1 + 4 * found.log_likelihood_se
    np.testing.assert_allclose(found.table.standard_error, exact.table.standard_error, rtol=0.3)


def test_oil_volatility_reaches_the_maximum_found_by_quadrature():
    example = run_example("oil_volatility.py")
    mu, rho, sigma = example["found"].parameters.values()
    grid = np.linspace(-3, 7, 300)
    moves = stats.norm(mu + rho * (grid - mu), sigma).pdf(grid[:, None]) * (grid[1] - grid[0])
    belief, total = stats.norm(mu, sigma / np.sqrt(1 - rho**2)).pdf(grid) * (grid[1] - grid[0]), 0.0
    for likelihood in stats.norm(0, np.exp(grid / 2)).pdf(example["data"].change.values[:, None]):
        total += np.log(evidence := belief @ likelihood)
        belief = moves @ (belief * likelihood) / evidence
    assert -2216.556 - 0.2 < total < -2216.555


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (LEVEL, {"start": {"s": 1}}, "estimates only q, r"),
        (LEVEL, {"start": {"q": -1}}, "outside the bounds"),
        (LEVEL, {"start": {"q": [1, 2]}}, "must be 1 number"),
        (LEVEL, {"method": None}, "with a method"),
        (LEVEL, {"data": NILE * np.nan}, "every value of volume is missing"),
        (LEVEL, {"data": NILE.isel(time=[0, 2, 1])}, "time runs backwards"),
        (replace(LEVEL, parameters={"q": 1, "r": 1}), {}, "nothing to estimate"),
        (replace(LEVEL, parameters={"q": stats.poisson(3), "r": 1}), {}, "discrete"),
        (replace(LEVEL, parameters={"q": stats.uniform(-2, 1), "r": 1}), {}, "negative"),
        (replace(LEVEL, sensors=replace(LEVEL.sensors[0], gate=0.99)), {}, "gate="),
    ],
)
def test_a_mistake_is_named(model, keywords, message):
    with pytest.raises(sb.SeqbayesError, match=message):
        sb.fit(model, **{"data": NILE, "method": KALMAN} | keywords)
