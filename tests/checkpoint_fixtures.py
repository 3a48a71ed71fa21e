"""Writes the checkpoints in tests/checkpoints that are not there yet. Those that are must load for ever."""

from pathlib import Path

import numpy as np
import xarray as xr
from scipy import stats

import seqbayes as sb
from seqbayes.streams.live.checkpoint import VERSION

FOLDER = Path(__file__).with_name("checkpoints")
SAVED_ROWS, POINTS = 20, 400

_SENSOR = sb.Sensor("y", lambda x, v, gauge: x + 0.5 * v + len(gauge), sb.Gaussian(sd=3))
MOVING = sb.Model(
    {"x": stats.norm(1, 2), "v": stats.norm(0.5, 1)},
    transition=sb.Transition(
        lambda x, v, push, dt: (x + dt * v, v + dt * push),
        sb.Gaussian(cov=lambda dt: np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])),
    ),
    sensors=_SENSOR,
)
STATIC = sb.Model(parameters=MOVING.state, sensors=_SENSOR)
CASES = {
    "gaussian": (MOVING, sb.UnscentedKalmanFilter(), "2s"),
    "particles": (MOVING, sb.ParticleFilter(POINTS), None),
    "static-particles": (STATIC, sb.ParticleFilter(POINTS), None),
    "ensemble": (MOVING, sb.EnsembleKalmanInversion(POINTS), None),
}


def data():
    k = np.arange(24)
    columns = {
        "y": np.where(k % 5 == 4, np.nan, 3 + k / 4 + 2 * np.sin(k)),
        "push": np.where(k % 6 < 2, np.cos(k), np.nan),
        "gauge": np.array(["a", "bb", "ccc"], object)[k % 3],
        "cart": np.array(["left", "right"], object)[k % 2],
    }
    times = np.datetime64("2024-01-01", "ns") + k * np.timedelta64(250, "ms")
    return xr.Dataset({name: ("time", values) for name, values in columns.items()}, {"time": times})


if __name__ == "__main__":
    for name, (model, method, lateness) in CASES.items():
        if not (path := FOLDER / f"version-{VERSION}-{name}.nc").exists():
            stream = sb.Stream(model, method, "cart", rng=0, lateness=lateness)
            last = stream.run(data().isel(time=slice(SAVED_ROWS))).isel(time=-2)
            stream.attrs |= {name: last[name].item() for name in ("x", "v", "x_sd", "v_sd")}
            stream.save(path)
