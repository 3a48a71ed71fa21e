import copy
import dataclasses
import datetime
import gc
import linecache
import sys
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import seqbayes as sb
from seqbayes.demo import ferries
from seqbayes.streams.live import variables

pytestmark = pytest.mark.filterwarnings("ignore:the particles collapsed")


class Cloud(NamedTuple):
    points: np.ndarray
    past: list


@dataclasses.dataclass
class Visit:
    y: np.ndarray
    notes: dict


class Bootstrap(sb.Filter):
    """A user's filter, whose belief grows and is changed in place."""

    def start(self, model, rng):
        return Cloud(model.draw_prior(50, rng), [])

    def predict(self, belief, model, row, y, rng):
        return Cloud(model.move(belief.points, row, rng), belief.past)

    def update(self, belief, model, row, y, rng):
        belief.past.append(Visit(y.copy(), {"t": row.t, 3: (True, np.float32(2))}))
        logs = model.log_likelihood(belief.points, row, y)
        weights = np.exp(logs - logs.max())
        chosen = rng.choice(50, 50, p=weights / weights.sum())
        return Cloud(belief.points[:, chosen], belief.past), logs.max() + len(belief.past)

    def report(self, belief, model, out):
        out.sample(belief.points)


UKF = sb.UnscentedKalmanFilter()
METHODS = [UKF, sb.ParticleFilter(200), sb.EnsembleKalmanInversion(20), Bootstrap()]
METHODS += [sb.UnscentedKalmanInversion(), sb.ExtendedKalmanFilter(), sb.EnsembleKalmanFilter(20)]
every_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)


def walk(sense=lambda x: x, move=lambda x: x, **options):
    return sb.Model(
        {"x": stats.norm(0, 1)},
        transition=sb.Transition(move, sb.Gaussian(sd=1)),
        sensors=sb.Sensor("y", sense, sb.Gaussian(sd=1)),
        **options,
    )


CART = sb.Model(
    state={"x": stats.norm(1, 2), "v": stats.norm(0.5, 1)},
    parameters={"drag": stats.uniform(0, 0.3)},
    transition=sb.Transition(
        lambda x, v, drag, push, dt: (x + dt * v, v + dt * (push - drag * v)),
        sb.Gaussian(cov=lambda dt: np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])),
    ),
    sensors=[
        sb.Sensor("y", lambda x: x, sb.Gaussian(sd=2)),
        sb.Sensor("w", lambda v, t: v + t / 50, sb.Gaussian(sd=1)),
    ],
)


def carts(rows=40):
    """Three interleaved carts with gaps, empty rows and repeated times."""
    rng = np.random.default_rng(1)
    times = np.datetime64("2024-01-01", "ns") + np.cumsum(rng.integers(0, 3, rows)) * np.timedelta64(250, "ms")
    y, w, push = np.where(rng.random((3, rows)) < [[0.3], [0.5], [0.7]], np.nan, rng.normal(1, 1, (3, rows)))
    cart = np.array(["a", "b", "c"], object)[rng.integers(0, 3, rows)]
    push[np.unique(cart, return_index=True)[1]], w[:5] = 0.1, np.nan
    columns = {"y": y, "w": w, "push": push, "cart": cart}
    return xr.Dataset({name: ("time", values) for name, values in columns.items()}, {"time": times})


def rows_of(data):
    names = [*data.data_vars, "time"]
    rows = (dict(zip(names, row, strict=True)) for row in zip(*(data[name].values for name in names), strict=True))
    return [{name: value for name, value in row.items() if not np.all(pd.isna(value))} for row in rows]


def assert_same(updates, result):
    assert updates[-1].keys() == result.data_vars.keys()
    for name in updates[-1]:
        np.testing.assert_array_equal([each[name] for each in updates], result[name], name)


def feed(stream, data):
    return [stream.update(**row) for row in rows_of(data)]


def series(**columns):
    time = columns.pop("time", np.arange(len(columns["y"])))
    return xr.Dataset({name: ("time", values) for name, values in columns.items()}, {"time": time})


def test_a_random_walk_has_its_closed_form_row_by_row():
    for model, last in ((walk(), 2.384615), (walk(move=lambda x, t: x + t), 2.769231)):
        stream = sb.Stream(model, sb.KalmanFilter())
        means = [stream.update(time, y=y)["x"] for time, y in enumerate([1, 2, 3])]
        assert means == pytest.approx([0.5, 1.4, last], abs=1e-6)


