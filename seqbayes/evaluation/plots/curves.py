"""Drawing one variable against time, series by series, however long it is."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from seqbayes.evaluation.layout import Labels, Layout
from seqbayes.evaluation.plots.style import MOST_CURVES, note, on_axis

_BINS = 2000  # more than a figure has pixels across


class Curve(NamedTuple):
    """One series of one component: `place` picks it from what `Layout.along_time` gives."""

    labels: Labels
    times: Any
    place: tuple[int, Any]


def curves_of(ax: Axes, layout: Layout, like: xr.DataArray) -> list[Curve]:
    """Those that have any values, and no more than can be seen."""
    present, times = np.isfinite(layout.along_time(like)), on_axis(layout.times)

    def each() -> Iterator[tuple[Any, Any]]:
        for place in np.flatnonzero(present.any(axis=1)):
            yield from ((place, group) for group in np.unique(layout.codes[present[place]]))

    found = each()
    shown = list(itertools.islice(found, MOST_CURVES))
    if more := sum(1 for _ in found):
        note(ax, f"the first {len(shown)} of {len(shown) + more}")
    return [
        Curve(layout.labels(like, place, group), times[layout.groups[group]], (place, layout.groups[group]))
        for place, group in shown
    ]


def draw_line(ax: Axes, times: Any, values: Any, period: float | None = None, **style: Any) -> None:
    """A long line keeps each bin's extremes, and an angle's is cut where it wraps."""
    if len(values) > 4 * _BINS and period is None:
        starts, low, high = _extremes(values, values)
        times, values = np.repeat(times[starts], 2), np.column_stack([low, high]).ravel()
    cuts = _wraps(values, period)
    if len(values) == 1:
        style["marker"] = "o"
    ax.plot(np.insert(times, cuts, times[cuts]), np.insert(values, cuts, np.nan), **style)


def draw_points(ax: Axes, times: Any, values: Any, **style: Any) -> None:
    """Of very many, a regular sample and each bin's extremes."""
    times, values = times[np.isfinite(values)], values[np.isfinite(values)]
    if len(values) > 10 * _BINS:
        starts, low, high = _extremes(values, values)
        sample = slice(None, None, len(values) // (5 * _BINS))
        times, values = np.r_[times[sample], times[starts], times[starts]], np.r_[values[sample], low, high]
    if len(values) > 1000:
        style["markersize"] = 1.2
    ax.plot(times, values, **style)


def draw_band(ax: Axes, times: Any, mean: Any, low: Any, high: Any, period: float | None, **style: Any) -> None:
    cuts = _wraps(mean, period)
    if len(mean) > 4 * _BINS:
        starts, low, high = _extremes(low, high)
        wrapping = np.searchsorted(starts, cuts, "right") - 1  # such a bin's extremes span the circle
        low[wrapping] = high[wrapping] = np.nan
        times, cuts = times[starts], cuts[:0]
    low, high = (np.insert(edge, cuts, np.nan) for edge in (low, high))
    ax.fill_between(np.insert(times, cuts, times[cuts]), low, high, linewidth=0, **style)


def _wraps(values: Any, period: float | None) -> Any:
    return np.flatnonzero(abs(np.diff(values)) > (np.inf if period is None else period / 2)) + 1


def _extremes(low: Any, high: Any) -> tuple[Any, Any, Any]:
    starts = np.linspace(0, len(low) - 1, _BINS).astype(int)
    return starts, np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
