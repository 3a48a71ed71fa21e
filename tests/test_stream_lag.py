"""A stream with `lag=` gives the numbers of `sb.smooth` on the rows so far."""

import numpy as np
import pytest
import xarray as xr
from problems import ALL, KALMAN, each_of, rows, static, tolerance, walk
from scipy import stats

import seqbayes as sb

DRIFTING = sb.Model(
    {"x": stats.norm(1, 2), "v": stats.norm(0.5, 1)},
    transition=sb.Transition(
        lambda x, v, dt: (x + dt * v, v), sb.Gaussian(cov=lambda dt: [[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
    ),
    sensors=sb.Sensor("y", lambda x, offset: x + offset, sb.Gaussian(sd=2)),
)
STEPPING = walk(lambda x: 0.9 * x + 1, lambda x, offset: x + offset, q=0.5, step=1)


def feed(count, seed=0):
    """Gaps, absent rows and shared times."""
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(count) < 0.25, np.nan, rng.normal(8, 2, count))
    return rows(np.r_[8.0, y[1:]], rng.choice([0, 1, 1, 1, 3], count).cumsum(), offset=rng.normal(size=count))


def send(stream, data, k, **labels):
    return stream.update(data.time.item(k), y=data.y.item(k), offset=data.offset.item(k), **labels)


def assert_is_the_end_of(whole, window):
    xr.testing.assert_allclose(window, whole.isel(time=slice(-window.sizes["time"], None)), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("model", [DRIFTING, STEPPING], ids=["dt", "fixed step"])
@pytest.mark.parametrize("lag", [0, 3])
def test_the_window_holds_every_row_that_the_latest_revised(model, lag):
    data, stream, before = feed(90), sb.Stream(model, KALMAN, lag=lag), np.empty(0)
    for k in range(90):
        send(stream, data, k)
        whole, window = sb.smooth(model, data.isel(time=slice(k + 1)), KALMAN, lag=lag), stream.smoothed()
        assert_is_the_end_of(whole, window)
        outside = k + 1 - window.sizes["time"]
        np.testing.assert_allclose(whole.x[:outside], before[:outside], rtol=1e-9)
        before = whole.x.values


def test_on_even_rows_the_first_of_the_window_has_seen_its_whole_lag():
    stream = sb.Stream(walk(q=1), KALMAN, lag=4)
    for time in range(300):
        stream.update(time, y=np.sin(time))
    assert stream.smoothed().time.values.tolist() == [295, 296, 297, 298, 299]
    assert len(stream._state.series[()].recent) < 80


@each_of(*ALL)
def test_every_method_smooths_chunks_across_a_restart(method, tmp_path):
    data, stream = feed(20), sb.Stream(STEPPING, method, lag=2, rng=0)
    stream.run(data.isel(time=slice(12)))
    stream.run(data.isel(time=slice(12, None)))
    stream.save(tmp_path / "stream.nc")
    window = sb.Stream.load(tmp_path / "stream.nc", STEPPING).smoothed()
    exact = sb.smooth(STEPPING, data, KALMAN, lag=2).isel(time=slice(-window.sizes["time"], None))
    assert 10 <= window.sizes["time"] < 20
    np.testing.assert_allclose((window.x - exact.x) / exact.x_sd, 0, atol=tolerance(method))
    xr.testing.assert_identical(window, stream.smoothed())


def test_a_late_row_revises_the_rows_before_its_own_time():
    data = feed(100).assign_coords(time=np.arange(100))
    stream = sb.Stream(STEPPING, KALMAN, lag=2, lateness=5)
    for k in [*range(95), *range(96, 100), 95]:
        send(stream, data, k)
    assert stream.smoothed().time[0] == 93
    assert_is_the_end_of(sb.smooth(STEPPING, data, KALMAN, lag=2), stream.smoothed())


def test_labelled_series_come_one_after_another_or_alone():
    start = np.datetime64("2024-01-01", "ns")
    feeds = {name: feed(9, seed) for seed, name in enumerate("ab")}
    feeds = {name: each.assign_coords(time=start + each.time * 250_000_000) for name, each in feeds.items()}
    stream = sb.Stream(DRIFTING, KALMAN, "cart", lag=2)
    for name, data in feeds.items():
        stream.run(data.assign(cart=("time", [name] * 9)))
    for name, data in feeds.items():
        whole = sb.smooth(DRIFTING, data, KALMAN, lag=2)
        for window in (stream.smoothed(cart=name), stream.smoothed().sel(cart=name)):
            np.testing.assert_array_equal(window.time, whole.time)
            np.testing.assert_allclose(window.x, whole.x)


def test_a_grid_keeps_its_dimensions():
    y = np.random.default_rng(0).normal(size=(3, 12))
    data = xr.Dataset({"y": (("cell", "time"), y)}, {"cell": [5, 7, 9], "time": np.arange(12)})
    stream, whole = sb.Stream(walk(q=1), KALMAN, lag=3), sb.smooth(walk(q=1), data, KALMAN, lag=3)
    stream.run(data.isel(time=slice(10)))
    stream.run(data.isel(time=slice(10, None)))
    assert_is_the_end_of(whole, stream.smoothed())
    assert_is_the_end_of(whole.sel(cell=7), stream.smoothed(cell=7))


def test_mistakes_are_named():
    with pytest.raises(sb.SeqbayesError, match="make it with lag="):
        sb.Stream(STEPPING, KALMAN).smoothed()
    with pytest.raises(sb.SeqbayesError, match="whole number"):
        sb.Stream(STEPPING, KALMAN, lag="5min")
    with pytest.raises(sb.ModelError, match="has none"):
        sb.Stream(static(stats.norm()), KALMAN, lag=1)
    stream = sb.Stream(walk(q=1), KALMAN, lag=1)
    with pytest.raises(sb.DataError, match="no rows"):
        stream.smoothed()
    stream.update(1, y=1)
    with pytest.raises(sb.DataError, match="time runs backwards"):
        stream.update(0, y=1)