@every_method
def test_rows_chunks_and_a_whole_run_give_the_same_numbers(method):
    data = carts()
    whole = sb.run(CART, data, method, series="cart", rng=3)
    assert_same(feed(sb.Stream(CART, method, "cart", rng=3), data), whole)
    stream = sb.Stream(CART, method, "cart", rng=3)
    parts = [stream.run(data.isel(time=slice(3)).drop_vars("w")), stream.run(data.isel(time=3))]
    parts += [stream.run(data.isel(time=slice(4, 30)))]
    xr.testing.assert_identical(
        xr.concat(parts, "time", data_vars="minimal").drop_indexes("cart"),
        whole.isel(time=slice(30)).drop_indexes("cart"),
    )
    assert_same(feed(stream, data.isel(time=slice(30, None))), whole.isel(time=slice(30, None)))


@every_method
def test_no_number_differs_after_forecasts_and_restarts(method, tmp_path):
    data, stream, updates = carts(), sb.Stream(CART, method, "cart", rng=3), []
    for number, row in enumerate(rows_of(data)):
        if number % 13 == 0:
            stream.save(tmp_path / "a.nc")
            stream = sb.Stream.load(tmp_path / "a.nc", CART, method if isinstance(method, Bootstrap) else None)
        updates.append(stream.update(**row))
        if number % 9 == 0:
            stream.forecast(["2024-01-01T00:01"], push=1)
    assert_same(updates, sb.run(CART, data, method, series="cart", rng=3))


@every_method
def test_a_failed_call_changes_nothing(method):
    def sense(x, trap):
        return x + {0: 0.0}[trap]

    model, data = walk(sense), series(y=np.linspace(0, 2, 8), trap=np.zeros(8, int))
    stream, updates = sb.Stream(model, method, rng=0), []
    for row in rows_of(data):
        updates.append(stream.update(**row))
        now = row["time"]
        for time, values, cause in [
            (now + 1, {"y": 1, "trap": 1}, "KeyError"),
            (now - 1, {"y": 1, "trap": 0}, "backwards"),
            (now + 1, {"y": np.inf, "trap": 0}, "'y' is inf"),
            (now + 1, {"y": "one"}, "must hold numbers"),
            (now + 1, {"y": [1, 2]}, "shape"),
            (now + 1, {"why": 1}, "no use for 'why'"),
            ("2024-01-01", {"y": 1}, "times are dates"),
            (np.nan, {"y": 1}, "needs a time"),
        ][:: 1 if now == 3 else 8]:
            with pytest.raises(sb.SeqbayesError, match=cause):
                stream.update(time, **values)
        with pytest.raises(sb.ModelError, match=f"at time {now + 2}"):
            stream.run(series(time=[now + 1, now + 2], y=[1, 2], trap=[0, 1]))
    assert_same(updates, sb.run(model, data, method, rng=0))


@every_method
def test_late_rows_end_with_the_numbers_of_the_sorted_stream(method, tmp_path):
    data = carts(150).drop_duplicates("time")
    rows, stream = rows_of(data), sb.Stream(CART, method, "cart", rng=3, lateness="2s")
    delays = np.random.default_rng(0).integers(0, 2000, len(rows)) * (np.arange(len(rows)) > 12)
    for number, index in enumerate(np.argsort(data.time.values + delays.astype("m8[ms]"), kind="stable")):
        stream.update(**rows[index])
        if number == 50:
            stream.save(tmp_path / "a.nc")
            stream = sb.Stream.load(tmp_path / "a.nc", CART, method)
    with pytest.raises(sb.DataError, match="late, and lateness= allows 2 s"):
        stream.update(rows[-1]["time"] - np.timedelta64(2001, "ms"), cart=rows[-1]["cart"], y=0)
    in_order = sb.Stream(CART, method, "cart", rng=3)
    in_order.run(data)
    for cart in "abc":
        assert_equal(*(each.update("2024-01-01T00:01", cart=cart, y=1) for each in (stream, in_order)))


assert_equal = np.testing.assert_equal


def test_a_late_row_may_come_first_and_set_the_step():
    stream = sb.Stream(walk(), UKF, lateness=4)
    stream.run(series(time=[4, 0, 2, 1, 3], y=[5.0, 1, 3, 2, 4]))
    assert stream.update(5, y=6)["x"] == sb.run(walk(), series(y=[1.0, 2, 3, 4, 5, 6]), UKF).x[-1]


