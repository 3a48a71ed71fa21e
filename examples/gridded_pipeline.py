"""A cloudy satellite record, filtered cell by cell from one Zarr store to another. It needs seqbayes[dask,zarr].

Only a few chunks are in memory at a time. Under a `dask.distributed.Client` the same lines run on a cluster.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import seqbayes as sb

model = sb.Model(
    state={"anomaly": sb.Variable(stats.norm(0, 1), units="K")},
    transition=sb.Transition(lambda anomaly: 0.98 * anomaly, noise=sb.Gaussian(sd=0.2)),
    sensors=sb.Sensor("retrieved", lambda anomaly: anomaly, noise=sb.Gaussian(sd=0.5)),
)

rng = np.random.default_rng(0)
grid = {"time": pd.date_range("2024", periods=366), "lat": np.arange(-5.0, 5), "lon": np.arange(160.0, 180)}
actual = np.empty([len(axis) for axis in grid.values()])
actual[0] = rng.normal(size=actual.shape[1:])
for day in range(1, len(actual)):
    actual[day] = 0.98 * actual[day - 1] + rng.normal(0, 0.2, actual.shape[1:])
truth = xr.DataArray(actual, grid)
clear, sea = rng.random(truth.shape) < 0.4, (truth.lat < 3) | (truth.lon < 175)
record = (truth + rng.normal(0, 0.5, truth.shape)).where(clear).where(sea).to_dataset(name="retrieved")

with TemporaryDirectory() as folder:
    source, target = Path(folder, "record.zarr"), Path(folder, "analysis.zarr")
    record.chunk(time=122, lon=10).to_zarr(source, consolidated=False)

    data = sb.open_observations(source, chunks={})  # nothing is read yet
    analysis = sb.run(model, data, sb.KalmanFilter(), keep=["sd"])  # nor computed
    analysis.to_zarr(target, consolidated=False)

    analysis = sb.open_observations(target)

for name, estimate in (("retrievals", record.retrieved), ("analysis", analysis.anomaly)):
    error = np.sqrt(((estimate - truth) ** 2).mean())
    print(
        f"{name:<11} cover {estimate.count() / truth.where(sea).count():4.0%} of the sea, and err by {error:.2f} K"
    )
print(f"The analysis expects to err by {np.sqrt((analysis.anomaly_sd**2).mean()):.2f} K.")
