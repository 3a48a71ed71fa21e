"""Time axes, steps and gaps, and several series at once."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy import nan
from problems import ALL, KALMAN, SMALL, assert_normal, each_of, rows, same, walk
from reference import kalman_filter

import seqbayes as sb

DIFFUSING = walk(q=lambda dt: dt)


def dates(*texts):
    return pd.to_datetime(list(texts), format="ISO8601")


def steps_taken(time, **options):
    return sb.run(walk(lambda x: x + 1, prior=0, **options), rows([0] * len(time), time), KALMAN).x.values.tolist()


@each_of(*ALL)
def test_a_transition_that_takes_dt_is_applied_once_for_each_interval(method):
    time, y = np.array([0, 0.3, 0.3, 2.9, 3]), np.array([1, 0.5, 1.2, -1, 0])
    decay, dt = np.exp(-np.diff(time))[:, None, None], np.diff(time)[:, None, None]
    exact = kalman_filter(decay, dt, [[1]], [[1]], [0], [[1]], y[:, None])
    result = sb.run(walk(lambda x, dt: np.exp(-dt) * x, q=lambda dt: dt), rows(y, time), method, rng=0)
    assert_normal(result, method, exact.means[:, 0], exact.sds[:, 0] ** 2)


@pytest.mark.parametrize(
    ("time", "options", "expected"),
    [
        ([5, 7, 13], {}, [0, 1, 4]),
        ([5, 7, 13], {"step": 0.5}, [0, 4, 16]),
        ([5, 7, 13.3], {"step": "row"}, [0, 1, 2]),
        ([5, 7, 13], {"start": 1}, [2, 3, 6]),
        ([0.1, 0.2, 0.30000001, 0.7], {}, [0, 1, 2, 6]),
        (1.7e9 + np.array([0, 0.5, 2]), {}, [0, 1, 4]),
        (dates("2020-01-01", "2020-01-02", "2020-01-05"), {}, [0, 1, 4]),
        (dates("2020-01-01", "2020-01-01T01:00"), {"step": "15min"}, [0, 4]),
        (dates("2020-01-01", "2020-02-01", "2020-03-01", "2020-07-01"), {}, [0, 1, 2, 6]),
        (dates("2020-01-31", "2020-02-29", "2020-03-31", "2020-06-30"), {}, [0, 1, 2, 5]),
        (dates("2020-01-01", "2020-04-01", "2021-01-01"), {}, [0, 1, 4]),
        (dates("2019-01-01", "2020-01-01", "2021-01-01", "2024-01-01"), {}, [0, 1, 2, 5]),
        (dates("2020-01-01", "2021-01-01"), {"step": "month"}, [0, 12]),
        (dates("2020-03-01", "2020-04-01"), {"step": "month", "start": "2020-01-01"}, [2, 3]),
        (dates("2020-01-03", "2020-01-06", "2020-01-07"), {"step": "row"}, [0, 1, 2]),
    ],
)
def test_a_fixed_step_map_is_applied_once_for_each_step(time, options, expected):
    assert steps_taken(time, **options) == expected


@pytest.mark.parametrize(("time", "options"), [([0, 1, 2.5], {}), ([0, 2, 3], {"step": 2})])
def test_a_spacing_that_fits_no_whole_number_of_steps_is_refused(time, options):
    with pytest.raises(sb.DataError, match="step"):
        steps_taken(time, **options)


@each_of(KALMAN, *SMALL)
@pytest.mark.parametrize(
    "model",
    [walk(lambda x, t: 0.9 * x + t / 10, q=1), walk(lambda x, dt: x + dt**2 / 9, q=lambda dt: dt)],
    ids=["map", "dt"],
)
def test_an_absent_row_means_the_same_as_a_row_of_nan(method, model):
    data = rows([1, 2, nan, nan, 1, nan, 2])
    full, sparse = (sb.run(model, each, method, rng=0) for each in (data, data.dropna("time")))
    xr.testing.assert_equal(full.sel(time=sparse.time), sparse)


@pytest.mark.parametrize(
    ("time", "options", "expected"),
    [
        ([3, 5], {}, [3, 5]),
        (dates("2020-01-02", "2020-01-03"), {}, [0, 86_400]),
        (dates("2020-01-02", "2020-01-03"), {"time_unit": "hour"}, [0, 24]),
        (dates("2020-01-02", "2020-01-03"), {"time_unit": "day", "start": "2019-12-31"}, [2, 3]),
    ],
)
def test_t_counts_from_the_start_of_dates_and_is_a_number_as_it_is(time, options, expected):
    model = walk(see=lambda x, t: x + t, prior=0, **options)
    assert sb.run(model, rows([0, 0], time), KALMAN).y_predicted.values.tolist() == expected


def test_a_transitions_t_is_the_start_of_its_interval():
    result = sb.run(walk(lambda t, dt: 100 * t + dt, prior=0), rows([0, 0, 0], [2, 5, 9]), KALMAN)
    assert result.x.values.tolist() == [0, 203, 504]


@each_of(*ALL)
def test_the_prior_holds_at_the_models_start(method):
    result = sb.run(walk(q=lambda dt: dt, start=-2), rows([1]), method, rng=0)
    assert_normal(result, method, 0.75, 0.75)


@each_of(*ALL)
def test_an_empty_row_reports_a_forecast_but_is_nan_before_the_first_observation(method):
    result = sb.run(DIFFUSING, rows([nan, 1, nan, nan]), method, rng=0)
    assert np.isnan(result.x[0])
    assert_normal(result.isel(time=slice(1, None)), method, 0.5, np.array([0.5, 1.5, 2.5]))
    assert result.log_likelihood.values[[0, 2, 3]].tolist() == [0, 0, 0]


def fleet():
    rng = np.random.default_rng(0)
    time, y = np.sort(rng.uniform(0, 9, 24)), np.where(rng.random(24) < 0.2, nan, rng.normal(size=24))
    return rows(y, time, boat=rng.choice(["ada", "bo", "cy"], 24))


@each_of(KALMAN, *SMALL)
def test_a_labelled_series_gets_the_same_numbers_alone_and_in_any_order(method):
    data = fleet()
    together = sb.run(DIFFUSING, data, method, series="boat", rng=0)
    grouped = sb.run(
        DIFFUSING, data.isel(time=np.argsort(data.boat.values, kind="stable")), method, series="boat", rng=0
    )
    for boat in ("ada", "bo", "cy"):
        alone = sb.run(DIFFUSING, data.isel(time=data.boat.values == boat), method, series="boat", rng=0)
        for other in (together, grouped):
            xr.testing.assert_equal(other.sel(boat=boat), alone.sel(boat=boat))


@each_of(KALMAN, *SMALL)
def test_series_along_dimensions_get_the_same_numbers_alone(method):
    y = np.random.default_rng(0).normal(size=(2, 6, 3))
    y[0, 2] = y[1, :, 0] = nan
    data = xr.Dataset(
        {"y": (("site", "time", "depth"), y), "bias": ("depth", [0, 0.5, 1])},
        {"site": ["a", "b"], "time": np.arange(6), "depth": [1, 5, 10]},
    )
    model = walk(see=lambda x, bias: x + bias, q=1)
    result = sb.run(model, data, method, rng=0)
    assert result.x.dims == data.y.dims
    assert result.x.sel(site="b", depth=1).isnull().all()
    for one in ({"site": ["a"], "depth": [10]}, {"site": ["b", "a"], "depth": [10, 5]}, {"site": "b", "depth": 5}):
        xr.testing.assert_equal(sb.run(model, data.sel(one), method, rng=0), result.sel(one))


def test_each_series_is_the_kalman_filter_of_its_own_rows():
    data = fleet().dropna("time")
    result = sb.run(DIFFUSING, data, KALMAN, series="boat")
    for boat, own in data.groupby("boat"):
        exact = kalman_filter(
            [[1]], np.diff(own.time)[:, None, None], [[1]], [[1]], [0], [[1]], own.y.values[:, None]
        )
        np.testing.assert_allclose(result.sel(boat=boat).x, exact.means[:, 0])


def test_series_with_equal_data_draw_different_numbers():
    data = xr.Dataset({"y": (("time", "site"), np.ones((2, 2)))}, {"time": [0, 1]})
    first, second = sb.run(walk(q=1), data, sb.ParticleFilter(), rng=0).x.values.T
    assert (first != second).all()


def test_a_fleet_large_enough_for_threads_changes_no_number():
    y = np.random.default_rng(0).normal(size=(50, 500))
    data = xr.Dataset({"y": (("time", "site"), y)}, {"time": np.arange(50), "site": np.arange(500)})
    some = {"site": [0, 1, 499]}
    xr.testing.assert_equal(sb.run(walk(q=1), data, KALMAN).sel(some), sb.run(walk(q=1), data.sel(some), KALMAN))


def test_time_may_have_another_name():
    result = sb.run(walk(q=1), rows([1, 2]).rename(time="day"), KALMAN, dim="day")
    assert result.x.dims == ("day",)
    np.testing.assert_allclose(result.x, [0.5, 1.4])


def test_data_without_time_is_one_observation_and_its_series_need_saying():
    assert sb.run(walk(same), xr.Dataset({"y": 1.0}), KALMAN).x == pytest.approx(0.5)
    several = xr.Dataset({"y": ("day", [1.0, 2])})
    with pytest.raises(sb.DataError, match="dim="):
        sb.run(walk(), several, KALMAN)
    np.testing.assert_allclose(sb.run(walk(), several, KALMAN, dim=None).x, [0.5, 1])
