"""Many series go through the compiled loop in one call, and each gets the numbers that it gets alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from problems import STANDARD, UNSCENTED, static, walk

import seqbayes as sb

AXES = {
    "dt": (lambda x, u, dt, t: x + dt * (u + np.sin(t) - x) / 9, np.array([0, 0.5, 0.5, 2, 2.25, 4, 7, 8])),
    "fixed step": (lambda x, u, t: np.sin(x) + u + t / 9, np.array([3, 4, 4, 6, 7, 10, 11, 12])),
    "months": (lambda x, u, t: np.sin(x) + u + t / 1e8, pd.date_range("2020", periods=8, freq="MS").values),
}


def fleet(times, count=400):
    rng, shape = np.random.default_rng(0), (count, len(times))
    y, u = (np.where(rng.random(shape) < share, np.nan, rng.normal(2, 1, shape)) for share in (0.4, 0.8))
    u[:, 0] = np.where(np.isnan(y[:, 0]) & (times.dtype == float), np.nan, 1.0)
    u[np.arange(count), np.isfinite(y).argmax(axis=1)] = 0.5
    u[np.isfinite(u).cumsum(axis=1) == 0] = np.nan
    return xr.Dataset({"y": (("unit", "time"), y), "u": (("unit", "time"), u)}, {"time": times})


@pytest.mark.parametrize("axis", AXES)
@pytest.mark.parametrize("labelled", [False, True])
def test_a_series_among_hundreds_gets_its_own_numbers(axis, labelled):
    move, times = AXES[axis]
    model, data = walk(move, q=0.3), fleet(times)
    if labelled:
        rows = {name: ("time", data[name].values.T.ravel()) for name in ("y", "u")}
        rows["unit"] = "time", np.tile(np.arange(400), len(times))
        together = sb.run(model, xr.Dataset(rows, {"time": times.repeat(400)}), UNSCENTED, series="unit")
    else:
        together = sb.run(model, data, UNSCENTED)
    assert np.isnan(data.y[:30, 0]).any()
    for unit in (unit for unit in range(30) if data.y[unit].count()):
        alone = sb.run(model, data.isel(unit=unit), UNSCENTED)
        for name in ("x", "x_sd", "log_likelihood", "y_predicted"):
            np.testing.assert_array_equal(together[name].sel(unit=unit), alone[name])


def test_a_fault_names_its_series():
    data = fleet(AXES["fixed step"][1])
    data.u[321, 0] = np.nan
    data.y[321, 0], data.u[321, 1:] = 1.0, np.nan
    with pytest.raises(sb.DataError, match=r"unit 321.*has had no value"):
        sb.run(walk(AXES["fixed step"][0], q=1), data, UNSCENTED)


@pytest.mark.parametrize("axis", AXES)
@pytest.mark.parametrize("lag", [None, 0, 2])
@pytest.mark.parametrize("block", [1, 100, 2**21])
@pytest.mark.parametrize("early", [False, True])
def test_a_series_among_many_is_smoothed_as_it_is_alone(axis, lag, block, early, monkeypatch):
    move, times = AXES[axis]
    model, data = walk(move, q=0.3), fleet(times, count=8)
    if early:
        model, data["u"][:, 0] = replace(model, start="2019-09-01" if axis == "months" else -3), 1.0
    alone = {unit: sb.smooth(model, data.isel(unit=unit), UNSCENTED, lag=lag) for unit in range(8)}
    monkeypatch.setattr("seqbayes.streams.smoother._BLOCK", block)
    together = sb.smooth(model, data, UNSCENTED, lag=lag)
    for unit in (unit for unit in alone if data.y[unit].count()):
        for name in ("x", "x_sd", "log_likelihood", "nis"):
            np.testing.assert_array_equal(together[name][unit], alone[unit][name])


def test_a_static_series_among_many_is_smoothed_to_its_own_last_estimate():
    model, data = static(STANDARD), fleet(AXES["dt"][1], count=12)
    expected = data.y.sum("time") / (1 + data.y.count("time"))
    np.testing.assert_allclose(sb.smooth(model, data, UNSCENTED).x, expected.broadcast_like(data.y))
