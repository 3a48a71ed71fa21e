import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy import integrate, stats

import seqbayes as sb
from seqbayes import models

DATA = Path(__file__).parents[1] / "data"
PRIOR = stats.uniform(0.5, 0.4)
TIMES = xr.Dataset({"price": ("time", np.cos(np.arange(20.0)))}, {"time": 0.05 * np.arange(20)})

READY = [
    (models.local_level, {}, ["level_noise", "sensor_noise"]),
    (models.trend_with_season, {"period": 7.5}, ["level_noise", "slope_noise", "season_noise", "sensor_noise"]),
    (models.drifting_regression, {"observed": "y", "regressors": "price"}, ["coefficient_noise", "sensor_noise"]),
    (models.constant_velocity, {}, ["agility", "sensor_noise"]),
    (models.constant_velocity, {"observed": "height"}, ["agility"]),
    (models.coordinated_turn, {}, ["agility", "turn_agility", "sensor_noise"]),
    (models.stochastic_volatility, {}, ["mu", "rho", "sigma"]),
    (models.lorenz63, {}, ["sigma", "rho", "beta", "diffusion", "sensor_noise"]),
    (models.lorenz96, {"sites": 5}, ["forcing", "diffusion", "sensor_noise"]),
]


@pytest.mark.filterwarnings("ignore::seqbayes.SeqbayesWarning")  # few particles for so many unknowns
@pytest.mark.parametrize("with_priors", [False, True])
@pytest.mark.parametrize(("make", "options", "settings"), READY)
def test_every_model_traces_with_numbers_and_with_priors(make, options, settings, with_priors):
    model = make(**options, **dict.fromkeys(settings if with_priors else (), PRIOR))
    _, data = sb.simulate(model, TIMES, rng=0)
    result = sb.run(model, data.isel(time=slice(3)), sb.ParticleFilter(200, proposal="bootstrap"), rng=0)
    assert set(json.loads(result.functions).values()) <= {"traced", "constant"}
    assert all((name in result) == with_priors for name in settings)


def test_the_local_level_gives_the_known_answer_for_the_nile():
    model = models.local_level("volume", level_noise=1469.1**0.5, sensor_noise=15099**0.5)
    result = sb.run(model, sb.open_observations(DATA / "nile.csv"), sb.KalmanFilter())
    assert float(result.log_likelihood.sum()) == pytest.approx(-641.585578)
    assert float(result.level[-1]) == pytest.approx(798.37029)


def test_a_trend_and_a_season_of_no_whole_period_are_told_apart():
    steps = np.arange(60)
    season = 2 * np.sin(2 * np.pi * steps / 7.5) + np.cos(4 * np.pi * steps / 7.5 + 1)
    model = models.trend_with_season(period=7.5, level_noise=0, slope_noise=0, season_noise=0, sensor_noise=0.01)
    result = sb.run(model, xr.Dataset({"y": ("time", 3 + steps / 2 + season)}, {"time": steps}), sb.KalmanFilter())
    np.testing.assert_allclose(result.season.sum("harmonic")[10:], season[10:], atol=1e-6)
    np.testing.assert_allclose(result.slope[10:], 0.5, atol=1e-6)


def test_regression_without_drift_is_least_squares():
    a, b, y = np.random.default_rng(0).normal(1, 1, (3, 30))
    data = xr.Dataset({"a": ("time", a), "b": ("time", b), "y": ("time", y)}, {"time": range(30)})
    result = sb.run(models.drifting_regression("y", ["b", "a"], coefficient_noise=0), data, sb.KalmanFilter())
    expected = np.linalg.lstsq(np.column_stack([np.ones(30), a, b]), y)[0]
    np.testing.assert_allclose(result.coefficient.sel(regressor=["intercept", "a", "b"])[-1], expected, atol=1e-6)


def test_constant_velocity_spreads_as_integrated_white_noise():
    model = models.constant_velocity("x", agility=0.3, start={"x": 1.0, "v_x": 2.0})
    data = xr.Dataset({"x": ("time", [1.0, np.nan])}, {"time": [0.0, 4.0]})
    end = sb.run(model, data, sb.KalmanFilter()).isel(time=-1)
    assert float(end.x) == pytest.approx(9)
    np.testing.assert_allclose(end.covariance, 0.3 * np.array([[64 / 3, 8], [8, 4]]))


@pytest.mark.parametrize(("rate", "end"), [(0.1, (20, 20, 0, 2)), (0.0, (10 * np.pi, 0, 2, 0))])
def test_a_coordinated_turn_follows_its_circle_or_goes_straight(rate, end):
    start = {"east": 0, "north": 0, "v_east": 2, "v_north": 0, "turn_rate": rate}
    truth, _ = sb.simulate(models.coordinated_turn(agility=0, turn_agility=0, start=start), [0, 1, 5 * np.pi])
    np.testing.assert_allclose(truth[["east", "north", "v_east", "v_north"]].to_dataarray()[:, -1], end, atol=1e-12)


