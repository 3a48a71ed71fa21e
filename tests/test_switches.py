"""ODEs whose rates switch by the clock between rows."""

import numpy as np
import pytest
import xarray as xr
from scipy import integrate, stats

import seqbayes as sb

TIMES = np.array([0, 6, 24, 48.0])


def tank(rates, parameters=None, **options):
    return sb.Model(
        state={"level": 0},
        parameters=parameters,
        transition=sb.ODE(rates, **options),
        sensors=[sb.Sensor("y", lambda level: level, sb.Gaussian(sd=1))],
    )


@pytest.mark.parametrize(
    "inflow",
    [
        lambda t: 200 if 10 <= t < 10.05 else 0,
        lambda t: 200 * (abs(t - 10) < 0.05),
        lambda t: 200 if 3 < t % 12 < 3.05 else 0,
        lambda t: 200 * (np.floor(20 * t) == 200),
        lambda t: 200 * (np.sin(t) > 0.999),
        lambda t: max(0, 200 - 4000 * abs(t - 10)),
        lambda t: np.interp(t, [10, 10.05, 10.1], [0, 200, 0]),
        lambda t: 200 * np.exp(-(((t - 10) / 0.02) ** 2)),
        lambda t: 100 * (np.tanh(100 * (t - 10)) - np.tanh(100 * (t - 10.1))),
    ],
)
def test_no_step_passes_over_a_short_dose(inflow):
    truth, _ = sb.simulate(tank(lambda level, t: inflow(t) - 0.1 * level), TIMES)
    middles = (np.arange(96_000) + 0.5) / 2000
    doses = np.array([inflow(t) for t in middles]) / 2000
    expected = [np.sum((doses * np.exp(0.1 * (middles - end)))[middles < end]) for end in TIMES]
    np.testing.assert_allclose(truth.level, expected, rtol=0.005, atol=1e-6)


def test_a_dose_is_found_on_a_clock_of_unix_seconds():
    model = tank(lambda level, t: 2 * (1.7e9 + 100 < t < 1.7e9 + 105))
    assert sb.simulate(model, [1.7e9, 1.7e9 + 3600])[0].level[-1] == pytest.approx(10, rel=1e-5)


def test_a_smooth_dose_passes_through_empty_compartments():
    def rates(gut, blood, t):
        return 50 * (np.tanh(20 * (t - 10)) - np.tanh(20 * (t - 11))) - gut, gut - 0.1 * blood

    sensor = sb.Sensor("y", lambda blood: blood, sb.Gaussian(sd=1))
    model = sb.Model(state={"gut": 0, "blood": 0}, transition=sb.ODE(rates), sensors=[sensor])
    expected = integrate.solve_ivp(lambda t, x: rates(*x, t), (0, 24), [0, 0], max_step=0.02).y[1, -1]
    assert sb.simulate(model, [0, 24])[0].blood[-1] == pytest.approx(expected, rel=1e-5)


def test_a_dose_at_an_unknown_time_reaches_every_particle():
    model = tank(lambda level, t, lag: 200 * (lag < t < lag + 0.05) - 0.1 * level, {"lag": stats.uniform(8, 10)})
    data = xr.Dataset({"y": ("time", [0, np.nan])}, {"time": [0, 24]})
    last = sb.run(model, data, sb.ParticleFilter(200), rng=0, keep=["members"]).isel(time=-1)
    expected = 2000 * np.expm1(0.005) * np.exp(0.1 * (last.lag_members - 24))
    np.testing.assert_allclose(last.level_members, expected, rtol=1e-5)


def test_the_noise_feels_a_short_flush():
    model = tank(lambda level, t: -(20 if 10 < t < 10.05 else 0.01) * level, diffusion=1)
    data = xr.Dataset({"y": ("time", [0, np.nan])}, {"time": [0, 24]})

    def kept(t):
        return np.exp(-2 * (0.01 * (24 - t) + 19.99 * np.clip(10.05 - t, 0, 0.05)))

    variance = integrate.quad(kept, 0, 24, points=[10, 10.05])[0]
    assert sb.run(model, data, sb.UnscentedKalmanFilter()).level_sd[-1] ** 2 == pytest.approx(variance, rel=1e-5)
