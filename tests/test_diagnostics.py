"""Diagnostics stay quiet on the right model, and say what is wrong with another, and where."""

import numpy as np
import pytest
import xarray as xr
from problems import KALMAN, UNSCENTED, each_of, rows, walk
from scipy import stats

import seqbayes as sb

PARTICLES, ENSEMBLE = sb.ParticleFilter(500), sb.EnsembleKalmanInversion(30)
QUIET = pytest.mark.filterwarnings("ignore::seqbayes.SeqbayesWarning")


def level(q=1.0, r=1.0):
    return sb.models.local_level(level_noise=q, sensor_noise=r, start={"level": stats.norm(50, 10)})


def simulated(model, length, **sizes):
    coords = {dim: np.arange(size) for dim, size in ({"time": length} | sizes).items()}
    data = sb.simulate(model, xr.Dataset(coords=coords), rng=1)[1]
    return data.where(np.random.default_rng(0).random(data.y.shape) > 0.1)


def diagnosis(model, data, method=KALMAN, **options):
    return sb.run(model, data, method, rng=2, **options).seqbayes.diagnose(data)


def kinds(found):
    return {each.kind for each in found.findings}


@pytest.mark.parametrize(("length", "series"), [(200, 1), (20, 20)])
def test_false_alarms_are_no_more_frequent_than_asked(length, series):
    data = simulated(level(), length, trial=150, boat=series)
    result = sb.run(level(), data, KALMAN)
    alarms = sum(not result.isel(trial=i).seqbayes.diagnose(data, false_alarms=0.05).trusted for i in range(150))
    assert alarms <= stats.binom(150, 0.05).ppf(0.99)


@QUIET
@each_of(KALMAN, UNSCENTED, ENSEMBLE, PARTICLES)
def test_a_noise_that_is_wrong_by_a_factor_of_three_is_flagged(method):
    data = simulated(level(), 300)
    assert diagnosis(level(), data, method).trusted
    for wrong, kind in ((3, "too small"), (1 / 3, "too large")):
        assert kind in kinds(diagnosis(level(q=wrong), data, method))
        assert kind in kinds(diagnosis(level(r=wrong), data, method))


def decay(x):
    return 0.9 * x


FAMILIES = {
    "counts": lambda f: walk(decay, lambda x: 20 * np.exp(x), q=0.05, noise=sb.NegativeBinomial(3 / f**2)),
    "positive": lambda f: walk(decay, lambda x: np.exp(x), q=0.1, noise=sb.LogNormal(0.6 * f)),
    "heavy tails": lambda f: walk(decay, q=0.3, noise=sb.StudentT(3, f)),
    "angles": lambda f: walk(
        prior=sb.Variable(stats.norm(170, 10), period=360), q=100, noise=sb.Gaussian(sd=15 * f), period=360
    ),
}


@QUIET
@each_of(UNSCENTED, PARTICLES)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_kind_of_noise_is_judged_on_its_own_scale(family, method):
    make = FAMILIES[family]
    data = simulated(make(1), 300)
    assert diagnosis(make(1), data, method).trusted
    assert "too small" in kinds(diagnosis(make(3), data, method))
    assert "too large" in kinds(diagnosis(make(1 / 3), data, method))


def test_a_fault_is_placed_in_its_series_and_its_time():
    data = simulated(level(), 400, boat=8)
    data.y.loc[{"boat": 5, "time": slice(200, 259)}] += np.random.default_rng(3).normal(0, 6, 60)
    records = sb.open_observations(data.to_dataframe().reset_index())
    for found in (diagnosis(level(), data), diagnosis(level(), records, series="boat")):
        assert all(each.where == {"boat": 5} for each in found.findings)
        (large,) = (each for each in found.findings if each.kind == "too large")
        assert abs(large.start - 200) <= 8 and abs(large.end - 259) <= 8
        assert f"boat 5, from {large.start} to {large.end}" in str(found)


def test_series_too_short_to_judge_alone_are_judged_together():
    found = diagnosis(level(r=3), simulated(level(), 4, boat=200))
    assert any(each.kind == "too small" and each.where is None for each in found.findings)


def test_the_sign_of_the_correlation_says_which_noise_is_too_small():
    data = simulated(level(), 1000)
    assert "lags" in str(diagnosis(level(q=0.3, r=1.5), data))
    assert "chases" in str(diagnosis(level(q=1.7, r=0.2), data))


def test_one_outlier_is_called_that_and_a_gate_disposes_of_it():
    data = simulated(level(), 300)
    data.y[100] = data.y[95:100].mean() + 13
    (found,) = diagnosis(level(), data).findings
    assert (found.kind, found.start) == ("outliers", 100)
    sensor = sb.Sensor("y", lambda level: level, sb.Gaussian(sd=1), gate=0.999)
    assert diagnosis(sb.Model(level().state, level().parameters, level().transition, sensor), data).trusted


def test_two_sensors_that_disagree_too_much_are_noticed_though_each_looks_right():
    def twins(sd):
        sensor = sb.Sensor(["y", "z"], lambda x: (x, x), sb.Gaussian(sd=sd))
        return sb.Model({"x": stats.norm()}, {}, sb.Transition(decay, sb.Gaussian(sd=1)), sensor)

    data = simulated(twins(0.06), 200)
    assert diagnosis(twins(0.06), data).trusted
    assert [(each.kind, each.variable) for each in diagnosis(twins(0.02), data).findings] == [
        ("too large", "y and z")
    ]


@QUIET
def test_collapsed_particles_are_reported_where_they_collapsed():
    data, blind = simulated(level(), 100), sb.ParticleFilter(500, "bootstrap")
    data.y[60:] += 15
    first = diagnosis(level(), data, blind).findings[0]
    assert first.kind == "collapsed" and 60 <= first.start <= 62
    wasteful = sb.ParticleFilter(20, "bootstrap", resampling="multinomial", resample_below=1)
    assert "one value" in kinds(diagnosis(walk(), rows([0.5] * 300), wasteful))


def test_an_ensemble_too_small_for_its_model_is_called_collapsed():
    model = sb.models.lorenz96(sites=20)
    _, data = sb.simulate(model, 0.05 * np.arange(150), rng=0)
    assert "ensemble collapsed" in kinds(diagnosis(model, data, sb.EnsembleKalmanInversion(5)))
    assert diagnosis(model, data, sb.EnsembleKalmanInversion(100)).trusted


def test_what_cannot_be_checked_is_not_called_right():
    data = simulated(level(), 50)
    for found in (diagnosis(level(), data, keep=["sd"]), diagnosis(level(), data * np.nan)):
        assert not found.trusted and "y was not checked" in str(found)
    with pytest.raises(sb.DataError, match="no variable 'y'"):
        sb.run(level(), data, KALMAN).seqbayes.diagnose(data.rename(y="z"))
    with pytest.raises(sb.DataError, match="not a result"):
        xr.Dataset().seqbayes.diagnose(data)


def test_innovations_are_errors_in_standard_deviations():
    data = rows([1, np.nan, 4])
    found = sb.run(walk(q=1), data, KALMAN).seqbayes.innovations(data)
    np.testing.assert_allclose(found.y, [1 / 2**0.5, np.nan, 3.5 / 3.5**0.5])