def test_a_forecast_is_a_run_on_empty_rows():
    data, stream = ferries.reports().isel(time=slice(100)), sb.Stream(ferries.model, UKF, "vessel")
    stream.run(data)
    times, vessel = pd.date_range("2020-06-30T02:00", periods=3, freq="min"), stream.labels[1]
    own = data.isel(time=data.vessel.values == vessel).drop_vars("vessel")
    expected = sb.run(ferries.model, xr.concat([own, own.isel(time=[0]).reindex(time=times)], "time"), UKF)
    for forecast in (stream.forecast(times, vessel=vessel), stream.forecast(times).sel(vessel=vessel)):
        xr.testing.assert_equal(forecast.drop_vars("vessel"), expected.isel(time=slice(-3, None)))
    with pytest.raises(sb.DataError, match="vessel 5: there is no such series"):
        stream.forecast(times, vessel=5)


def test_a_forecast_takes_inputs_and_may_start_from_the_prior():
    forecast = sb.Stream(walk(move=lambda x, u: x + u), UKF).forecast([0, 1, 2], u=[1, 2, 3])
    np.testing.assert_allclose([forecast.x, forecast.x_sd**2], [[0, 1, 3], [1, 2, 3]], atol=1e-12)


def test_a_dropped_series_starts_again_from_the_prior():
    stream = sb.Stream(walk(), METHODS[1], "id", rng=0)
    first = stream.update(5, id=7, y=1)
    stream.update(5, id="other", y=1)
    stream.drop(7)
    assert stream.labels == ["other"]
    assert_equal(stream.update(0, id=7, y=1), first)
    with pytest.raises(sb.DataError, match="no series 8"):
        stream.drop(8)
    with pytest.raises(sb.DataError, match="label of its series as id="):
        stream.update(6, y=1)


@pytest.mark.parametrize("method", [UKF, sb.KalmanFilter()])
def test_text_inputs_may_come_late_and_show_new_labels(method, monkeypatch, tmp_path):
    monkeypatch.setattr(variables, "MOST_LABELS", 2)
    monkeypatch.setattr("seqbayes.streams.live.single.MOST_LABELS", 2)
    model = walk(lambda x, tag: x + len(tag), move=lambda x, gear: x + len(gear))
    tags = np.array([None, None, *("t" * n for n in (1, 2, 1, 3, 4, 5, 2, 6))])
    gears = np.array(["a", None, "bb", None, None, "ccc", "dddd", "eeeee", None, "a"])
    data = series(y=[np.nan, np.nan, *range(8)], tag=tags, gear=gears)
    stream = sb.Stream(model, method)
    updates = feed(stream, data.isel(time=slice(8)))
    stream.save(tmp_path / "a.nc")
    updates += feed(sb.Stream.load(tmp_path / "a.nc", model), data.isel(time=slice(8, None)))
    assert_same(updates, sb.run(model, data, method))


def test_an_input_that_starts_whole_keeps_its_later_fractions():
    model, stream = walk(lambda x, u: x + u), sb.Stream(walk(lambda x, u: x + float(u)), UKF)
    updates = [stream.update(time, y=1, u=u) for time, u in enumerate([1, 2, 2.5])]
    assert updates[-1]["x"] == pytest.approx(sb.run(model, series(y=[1, 1, 1], u=[1, 2, 2.5]), UKF).x[-1])


def test_an_argument_keeps_its_default_until_the_input_appears():
    stream = sb.Stream(walk(move=lambda x, u=1.0: x + u), UKF)
    means = [stream.update(time, **values)["x"] for time, values in enumerate([{}, {}, {"u": 5}, {}])]
    assert means == pytest.approx([0, 1, 2, 7])


def test_values_that_lack_their_sensors_input_are_warned_of_once():
    stream = sb.Stream(walk(lambda x, u: x + u), UKF)
    with pytest.warns(sb.SeqbayesWarning, match="count as missing.*time 0"):
        stream.update(0, y=1)
    assert stream.update(1, y=1)["x"] == 0


