"""Calendars, narrow types and units, from a file through a run and back to a file."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import seqbayes as sb

MODEL = sb.Model(
    state={"level": sb.Variable(stats.norm(10, 3), units="K")},
    transition=sb.Transition(lambda level: 1 + 0.9 * level, sb.Gaussian(sd=0.5)),
    sensors=sb.Sensor("y", lambda level: level, sb.Gaussian(sd=2)),
)
STEPS = np.array([0, 1, 2, 5, 6, 9, 13, 14])
VALUES = np.array([9, 12, 11, 8, 10, 13, 12, 9])


def by_hand():
    mean, variance, means = 10.0, 9.0, []
    for steps, y in zip(np.diff(STEPS, prepend=0), VALUES, strict=True):
        for _ in range(steps):
            mean, variance = 1 + 0.9 * mean, 0.81 * variance + 0.25
        gain = variance / (variance + 4)
        mean, variance = mean + gain * (y - mean), (1 - gain) * variance
        means.append(mean)
    return means


def dates(calendar, freq):
    return xr.date_range("2000-02-25", periods=15, freq=freq, calendar=calendar, use_cftime=True)[STEPS]


TIMES = {
    "360_day days": dates("360_day", "D"),
    "noleap days": dates("noleap", "D"),
    "noleap months": dates("noleap", "MS"),
    "julian years": dates("julian", "YS"),
    "uint8": STEPS.astype("uint8"),
    "int64 beyond floats": STEPS + 2**60,
    "float32 tenths": (STEPS / 10 + 3).astype("float32"),
    "seconds": np.datetime64("2024-01-01", "s") + STEPS,
}


def through_files(data, path, chunks, model=MODEL):
    def write(dataset, name):
        file = path.with_stem(name)
        if path.suffix == ".zarr":
            dataset.chunk(chunks or {}).to_zarr(file, consolidated=False)
        else:
            dataset.to_netcdf(file)
        return file

    result = sb.run(model, sb.open_observations(write(data, "in"), chunks=chunks), sb.KalmanFilter())
    written = sb.open_observations(write(result, "out"))
    xr.testing.assert_identical(written, result.compute())
    return written


@pytest.mark.parametrize(("suffix", "chunks"), [(".nc", None), (".zarr", {"time": 3})])
@pytest.mark.parametrize("times", TIMES)
def test_any_kind_of_time_counts_its_steps_and_comes_back(times, suffix, chunks, tmp_path):
    data = xr.Dataset({"y": ("time", VALUES * 1.0)}, {"time": TIMES[times]})
    result = through_files(data, tmp_path / f"file{suffix}", chunks)
    np.testing.assert_allclose(result.level, by_hand(), rtol=1e-12)
    np.testing.assert_array_equal(result.time, data.time)


@pytest.mark.parametrize(("suffix", "chunks"), [(".zarr", None), (".nc", {"time": 3})])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32", "packed"])
def test_narrow_data_is_filtered_in_double_precision_and_keeps_its_units(dtype, suffix, chunks, tmp_path):
    values = VALUES.astype(float if dtype == "packed" else dtype)
    data = xr.Dataset({"y": ("time", values, {"units": "degC"})}, {"time": ("time", STEPS, {"units": "m"})})
    if dtype == "packed":
        data.y.encoding = {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -1}
    result = through_files(data, tmp_path / f"file{suffix}", chunks)
    np.testing.assert_allclose(result.level, by_hand(), rtol=1e-12)
    units = {name: result[name].units for name in ("level", "level_sd", "y_predicted", "y_predicted_sd", "time")}
    assert list(units.values()) == ["K", "K", "degC", "degC", "m"]


@pytest.mark.parametrize(("calendar", "days"), [("360_day", 3), ("noleap", 1), ("all_leap", 2)])
def test_dt_follows_the_calendar(calendar, days, tmp_path):
    model = sb.Model(
        state={"age": 0.0},
        transition=sb.Transition(lambda age, dt: age + dt),
        sensors=sb.Sensor("y", lambda age: age, sb.Gaussian(sd=1)),
        time_unit="day",
    )
    times = xr.date_range("2001-02-28", "2001-03-01", calendar=calendar, use_cftime=True)[[0, -1]]
    result = through_files(xr.Dataset({"y": ("time", [0, 0])}, {"time": times}), tmp_path / "file.nc", None, model)
    assert result.age.values.tolist() == [0, days]


def test_changing_a_result_changes_neither_the_data_nor_the_next_result():
    data = xr.Dataset({"y": ("time", VALUES)}, {"time": STEPS})
    result = sb.run(MODEL, data, sb.KalmanFilter())
    result.time.attrs["note"] = result.unknown.attrs["note"] = "mine"
    assert not data.time.attrs and not sb.run(MODEL, data, sb.KalmanFilter()).unknown.attrs
