"""Long streams, large fleets and stores larger than memory, each in a process of its own."""

import argparse
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import xarray as xr
from scipy import stats

import seqbayes as sb
from measure import peak_bytes

MIB = 2**20
CAP = 640 * MIB  # the libraries alone take over half of it
KALMAN = sb.KalmanFilter()
VESSEL = sb.models.constant_velocity()


def rows(count=10_000_000):
    """One `Stream.update` for each row. Memory is flat if the last nine tenths add less than a MiB."""
    stream, peaks, rng = sb.Stream(VESSEL, KALMAN), [], np.random.default_rng(0)
    began = time.process_time()
    for start in range(0, count, 1000):
        for second, (east, north) in enumerate(rng.normal(size=(1000, 2)).tolist(), start):
            stream.update(second, east=east, north=north)
        if start + 1000 in (count // 10, count):
            peaks.append(peak_bytes() / MIB)
    each = (time.process_time() - began) / count * 1e6
    print(f"{count:,} rows, {each:.1f} µs each; {peaks[0]:.1f} MiB after a tenth, and {peaks[1]:.1f} at the end")
    return peaks[1] - peaks[0] < 1


def vessels(count=10_000):
    """Interleaved series. Ten times the rows may take twelve times the time and memory, and a stream no more."""

    def reports(each):
        rng, size = np.random.default_rng(0), count * each
        columns = {"east": rng.normal(size=size), "north": rng.normal(size=size)}
        columns["vessel"] = rng.permutation(np.arange(size) % count)
        return xr.Dataset({name: ("time", values) for name, values in columns.items()}, {"time": np.arange(size)})

    def whole(data):
        sb.run(VESSEL, data, KALMAN, series="vessel")

    def live(data):
        stream = sb.Stream(VESSEL, KALMAN, "vessel")
        columns = (data[name].values for name in ("time", "vessel", "east", "north"))
        for second, vessel, east, north in zip(*columns, strict=True):
            stream.update(second, vessel=vessel, east=east, north=north)

    small, large, met = reports(20), reports(200), True
    whole(small.isel(time=slice(100))), live(small.isel(time=slice(1000)))
    for name, work, most in (("Stream.update", live, 1.5), ("sb.run", whole, 12)):
        seconds, sizes = [], []
        for data in (small, large):
            began = time.process_time()
            work(data)
            seconds.append(time.process_time() - began)
            # The resident size would hide a small run in memory that an earlier one has freed.
            tracemalloc.start()
            work(data)
            sizes.append(tracemalloc.get_traced_memory()[1] / MIB), tracemalloc.stop()
            print(f"{name}, {count:,} vessels, {data.time.size:,} rows: {seconds[-1]:.2f} s, {sizes[-1]:.0f} MiB")
        met &= seconds[1] <= 12 * seconds[0] and sizes[1] <= most * sizes[0]
    return met


def store(cells=512):
    """From one Zarr store to another on Dask's threads. The first is four times the memory that may be used."""
    import dask.array as da
    import zarr

    names = [f"gauge_{number}" for number in range(8)]
    model = sb.Model(
        {"level": stats.norm(0, 1)},
        transition=sb.Transition(lambda level: 0.9 * level, sb.Gaussian(sd=1)),
        sensors=[sb.Sensor(name, lambda level: level, sb.Gaussian(sd=1)) for name in names],
    )
    shape, rng = (4 * CAP // (8 * len(names) * cells), cells), da.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "in.zarr"), Path(folder, "out.zarr")
        values = {name: (("time", "cell"), rng.normal(size=shape, chunks=(2048, 128))) for name in names}
        plain = {name: {"compressors": None} for name in names}
        xr.Dataset(values, {"time": np.arange(shape[0])}).to_zarr(source, consolidated=False, encoding=plain)
        began, data = time.perf_counter(), sb.open_observations(source, chunks={})
        sb.run(model, data, KALMAN, keep=["sd"])[["level", "level_sd"]].to_zarr(target, consolidated=False)
        seconds, peak = time.perf_counter() - began, peak_bytes()
        size = sum(each.stat().st_size for each in source.rglob("*") if each.is_file())
        expected = sb.run(model, data.isel(cell=-1).compute(), KALMAN).level
        agrees = np.array_equal(zarr.open_group(target)["level"][:, -1], expected)
    print(f"{size / MIB:,.0f} MiB filtered in {seconds:.0f} s within {peak / MIB:.0f} MiB; the cap is {CAP // MIB}")
    return agrees and peak <= CAP <= size / 4


def warm():
    """The compiler's memory is not a stream's."""
    stream = sb.Stream(VESSEL, KALMAN)
    return all(stream.update(second, east=0) for second in range(3))


if __name__ == "__main__":
    checks = {check.__name__: check for check in (warm, rows, vessels, store)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", nargs="?", choices=checks, help="by default, all")
    if name := parser.parse_args().check:
        sys.exit(0 if checks[name]() else f"MISSED {name}: {checks[name].__doc__}")
    sys.exit(max(subprocess.call([sys.executable, __file__, name]) for name in checks))
