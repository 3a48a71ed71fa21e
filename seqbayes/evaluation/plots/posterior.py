"""Pictures of a posterior's draws, and of the iterations that led to them."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from seqbayes.errors import SeqbayesError
from seqbayes.evaluation.layout import text
from seqbayes.evaluation.plots import style
from seqbayes.evaluation.plots.style import COLOURS, MOST_CURVES, TRUTH, plain, titled

_DRAWS = ("chain", "draw")
_TELLING = ("misfit", "change", "temperature", "acceptance")
_LOGARITHMIC = ("misfit", "change", "temperature")
_MOST_TICKS = 12


def plot_posterior(posterior: xr.Dataset, names: Any, truth: Any, level: float, ax: Any) -> Any:
    style.check_level(level)
    known = list(posterior.data_vars)
    names = style.chosen(names, known, known[: style.MOST_PANELS])
    axes = style.panels(ax, len(names), (3.6, 1.9), columns=2 if len(names) == 4 else 3)
    tails, interval = [(1 - level) / 2, 0.5, (1 + level) / 2], f"{100 * level:g}% interval"
    for each, name in zip(axes, names, strict=True):
        draws = posterior[name].transpose(*_DRAWS, ...)
        actual = _true_value(truth, name, draws)
        draw = _draw_histogram if draws.ndim == 2 else _draw_intervals
        draw(each, draws, tails, interval, actual)
    style.legend(axes[0])
    return style.returned(axes)


def _draw_histogram(ax: Axes, draws: xr.DataArray, tails: list[float], interval: str, actual: Any) -> None:
    values = draws.values[np.isfinite(draws.values)]
    low, median, high = np.quantile(values, tails)
    span = np.quantile(values, [min(0.001, tails[0]), max(0.999, tails[2])])
    ax.hist(values, 40, range=tuple(span), density=True, histtype="stepfilled", color=COLOURS[0], alpha=0.35)
    ax.plot([low, high], [0, 0], color=COLOURS[0], linewidth=3, label=interval, clip_on=False, zorder=3)
    ax.plot(median, 0, "o", color=COLOURS[0], markerfacecolor="white", clip_on=False, zorder=4)
    if actual is not None:
        ax.axvline(float(actual), label="truth", **TRUTH)
    ax.set(xlabel=titled(draws.name, draws), ylabel="density", yticks=[])
    ax.xaxis.set_major_locator(MaxNLocator(4))


def _draw_intervals(ax: Axes, draws: xr.DataArray, tails: list[float], interval: str, actual: Any) -> None:
    dims, shape = draws.dims[2:], draws.shape[2:]
    low, median, high = np.quantile(draws.values, tails, axis=(0, 1)).reshape(3, -1)
    labels = draws[dims[0]].values
    if len(dims) == 1 and len(low) > _MOST_TICKS and labels.dtype.kind in "iuf" and (np.diff(labels) > 0).all():
        places = labels
        ax.fill_between(places, low, high, color=COLOURS[0], alpha=0.25, linewidth=0, label=interval)
        ax.plot(places, median, color=COLOURS[0])
        ax.set_xlabel(titled(dims[0], draws[dims[0]]))
    else:
        places = np.arange(len(low))
        ax.vlines(places, low, high, color=COLOURS[0], label=interval)
        ax.plot(places, median, "o", color=COLOURS[0], markersize=4)
        ticks = places[:: (len(places) - 1) // _MOST_TICKS + 1]
        parts = [draws[dim].values[index] for dim, index in zip(dims, np.unravel_index(ticks, shape), strict=True)]
        words = [plain(", ".join(map(text, each))) for each in zip(*parts, strict=True)]
        ax.set_xticks(ticks, words, rotation=90 * (sum(map(len, words)) > 30))
        ax.set(xlabel=plain(", ".join(map(str, dims))), xlim=(-0.5, len(low) - 0.5))
    if actual is not None:
        ax.plot(places, actual.ravel(), "x", color="black", markersize=4, label="truth")
    ax.set_ylabel(titled(draws.name, draws))


def plot_pair(posterior: xr.Dataset, x: str, y: str, truth: Any, ax: Any) -> Any:
    scalars = [name for name, each in posterior.data_vars.items() if each.ndim == 2]
    first, second = (posterior[name] for name in style.chosen([x, y], scalars, ()))
    (ax,) = style.panels(ax, 1, (4.5, 3.2))
    points = (each.values.ravel()[:: each.size // 5000 + 1] for each in (first, second))
    ax.plot(*points, ".", markersize=2, alpha=0.4, color=COLOURS[0], label="draws")
    actual = _true_value(truth, x, first), _true_value(truth, y, second)
    if all(each is not None for each in actual):
        ax.plot(*actual, "x", color="black", label="truth")
    ax.set(xlabel=titled(x, first), ylabel=titled(y, second))
    style.legend(ax)
    return ax


def plot_convergence(history: xr.Dataset, posterior: xr.Dataset, summary: xr.Dataset, names: Any, ax: Any) -> Any:
    steps = [name for name, each in history.data_vars.items() if "iteration" in each.dims]
    default = [name for name in _TELLING if name in steps]
    if not {"misfit", "temperature"} & set(steps):  # Markov chains, which their traces show best
        default = list(map(str, posterior.data_vars))[: style.MOST_PANELS]
    traced = set(posterior.data_vars) - (set(default) & set(steps) if names is None else set())
    names = style.chosen(names, [*steps, *posterior.data_vars], default)
    axes = style.panels(ax, len(names), (6.5, 1.6))
    for each, name in zip(axes, names, strict=True):
        variable, dim = (posterior[name], "draw") if name in traced else (history[name], "iteration")
        lines = variable.transpose(..., dim).values.reshape(-1, variable.sizes[dim])[:MOST_CURVES]
        look = {"linewidth": 0.5, "linestyle": "-"} if name in traced else {"marker": "."}
        for number, line in enumerate(lines):
            each.plot(variable[dim].values, line, **style.pen(number, len(lines)) | look)
        each.set(xlabel=dim, ylabel=titled(name, variable))
        each.xaxis.set_major_locator(MaxNLocator(integer=True))
        if name not in traced and name in _LOGARITHMIC and (lines > 0).any():
            each.set_yscale("log", nonpositive="mask")
        if name == "misfit" and name not in traced and "data" in summary:
            each.axhline(float(summary["data"].mean()), label="number of data", **TRUTH)
            style.legend(each)
    return style.returned(axes)


def _true_value(truth: Any, name: str, draws: xr.DataArray) -> Any:
    """From a mapping, or from a simulated truth, whose first row holds the parameters and the start."""
    if truth is None or name not in truth:
        return None
    value, one = truth[name], draws.isel(dict.fromkeys(_DRAWS, 0), drop=True)
    try:
        if isinstance(value, xr.DataArray):
            value = value.isel({dim: 0 for dim in value.dims if dim not in one.dims}, drop=True)
            return value.reindex_like(one).variable.set_dims(dict(one.sizes)).values
        return np.broadcast_to(np.asarray(value, float), one.shape)
    except ValueError:
        raise SeqbayesError(f"truth= does not give {name!r} in its shape, {one.shape}") from None
