"""A truth that was recorded on a clock of its own."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

import seqbayes as sb

KALMAN = {"kalman": sb.KalmanFilter()}
MODEL = sb.models.constant_velocity()
TIMES = np.arange(30.0)


def line(times, slope=2.0):
    times = np.asarray(times, float)
    return xr.Dataset({"east": ("time", 5 + slope * times), "north": ("time", 1 - times)}, {"time": times})


def noisy(slope=2.0):
    return line(TIMES, slope) + np.random.default_rng(0).normal(size=len(TIMES))


def dated(data):
    return data.assign_coords(time=pd.Timestamp("2024-03-01") + pd.to_timedelta(data.time.values, "s"))


@pytest.mark.parametrize("clock", [lambda data: data, dated])
def test_a_dense_truth_scores_every_row_and_not_only_those_that_coincide(clock):
    found = sb.compare(MODEL, clock(noisy()), KALMAN, clock(line(np.arange(-0.75, 31, 0.75))))
    assert found.east_rmse.item() == pytest.approx(np.sqrt(np.mean((found.east.values - 5 - 2 * TIMES) ** 2)))


@pytest.mark.parametrize(("times", "rows"), [([3, 20], [3, 20]), ([3.5, 12.5, 20.5], [4, 12, 13, 20])])
def test_a_sparse_truth_says_nothing_of_its_gaps(times, rows):
    found = sb.compare(MODEL, noisy(), KALMAN, line(times))
    errors = (found.east.values[0] - 5 - 2 * TIMES)[rows]
    assert found.east_rmse.item() == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_each_series_is_interpolated_within_its_own_truth():
    def both(make):
        frames = [make(slope).to_dataframe().assign(boat=boat) for boat, slope in (("a", 2.0), ("b", -3.0))]
        return sb.open_observations(pd.concat(frames))

    data, truth = both(noisy), both(lambda slope: line(np.arange(-0.3, 31, 0.7), slope))
    found = sb.compare(MODEL, data, KALMAN, truth, series="boat")
    actual = 5 + np.where(data.boat == "a", 2, -3) * data.time.values
    assert found.east_rmse.item() == pytest.approx(np.sqrt(np.mean((found.east.values - actual) ** 2)))


def compass():
    return sb.Model(
        state={"heading": sb.Variable(stats.norm(0, 1), period=360)},
        transition=sb.Transition(lambda heading: heading + 60, sb.Gaussian(sd=1)),
        sensors=[sb.Sensor("compass", lambda heading: heading, sb.Gaussian(sd=1), period=360)],
    )


def test_an_angle_is_interpolated_the_short_way_round():
    data = xr.Dataset({"compass": ("time", 60 * TIMES % 360)}, {"time": TIMES})
    truth = xr.Dataset({"heading": ("time", 60 * (TIMES - 0.5) % 360)}, {"time": TIMES - 0.5})
    assert sb.compare(compass(), data, {"ukf": sb.UnscentedKalmanFilter()}, truth).heading_rmse < 1e-6


def test_the_band_of_a_long_angle_does_not_span_the_circle_where_it_wraps():
    data = xr.Dataset({"compass": ("time", 60.0 * np.arange(6))}, {"time": np.arange(6)})
    result = sb.run(compass(), data, sb.UnscentedKalmanFilter()).isel(time=np.zeros(9000, int))
    result = result.assign_coords(time=np.arange(9000))
    result["heading"].values = np.arange(9000) / 7 % 360 - 180
    ax = result.seqbayes.plot("heading", ax=Figure().subplots())
    for path in ax.collections[0].get_paths():
        assert pd.Series(path.vertices[:, 1]).groupby(path.vertices[:, 0]).agg(np.ptp).max() < 10


def test_a_truth_with_gaps_is_drawn_as_an_unbroken_line():
    result, truth = sb.run(MODEL, noisy(), sb.KalmanFilter()), line(TIMES[::3])
    track = result.seqbayes.plot_track(truth=truth, ax=Figure().subplots())
    panel = result.seqbayes.plot("north", truth=truth, ax=Figure().subplots())
    for ax in (track, panel):
        (drawn,) = (each for each in ax.lines if each.get_label() == "truth")
        np.testing.assert_allclose(drawn.get_ydata(), truth.north)
