"""Running the demo: a table on the terminal, and the tracks as NetCDF and as a picture."""

from pathlib import Path

import click
import numpy as np
import xarray as xr

import seqbayes as sb
from seqbayes.demo.ferries import model, reports
from seqbayes.demo.picture import draw

METHODS: dict[str, sb.Filter] = {
    "particle filter": sb.ParticleFilter(10_000),
    "unscented Kalman": sb.UnscentedKalmanFilter(),
    "ensemble inversion": sb.EnsembleKalmanInversion(100),
}


def show(output: Path) -> None:
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.FileError(str(output), error.strerror) from None
    data = reports()
    click.echo(f"Tracking {len(np.unique(data.vessel))} vessels in New York Harbor from {data.time.size} reports.")
    click.echo("The first run after installing compiles the filters, which takes about a minute.\n")
    for method in METHODS.values():  # so that the table's seconds leave out compiling
        sb.run(model, data.isel(time=slice(40)), method, series="vessel", rng=0)

    tracks = sb.compare(model, data, METHODS, series="vessel", rng=0)
    click.echo(table(tracks))
    tracks.to_netcdf(output / "ferries.nc")
    draw(tracks, data).savefig(output / "ferries.png", dpi=110)
    click.echo(f"\nWrote {output / 'ferries.nc'} and {output / 'ferries.png'}")


def table(tracks: xr.Dataset) -> str:
    position = tracks[["east", "north"]].to_dataarray()
    offset = position - position.isel(method=0, drop=True)
    distance = np.sqrt((offset**2).sum("variable").mean("time"))
    spread = np.sqrt((tracks.east_sd**2 + tracks.north_sd**2).mean("time"))
    lines = [f"{'method':<20}{'seconds':>9}{'log evidence':>15}{'uncertainty':>14}{'disagreement':>15}"]
    columns = (tracks.method, tracks.seconds, tracks.log_evidence, spread, distance)
    for row in zip(*map(np.asarray, columns), strict=True):
        lines.append("{:<20}{:>9.3f}{:>15.1f}{:>12.1f} m{:>13.2f} m".format(*row))
    return "\n".join(
        [
            *lines,
            "\nUncertainty is the method's own standard deviation of a position, and disagreement",
            "its distance from the particle filter's estimate; both are root mean squares.",
        ]
    )
