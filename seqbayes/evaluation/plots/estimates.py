"""Estimates and forecasts with their bands, over the data."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from seqbayes.errors import DataError
from seqbayes.evaluation.innovations import Innovations
from seqbayes.evaluation.intervals import estimate_interval, forecast_interval
from seqbayes.evaluation.layout import Layout, difference, text
from seqbayes.evaluation.plots import style
from seqbayes.evaluation.plots.curves import curves_of, draw_band, draw_line, draw_points
from seqbayes.evaluation.plots.style import COLOURS, DATA, TRUTH, named, plain, titled


class Panel(NamedTuple):
    """The arrays have the shape of `mean`, or are `None`."""

    name: str
    kind: str
    mean: xr.DataArray
    band: tuple[Any, Any] | None
    period: Any
    seen: Any
    seen_name: str
    truth: Any


def plot_estimates(layout: Layout, names: Any, data: Any, truth: Any, level: float, ax: Any) -> Any:
    style.check_level(level)
    result, lone = layout.result, data.name if isinstance(data, xr.DataArray) else None
    data, truth = (xr.Dataset() if each is None else layout.as_dataset(each) for each in (data, truth))
    forecasts = [name for name in layout.observed if f"{name}_predicted_sd" in result]
    if data and lone is None and not data.keys() & layout.observed.keys():
        raise DataError(f"the data has none of the observed variables: {', '.join(layout.observed)}")
    if truth and not truth.keys() & layout.unknowns.keys():
        raise DataError(f"truth= holds none of the unknowns: {', '.join(layout.unknowns)}")

    beneath = _data_beneath(layout, data)
    left_over = [name for name in forecasts if name in data and name not in beneath.values()]
    known = [*layout.unknowns, *forecasts, *(f"{name}_predicted" for name in forecasts)]
    default = list(dict.fromkeys([*layout.unknowns, *left_over]))
    shown = style.chosen(names, list(dict.fromkeys(known)), default[: style.MOST_PANELS])
    if lone is not None and len(shown) == 1:
        beneath[shown[0]] = str(lone)

    panels = []
    for name in shown:
        if name in layout.unknowns:
            kind, mean, band = "estimate", result[name], estimate_interval(layout, name, level)
            source, period = beneath.get(name, ""), layout.period(name)
        else:
            name = source = name if name in forecasts else name.removesuffix("_predicted")
            kind, mean, band = "forecast", result[f"{name}_predicted"], forecast_interval(layout, name, level)
            period = layout.period(name, observed=True)
        seen = difference(layout.matched(data, source, mean), 0, period) if source in data else None
        true = name in truth and kind == "estimate"
        actual = difference(layout.true_values(truth, name, mean), 0, period) if true else None
        panels.append(Panel(name, kind, mean, band, period, seen, source, actual))

    axes = style.panels(ax, len(panels), (8, 2.6 if len(panels) == 1 else 1.7), sharex=layout.dim is not None)
    keys: list[str] = []
    for each, panel in zip(axes, panels, strict=True):
        each.set_ylabel(titled(panel.name, panel.mean))
        _painter(layout, panel)(each, layout, panel, f"{100 * level:g}% interval")
        if layout.dim is not None:
            style.label_time(each, layout)
        if not set(labels := each.get_legend_handles_labels()[1]) <= set(keys):
            style.legend(each)
            keys = labels
    for each in axes[:-1] if ax is None and layout.dim is not None else ():
        each.set_xlabel("")
    if names is None and len(default) > len(shown):
        style.note(axes[-1], f"{len(default) - len(shown)} more variables are not shown")
    return style.returned(axes)


def _data_beneath(layout: Layout, data: xr.Dataset) -> dict[str, str]:
    """An observed variable goes with the unknown of its name, or one that is nearer to it than its forecast."""
    pairs = {name: name for name in layout.unknowns if name in layout.observed and name in data}
    for name in layout.observed:
        if name in pairs or name not in data or f"{name}_predicted_sd" not in layout.result:
            continue
        found = Innovations(layout, data, name)
        judged = np.isfinite(found.scores)
        nearest = 0.95 * np.sum(found.errors[judged] ** 2)
        for unknown in (each for each in layout.unknowns if each not in pairs):
            if (estimate := layout.result[unknown]).dims == found.forecast.dims and estimate.shape == judged.shape:
                misses = difference(estimate.values, found.observed, layout.period(unknown))[judged]
                if np.sum(misses**2) < nearest:
                    pairs[unknown] = name
                    break
    return pairs


def _painter(layout: Layout, panel: Panel) -> Any:
    if layout.dim is None:
        return _draw_snapshot
    others = [size for dim, size in panel.mean.sizes.items() if dim != layout.dim]
    is_field = np.prod(others) > 2 * len(COLOURS) and len(layout.groups) == 1 and "method" not in panel.mean.dims
    return _draw_field if is_field else _draw_curves


def _draw_curves(ax: Axes, layout: Layout, panel: Panel, interval: str) -> None:
    def arranged(values: Any) -> Any:
        return None if values is None else layout.along_time(panel.mean, values)

    curves = curves_of(ax, layout, panel.mean)
    mean, seen, truth, periods = map(arranged, (panel.mean.values, panel.seen, panel.truth, panel.period))
    band, few = [arranged(edge) for edge in panel.band or ()], len(curves) <= len(COLOURS)
    drawn, extent = set(), []
    for number, (labels, times, index) in enumerate(curves):
        pen, period = style.pen(number, len(curves)), None if periods is None else periods[index][0]
        label = (named(labels) or panel.kind) if few else panel.kind
        draw_line(ax, times, mean[index], period, label=label, **pen)
        edges = [edge[index] for edge in band]
        if edges and few:
            shade = {"color": pen["color"], "alpha": 0.25 if len(curves) == 1 else 0.15}
            draw_band(
                ax, times, mean[index], edges[0], edges[1], period, label=None if number else interval, **shade
            )
        extent += _informed(mean[index], edges)[: None if few else 1]
        if (series := named(labels | {"method": ""})) in drawn:
            continue
        drawn.add(series)
        if seen is not None:
            colour = {"color": pen["color"]} if few and series else {}
            label = "data" if panel.seen_name == panel.name else plain(panel.seen_name)
            draw_points(ax, times, seen[index], label=label, **DATA | colour)
        if truth is not None:
            known = np.isfinite(truth[index])
            draw_line(ax, times[known], truth[index][known], period, label="truth", **TRUTH)
        extent += [each[index] for each in (seen, truth) if each is not None]
    values = np.concatenate([[], *extent])
    if (values := values[np.isfinite(values)]).size and (margin := 0.05 * np.ptp(values)):
        limit = np.inf if periods is None else 0.55 * periods.max()
        ax.set_ylim(max(values.min() - margin, -limit), min(values.max() + margin, limit))


def _informed(mean: Any, edges: list[Any]) -> list[Any]:
    """The values that set the scale, which a vague prior's first rows must not."""
    if not edges or not np.isfinite(width := edges[1] - edges[0]).any():
        return [mean]
    start = np.argmax(width <= 5 * np.median(width[np.isfinite(width)]))
    return [each[start:] for each in (mean, *edges)]