def test_an_array_may_be_absent_from_the_first_rows():
    model = sb.Model(
        {"x": sb.Variable(stats.norm(1, 1), coords={"site": ["p", "q", "r"]})},
        transition=sb.Transition(lambda x: np.roll(x, 1), sb.Gaussian(sd=1)),
        sensors=sb.Sensor("y", lambda x: x**2, sb.Gaussian(sd=[1, 2, 3])),
    )
    y = np.array([[np.nan] * 3, [1, 2, np.nan], [3, 1, 2]])
    data = xr.Dataset({"y": (("time", "site"), y)}, {"time": [0, 1, 2], "site": ["p", "q", "r"]})
    whole, stream = (
        sb.run(model, data, UKF, keep=["quantiles", "predicted"]),
        sb.Stream(model, UKF, keep=["quantiles", "predicted"]),
    )
    assert_same(feed(stream, data.isel(time=[0, 1])), whole.isel(time=[0, 1]))
    xr.testing.assert_identical(stream.run(data.isel(time=[2])), whole.isel(time=[2]))


def test_series_along_dimensions_go_on_in_any_order():
    y = np.random.default_rng(0).normal(size=(6, 2, 3))
    data = xr.Dataset({"y": (("time", "lat", "lon"), y)}, {"time": range(6), "lat": [0.5, 1.5], "lon": [7, 8, 9]})
    whole = sb.run(walk(), data, METHODS[1], rng=0, keep=["members"])
    stream = sb.Stream(walk(), METHODS[1], rng=0, keep=["members"])
    stream.run(data.isel(time=slice(3)))
    later = {"time": [3, 4], "lon": [2, 0, 1]}
    xr.testing.assert_identical(
        stream.run(data.isel(later).transpose()).transpose(*whole.dims), whole.isel(later).transpose(*whole.dims)
    )
    assert_same([stream.update(5, lat=1.5, lon=8, y=y[5, 1, 1])], whole.isel(time=[5], lat=1, lon=1))


@pytest.mark.parametrize(
    "times",
    [
        pd.to_datetime(["2023-01-31", "2023-02-28", "2023-05-31", "2023-06-30"]).values,
        [cftime.DatetimeNoLeap(2000, month, 1) for month in (1, 2, 5, 6)],
        pd.to_timedelta([0, 1, 4, 5], "ms").values,
        np.array([0.1, 0.2, 0.5, 0.6], np.float32),
        2**60 + np.array([0, 1, 4, 5]),
    ],
)
@pytest.mark.parametrize("lateness", [None, 0])
def test_the_first_spacing_is_the_step_on_every_kind_of_axis(times, lateness, tmp_path):
    data, stream = series(time=times, y=[1.0, 2, 3, 4]), sb.Stream(walk(), UKF, lateness=lateness)
    updates = feed(stream, data.isel(time=[0]))
    stream.save(tmp_path / "a.nc")
    updates += feed(sb.Stream.load(tmp_path / "a.nc", walk()), data.isel(time=[1, 2, 3]))
    assert_same(updates, sb.run(walk(), data, UKF))


def test_a_date_means_the_same_however_it_is_written():
    model = walk(move=lambda x, dt: x + dt, start="2024-01-01")
    zone = datetime.timezone(datetime.timedelta(hours=1))
    times = ["2024-01-01T00:00:01Z", datetime.datetime(2024, 1, 1, 1, 0, 2, tzinfo=zone)]
    times += [pd.Timestamp("2024-01-01 00:00:03.5"), np.datetime64("2024-01-01T00:01"), datetime.date(2024, 1, 2)]
    stream = sb.Stream(model, UKF)
    assert [stream.update(time)["x"] for time in times] == pytest.approx([1, 2, 3.5, 60, 86_400])
    with pytest.raises(sb.DataError, match="text such as 2024"):
        stream.update("01/02/2025")


@pytest.mark.parametrize("lateness", [None, 3])
def test_memory_does_not_grow_with_the_rows(lateness):
    stream, sizes = sb.Stream(walk(), UKF, lateness=lateness), []
    stream.update(-2, y=0), stream.update(-1, y=0), stream.update(0, y=0)
    tracemalloc.start()
    for start in (1, 401):
        for time in range(start, start + 400):
            stream.update(time, y=1)
        gc.collect()
        sys._clear_type_cache()  # which holds on to some thousands of attribute names
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 400 * 24  # less than one float a row


