"""A Dask-backed Dataset gives a lazy result with exactly the numbers of the run in memory."""

import os
import time
import warnings
from dataclasses import replace

import dask
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from scipy import stats

import seqbayes as sb

METHODS = [sb.KalmanFilter(), sb.UnscentedKalmanFilter(), sb.ParticleFilter(200), sb.EnsembleKalmanInversion(8)]
KALMAN = METHODS[0]
every_method = pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__)

STEPPED = sb.Model(
    state={"level": stats.norm(1, 2), "trend": stats.norm(0.1, 0.3)},
    transition=sb.Transition(
        lambda level, trend: (level + trend, 0.8 * trend), sb.Gaussian(cov=[[0.2, 0.03], [0.03, 0.05]])
    ),
    sensors=sb.Sensor("y", lambda level: level, sb.Gaussian(sd=1.5)),
)
CONTINUOUS = sb.Model(
    state={"level": stats.norm(1, 2)},
    transition=sb.Transition(lambda level, dt: level + 0.01 * dt, sb.Gaussian(sd=lambda dt: 0.3 * dt**0.5)),
    sensors=STEPPED.sensors,
)


def grid(length=14):
    """Cells that are empty throughout, at first, at last and in the middle."""
    y = np.random.default_rng(0).normal(1, 1, (length, 2, 3))
    y[:, 0, 1] = y[:9, 0, 2] = y[3:, 1, 0] = y[4:10, 1, 1] = np.nan
    return xr.Dataset(
        {"y": (("time", "lat", "lon"), y, {"units": "K"})}, {"time": np.arange(length), "lat": [5, 6]}
    )


def vessels():
    """Interleaved labels: one comes late, and one never has a value."""
    random = np.random.default_rng(1)
    names = np.array([*random.choice(["a", "b", "mute"], 24), *random.choice(["late", "b"], 8)], object)
    y = np.where((names == "mute") | (random.random(32) < 0.3), np.nan, random.normal(1, 1, 32))
    return xr.Dataset({"y": ("time", y), "name": ("time", names)}, {"time": np.cumsum(random.integers(0, 3, 32))})


def forbid(*_, **__):
    raise AssertionError("something was computed")


def assert_same(model, data, method, chunks, **options):
    lazy = sb.run(model, data.chunk(chunks), method, rng=3, **options)
    assert all(variable.chunks is not None for variable in lazy.data_vars.values())
    expected = sb.run(model, data, method, rng=3, **options)
    xr.testing.assert_identical(lazy.compute(), expected)
    return expected


@every_method
@pytest.mark.parametrize("model", [STEPPED, CONTINUOUS], ids=["stepped", "continuous"])
def test_a_grid_with_empty_cells_gets_the_numbers_of_the_run_in_memory(model, method):
    result = assert_same(model, grid(), method, {"time": 4, "lon": 2})
    assert result.level[:, 0, 1].isnull().all() and result.level[-1, 0, 2].notnull()


@every_method
@pytest.mark.parametrize(
    "model",
    [replace(STEPPED, transition=replace(STEPPED.transition, step=1)), CONTINUOUS],
    ids=["stepped", "continuous"],
)
def test_labelled_series_get_the_numbers_of_the_run_in_memory(model, method):
    result = assert_same(model, vessels(), method, {"time": 5}, series="name")
    assert result.sel(name="mute").level.isnull().all()


@pytest.mark.parametrize("chunks", [{"time": 1}, {"time": -1, "lat": 1}, {"time": (5, 0, 9), "lon": 1}])
def test_any_chunks_will_do(chunks):
    assert_same(STEPPED, grid().drop_vars("time").transpose("lon", "time", "lat"), METHODS[2], chunks)


@pytest.mark.parametrize("model", [STEPPED, CONTINUOUS], ids=["stepped", "continuous"])
@pytest.mark.parametrize("lon", [0, 1, 2])
def test_a_lone_series_may_be_empty_at_first_or_throughout(model, lon):
    assert_same(model, grid().isel(lat=0, lon=lon), KALMAN, {"time": 4})


def test_the_step_comes_from_the_whole_axis():
    data = grid(6).assign_coords(time=[0, 4, 8, 12, 13, 17])
    assert_same(STEPPED, data, KALMAN, {"time": 3})