def test_stochastic_volatility_gives_the_known_likelihood_for_oil():
    price = sb.open_observations(DATA / "wti.csv").price.dropna("time")
    returns = (100 * np.log(price).diff("time"))[-1000:].to_dataset(name="y")
    result = sb.run(models.stochastic_volatility(mu=1.4), returns, sb.ParticleFilter(5_000), rng=0)
    assert float(result.log_likelihood.sum()) == pytest.approx(-2217.3795, abs=1)


def test_the_lorenz_models_follow_their_equations():
    def convection(_, u):
        return [10 * (u[1] - u[0]), 28 * u[0] - u[1] - u[0] * u[2], u[0] * u[1] - 8 / 3 * u[2]]

    def ring(_, x):
        return [(x[(i + 1) % 6] - x[i - 2]) * x[i - 1] - x[i] + 8 for i in range(6)]

    truth, _ = sb.simulate(models.lorenz63(start={"x": 1, "y": 2, "z": 20}), [0, 0.25])
    expected = integrate.solve_ivp(convection, (0, 0.25), [1, 2, 20], rtol=1e-10).y[:, -1]
    np.testing.assert_allclose(truth.to_dataarray()[:, -1], expected, rtol=1e-4)
    truth, data = sb.simulate(models.lorenz96(sites=6, start={"x": np.arange(6.0)}), [0, 0.25])
    expected = integrate.solve_ivp(ring, (0, 0.25), np.arange(6.0), rtol=1e-10).y[:, -1]
    np.testing.assert_allclose(truth.x[-1], expected, atol=1e-2)
    assert truth.x.dims == data.y.dims == ("time", "site")


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (models.local_level, {"start": {"height": 0}}, "some of level"),
        (models.local_level, {"start": 3.0}, "some of level"),
        (models.trend_with_season, {"period": 4, "harmonics": 3}, "half of it"),
        (models.trend_with_season, {"period": "year"}, "number of steps"),
        (models.lorenz96, {"sites": 3}, "from 4 up"),
    ],
)
def test_mistaken_settings_are_refused(make, options, words):
    with pytest.raises(sb.ModelError, match=words):
        make(**options)


def assert_same_filter(result, peer, name):
    np.testing.assert_allclose(result.level, peer.filtered_state[0], rtol=1e-8)
    np.testing.assert_allclose(result.level_sd**2, peer.filtered_state_cov[0, 0], rtol=1e-6)
    np.testing.assert_allclose(result.log_likelihood, peer.llf_obs, atol=1e-6)
    np.testing.assert_allclose(result[f"{name}_predicted"], peer.forecasts[0], rtol=1e-8)
    np.testing.assert_allclose(result[f"{name}_predicted_sd"] ** 2, peer.forecasts_error_cov[0, 0], rtol=1e-6)


@pytest.mark.parametrize("method", [sb.KalmanFilter(), sb.UnscentedKalmanFilter()], ids=["kalman", "unscented"])
def test_the_filter_agrees_with_statsmodels_on_the_nile(method):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    nile = sb.open_observations(DATA / "nile.csv")
    peer = UnobservedComponents(nile.volume.values.astype(float), "local level", loglikelihood_burn=0, tolerance=0)
    peer.ssm.initialize_known(np.zeros(1), 1e7 * np.eye(1))
    model = models.local_level("volume", level_noise=1469.1**0.5, sensor_noise=15099**0.5)
    assert_same_filter(sb.run(model, nile, method), peer.filter([15099, 1469.1]), "volume")


@pytest.mark.parametrize("method", [sb.KalmanFilter(), sb.UnscentedKalmanFilter()], ids=["kalman", "unscented"])
def test_filter_and_smoother_agree_with_statsmodels_on_co2_with_its_gaps(method):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    data, year = sb.open_observations(DATA / "co2.csv"), 365.25 / 7
    assert data.co2.isnull().any()
    noises = {"sensor_noise": 0.3, "level_noise": 0.1, "slope_noise": 0.001, "season_noise": 0.005}
    start = dict.fromkeys(["slope", "season", "season_ahead"], stats.norm(0, 3)) | {"level": stats.norm(315, 3)}
    model = models.trend_with_season("co2", period=year, start=start, **noises)
    season = [{"period": year, "harmonics": 2}]
    peer = UnobservedComponents(data.co2.values, "lltrend", freq_seasonal=season, loglikelihood_burn=0, tolerance=0)
    peer.ssm.initialize_known(np.array([315.0, 0, 0, 0, 0, 0]), 9 * np.eye(6))
    expected = peer.smooth(np.square(list(noises.values())))
    assert_same_filter(sb.run(model, data, method), expected, "co2")
    smoothed = sb.smooth(model, data, method)
    np.testing.assert_allclose(smoothed.level, expected.smoothed_state[0], rtol=1e-8)
    np.testing.assert_allclose(smoothed.level_sd**2, expected.smoothed_state_cov[0, 0], rtol=1e-5)