def _draw_field(ax: Axes, layout: Layout, panel: Panel, interval: str) -> None:
    """Too many components for lines: the mean as colour, over time and the components."""
    dims = [dim for dim in panel.mean.dims if dim != layout.dim]
    values, places = layout.along_time(panel.mean), panel.mean[dims[0]].values
    if len(dims) > 1 or places.dtype.kind not in "iuf" or not (np.diff(places) > 0).all():
        places = np.arange(len(values))
        ax.set_ylabel(plain(" × ".join(map(str, dims))) + ", by position")
    else:
        ax.set_ylabel(titled(dims[0], panel.mean[dims[0]]))
    rows, columns = (slice(None, None, size // 1000 + 1) for size in values.shape)
    colours = "viridis" if panel.period is None else "twilight"
    times = style.on_axis(layout.times)[columns]
    mesh = ax.pcolormesh(times, places[rows], values[rows, columns], cmap=colours, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label=titled(panel.name, panel.mean), pad=0.01)


def _draw_snapshot(ax: Axes, layout: Layout, panel: Panel, interval: str) -> None:
    """No time: a point and its interval for each component."""
    places = np.arange(panel.mean.size)
    ax.plot(places, panel.mean.values.ravel(), "o", color=COLOURS[0], markersize=4, label=panel.kind)
    if panel.band:
        ax.vlines(places, panel.band[0].ravel(), panel.band[1].ravel(), color=COLOURS[0], alpha=0.5, label=interval)
    for values, label, marker in ((panel.seen, "data", "."), (panel.truth, "truth", "x")):
        if values is not None:
            ax.plot(places, values.ravel(), marker, color="black", label=label)
    ticks = places[:: len(places) // 10 + 1]
    ax.set_xticks(ticks, [plain(", ".join(map(text, layout.labels(panel.mean, i, 0).values()))) for i in ticks])
    ax.set_xlabel(plain(", ".join(map(str, panel.mean.dims))))