def test_inputs_are_held_across_chunks_and_text_keeps_its_meaning():
    spreads = {"fine": 0.5, "poor": 3.0, "awful": 9.0}
    model = sb.Model(
        state={"level": lambda base: stats.norm(base, 2)},
        transition=sb.Transition(lambda level, push, gear: level + push * spreads[gear], sb.Gaussian(sd=0.5)),
        sensors=sb.Sensor("y", lambda level, bias: level + bias.sum(), sb.Gaussian(sd=1)),
    )
    gear = np.array(["poor", None, "fine", *[None] * 6, "awful", None, None, "poor", None], object)
    push = np.where(np.arange(14) % 6, np.nan, np.arange(14) / 10 + 0.1)
    data = grid().assign(
        gear=("time", gear), push=("time", push), base=("lon", [1.0, 2, 3]), bias=("k", [0.1, 0.2])
    )
    assert_same(model, data, METHODS[1], {"time": 4, "lon": 2, "k": 1})


def test_a_function_may_accept_only_the_inputs_that_the_data_holds():
    offsets = {17: 0.5, 23: -0.5}
    model = replace(STEPPED, sensors=sb.Sensor("y", lambda level, tag: level + offsets[tag], sb.Gaussian(sd=1)))
    assert_same(model, grid().assign(tag=("time", [17, 23] * 7)), METHODS[1], {"time": 4})


def test_array_variables_members_and_quantiles_come_through():
    model = sb.Model(
        state={"x": sb.Variable(stats.norm(1, 2), dims="lat", units="K")},
        transition=sb.Transition(lambda x: 0.9 * x[::-1], sb.Gaussian(sd=0.5)),
        sensors=sb.Sensor("y", lambda x: x, sb.Gaussian(sd=2)),
    )
    data = grid().where(lambda data: data.lon != 1)
    assert_same(
        model, data, METHODS[2], {"time": 5, "lat": 1, "lon": 1}, keep=["members", "quantiles", "predicted"]
    )
    with pytest.raises(sb.ModelError, match="needs a method that has members"):
        sb.run(model, data.chunk(), KALMAN, keep=["members"])


def test_separate_problems_without_time_are_lazy_too():
    model = sb.Model(parameters={"level": stats.norm(1, 2)}, sensors=STEPPED.sensors)
    assert_same(model, grid().isel(time=0), METHODS[2], {"lon": 2}, dim=None)


def test_rejected_rows_are_marked():
    model = replace(STEPPED, sensors=replace(STEPPED.sensors[0], gate=0.999))
    data = grid()
    data.y[6, 0, 0] = 80
    result = assert_same(model, data, KALMAN, {"time": 4})
    assert result.rejected.dtype == bool and result.rejected[6, 0, 0] and result.rejected.sum() == 1


def test_nothing_is_computed_until_asked():
    model = replace(STEPPED, sensors=sb.Sensor("y", lambda level, gain: gain * level, sb.Gaussian(sd=1)))
    data = grid().assign(gain=lambda data: data.y.fillna(2), unused=lambda data: data.y).chunk(time=4, lon=2)
    with dask.config.set(scheduler=forbid):
        result = sb.run(model, data, KALMAN)
    assert result.level.chunks == data.y.chunks


def test_computing_twice_gives_the_same_draws():
    lazy = sb.run(STEPPED, grid().chunk(time=4), METHODS[2])
    xr.testing.assert_identical(lazy.compute(), lazy.compute())


def test_a_chunk_is_read_only_when_its_turn_comes():
    events = []

    def read(block, block_info):
        events.append(block_info[0]["array-location"][0][0])
        return block

    def observe(level, t):
        events.append(float(t)) if isinstance(t, float) else None
        time.sleep(0.001)
        return np.array(float(level))

    data = grid().isel(lat=0, lon=0).chunk(time=2)
    data["y"] = data.y.copy(data=data.y.data.map_blocks(read, meta=np.empty(0)))
    lazy = sb.run(replace(STEPPED, sensors=sb.Sensor("y", observe, sb.Gaussian(sd=1))), data, METHODS[1])
    events.clear()
    lazy.compute(scheduler="threads", num_workers=4)
    rows = [event for event in events if event % 1 == 0]  # binding tries the sensor at a fractional time
    assert rows == sorted(rows) and rows[-1] == 13


