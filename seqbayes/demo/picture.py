"""The harbour's tracks, and one ferry's velocity under each method."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

FEATURED = 367791540
# Okabe and Ito's colours, and a shape for each, so that no reader needs to tell hues apart.
STYLES = (("#0072B2", "o", 8.0), ("#E69F00", "s", 4.5), ("#000000", "+", 4.0))


def draw(tracks: xr.Dataset, data: xr.Dataset) -> Figure:
    figure = Figure(figsize=(10, 5), layout="constrained")
    axes = figure.subplot_mosaic([["map", "velocity"], ["map", "spread"]], width_ratios=[1, 1.35])
    _draw_map(axes["map"], tracks.isel(method=0), data)
    _draw_velocity(axes["velocity"], axes["spread"], tracks.sel(vessel=FEATURED))
    for each in axes.values():
        each.spines[["top", "right"]].set_visible(False)
    return figure


def _draw_map(axes: Axes, tracks: xr.Dataset, data: xr.Dataset) -> None:
    for vessel in np.unique(tracks.vessel):
        track = tracks.isel(time=tracks.vessel.values == vessel)
        colour, width, layer = (STYLES[0][0], 2.2, 3) if vessel == FEATURED else ("0.68", 1.0, 1)
        axes.plot(track.east / 1e3, track.north / 1e3, color=colour, linewidth=width, zorder=layer)
    axes.plot(data.east / 1e3, data.north / 1e3, ".", color="0.25", markersize=2, label="reports")
    axes.plot([], color="0.68", label="filtered tracks")
    axes.plot([], color=STYLES[0][0], linewidth=2.2, label=f"ferry {FEATURED}")
    axes.set(xlabel="km east", ylabel="km north")
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_title("One hour in New York Harbor", loc="left")
    axes.legend(frameon=False, loc="center right", bbox_to_anchor=(1, 0.32))


def _draw_velocity(upper: Axes, lower: Axes, ferry: xr.Dataset) -> None:
    minutes = (ferry.time - ferry.time[0]) / np.timedelta64(1, "m")
    for name, (colour, marker, size) in zip(ferry.method.values, STYLES, strict=True):
        estimate = ferry.sel({"method": name})
        for axes, values in ((upper, estimate.v_north), (lower, estimate.v_north_sd)):
            axes.plot(minutes, values, marker, color=colour, markersize=size, label=name)
    upper.set_title(f"Three filters on ferry {FEATURED}", loc="left")
    upper.set(ylabel="northward velocity (m/s)")
    lower.set(xlabel="minutes", ylabel="its standard deviation (m/s)", ylim=(0, None))
    lower.legend(frameon=False, ncols=3, loc="lower center", columnspacing=0.8, handletextpad=0.1)
