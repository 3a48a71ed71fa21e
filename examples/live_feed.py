"""Ferries' reports, taken as they arrive by a service that crashes midway and loses nothing."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import seqbayes as sb

model = sb.models.constant_velocity(["east", "north"], agility=0.15, sensor_noise=10)
with Path("data/ferries.csv").open() as file:
    feed = list(csv.DictReader(file))  # stands for a queue that can be read again from any offset


def serve(checkpoint, positions, crash_at=None):
    """Write each report's estimate into `positions` under its offset, so that writing it twice does no harm."""
    if checkpoint.exists():
        stream = sb.Stream.load(checkpoint, model)
    else:
        stream = sb.Stream(model, sb.UnscentedKalmanFilter(), series="vessel", lateness="2min")
    for offset in range(stream.attrs.get("offset", 0), len(feed)):
        if offset == crash_at:
            raise ConnectionError(f"crashed at report {offset}")
        report = feed[offset]
        estimate = stream.update(
            report["time"], vessel=report["vessel"], east=float(report["east"]), north=float(report["north"])
        )
        positions[offset] = estimate["east"], estimate["north"]
        if offset % 100 == 99:
            stream.attrs["offset"] = offset + 1  # saved together with the beliefs
            stream.save(checkpoint)
    return stream


with TemporaryDirectory() as folder:
    unbroken, restarted = {}, {}
    serve(Path(folder, "unbroken.nc"), unbroken)
    try:
        serve(Path(folder, "ferries.nc"), restarted, crash_at=450)
    except ConnectionError as error:
        print(f"The service {error}, and starts again.")
    stream = serve(Path(folder, "ferries.nc"), restarted)

assert restarted == unbroken
print(f"All {len(restarted)} estimates are those of the unbroken run.\n{stream}")
ahead = stream.forecast(["2020-06-30T01:01", "2020-06-30T01:05"], vessel="367798430")
print(ahead[["east", "east_sd", "north", "north_sd"]].to_dataframe().round())