@pytest.mark.parametrize("method", [UKF, METHODS[1], Bootstrap()], ids=["compiled", "random", "own"])
@pytest.mark.parametrize("lateness", [None, 5])
def test_ctrl_c_at_any_line_changes_nothing(method, lateness):
    class Interrupter:
        """Raises at the n-th line that a call runs in the live package."""

        def __init__(self, lines):
            self.lines = lines

        def __call__(self, frame, event, _):
            if Path(frame.f_code.co_filename).name not in ("stream.py", "single.py", "series.py"):
                return None
            # Python looks for signals at calls and loops, so never at a bare return.
            if event == "line" and linecache.getline(frame.f_code.co_filename, frame.f_lineno) != last_line:
                self.lines -= 1
                if self.lines == 0:
                    raise KeyboardInterrupt
            return self

    last_line, model = "        return result\n", walk(move=lambda x, dt: x * 0.9**dt)
    stream, twin = (sb.Stream(model, method, rng=0, lateness=lateness) for _ in range(2))
    stream.update(0, y=1), twin.update(0, y=1)
    interrupted, tracer = 0, sys.gettrace()
    for time in range(1, 200):
        stream.update(2 * time, y=0.5), twin.update(2 * time, y=0.5)
        stream.update(2 * time, y=0.5), twin.update(2 * time, y=0.5)  # the first after a failure goes as a chunk
        sys.settrace(Interrupter(3 * time if isinstance(method, Bootstrap) else time))
        try:
            stream.update(2 * time + 1, y=3)
            break
        except KeyboardInterrupt:
            interrupted += 1
        finally:
            sys.settrace(tracer)
    twin.update(2 * time + 1, y=3)
    assert 15 < interrupted < 199
    assert_equal(stream.update(500, y=1), twin.update(500, y=1))


@pytest.mark.parametrize("method", METHODS[:3], ids=lambda method: type(method).__name__)
def test_a_gated_stream_skips_an_outlier_and_finds_a_lost_target(method):
    model = dataclasses.replace(walk(), sensors=sb.Sensor("y", lambda x: x, sb.Gaussian(sd=1), gate=0.999))
    y = np.sin(np.arange(40.0)) + 500 * (np.arange(40) >= 15)
    y[5] = 90
    updates = feed(sb.Stream(model, method, rng=0), series(y=y))
    assert [row for row, each in enumerate(updates) if each["rejected"]] == [5, *range(15, 23)]
    assert abs(updates[5]["x"]) < 2
    assert abs(updates[-1]["x"] - 500) < 2
    assert_same(updates, sb.run(model, series(y=y), method, rng=0))


def test_a_forecast_has_intervals_for_state_and_observations_whatever_the_stream_keeps():
    stream = sb.Stream(walk(), UKF, keep=[])
    stream.update(0, y=2), stream.update(1)
    forecast, variances = stream.forecast([2, 4], keep="quantiles"), np.array([2.5, 4.5])
    np.testing.assert_allclose([forecast.x_sd**2, forecast.y_predicted_sd**2], [variances, variances + 1])
    np.testing.assert_allclose(forecast.x_quantiles.sel(quantile=0.95), stats.norm(1, variances**0.5).ppf(0.95))


def test_a_long_chunk_with_late_rows_ends_as_the_sorted_one():
    times = np.arange(400.0)
    order = np.argsort(times + np.random.default_rng(0).uniform(0, 4, 400) * (times % 150 < 20))
    data, model = series(time=times, y=np.sin(times)), walk(move=lambda x, dt: x * 0.9**dt)
    stream = sb.Stream(model, METHODS[1], rng=0, lateness=4)
    last = stream.run(data.isel(time=order)).isel(time=-1)
    xr.testing.assert_identical(last, sb.run(model, data, METHODS[1], rng=0).isel(time=-1))


def test_a_copy_of_a_stream_goes_its_own_way():
    stream = sb.Stream(walk(), METHODS[1], rng=0)
    feed(stream, series(y=[1.0, 2, 3]))
    twin = copy.deepcopy(stream)
    expected = twin.update(3, y=4)
    twin.update(4, y=5)
    assert_equal(stream.update(3, y=4), expected)


def test_a_stream_shows_where_it_stands():
    stream = sb.Stream(CART, UKF, "cart", lateness="2s")
    assert "no row yet" in repr(stream)
    stream.run(data := carts())
    for fact in ("x, v, drag", "UnscentedKalmanFilter", "3 by cart", str(data.indexes["time"][-1]), "2s"):
        assert fact in repr(stream)


def test_wrong_settings_are_refused_before_any_work():
    for lateness in (-1, np.inf, "soon"):
        with pytest.raises(sb.SeqbayesError, match="lateness="):
            sb.Stream(walk(), UKF, lateness=lateness)
    with pytest.raises(sb.SeqbayesError, match="of memory"):
        sb.Stream(walk(), sb.ParticleFilter(10**13)).update(0, y=1)