def test_an_error_names_the_time_and_the_series():
    data = grid()
    data.y[9, 1, 2] = np.inf
    lazy = sb.run(STEPPED, data.chunk(time=4, lon=2), KALMAN)
    with pytest.raises(sb.DataError, match="'y' is inf at time 9, lat 6, lon 2"):
        lazy.compute()


def test_time_may_not_run_backwards_between_chunks():
    data = grid(8).assign_coords(time=[0, 1, 2, 3, 2, 3, 4, 5]).isel(lat=0, lon=0)
    with pytest.raises(sb.DataError, match="at time 2: time runs backwards"):
        sb.run(STEPPED, data.chunk(time=4), KALMAN).compute()


def with_missing_gain():
    model = replace(STEPPED, sensors=sb.Sensor("y", lambda level, gain: gain * level, sb.Gaussian(sd=1)))
    return model, grid().assign(gain=("time", [1.0] * 5 + [np.nan] * 9)).chunk(time=4)


def test_a_warning_comes_once_when_the_result_is_computed():
    lazy = sb.run(*with_missing_gain(), KALMAN)
    with pytest.warns(sb.SeqbayesWarning, match="count as missing.*the first at time 5, lat 5, lon 0") as caught:
        lazy.compute()
    assert len(caught) == 1


def test_a_store_streams_to_a_store(tmp_path):
    grid().chunk(time=4, lon=2).to_zarr(tmp_path / "in.zarr", consolidated=False)
    data = sb.open_observations(tmp_path / "in.zarr", chunks={})
    sb.run(STEPPED, data, KALMAN).to_zarr(tmp_path / "out.zarr", consolidated=False)
    written = xr.load_dataset(tmp_path / "out.zarr", engine="zarr", consolidated=False)
    xr.testing.assert_identical(written, sb.run(STEPPED, grid(), KALMAN))


def test_a_cluster_that_loses_a_worker_midway_gives_the_same_numbers_and_warnings(tmp_path):
    from distributed import Client, LocalCluster

    data, method, marker = grid(24), METHODS[2], tmp_path / "killed"
    expected, reads = sb.run(STEPPED, data, method, rng=3), tmp_path / "reads"

    def die_once(block, block_info):
        """Each chunk is read once for the survey, and again for the filter."""
        if block_info[0]["chunk-location"] == (3, 0, 0):
            if reads.exists() and not marker.exists():
                marker.touch()
                os._exit(1)
            reads.touch()
        return block

    doomed = data.chunk(time=4, lon=2)
    doomed["y"] = doomed.y.copy(data=doomed.y.data.map_blocks(die_once, meta=np.empty((0, 0, 0))))
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path, "silence_logs": 50}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            **settings,
        ) as cluster,
        Client(cluster),
    ):
        xr.testing.assert_identical(sb.run(STEPPED, doomed, method, rng=3).compute(), expected)
        assert marker.exists()
        xr.testing.assert_identical(
            sb.run(STEPPED, data.chunk(time=9).persist(), method, rng=3).compute(), expected
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            sb.run(*with_missing_gain(), KALMAN).compute()
        assert any("count as missing" in str(each.message) for each in caught)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("cells", [0, 1, 3], ids=["lone", "one column", "three columns"])
def test_filtered_blocks_are_written_as_they_come(cells, threads, tmp_path):
    held, names = [], ("filter", "level", "trend", "covariance", "y_predicted", "log_likelihood", "nis")

    def count_held(key, result, graph, state, worker):
        blocks = (key[1:] for key in state["cache"] if key[0].startswith(names))
        held.append(len({tuple(filter(None, sorted(place))) for place in blocks}))

    data = xr.Dataset({"y": (("time", "cell"), np.ones((80, max(cells, 1))))}, {"time": np.arange(80)})
    data.to_zarr(tmp_path / "in.zarr", consolidated=False, encoding={"y": {"chunks": (2, 1)}})
    data = sb.open_observations(tmp_path / "in.zarr", chunks={})
    result = sb.run(STEPPED, data if cells else data.isel(cell=0), KALMAN)
    with Callback(posttask=count_held), dask.config.set(num_workers=threads):
        result.to_zarr(tmp_path / "out.zarr", consolidated=False)
    assert 1 <= max(held) < 15  # of 40 in a column; how many depends on the threads' timing
