"""What all the plots share: colours, panels, labels and the axis of time."""

import math
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import dates
from matplotlib import pyplot as plt
from matplotlib.axes import Axes

from seqbayes.errors import SeqbayesError
from seqbayes.evaluation.layout import Labels, Layout, describe, text

# Okabe and Ito's colours, which colour-blind readers can tell apart; dashes and markers repeat the difference.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
DASHES = ("-", "--", "-.", (0, (1, 1)), (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)))
MARKERS = "osD^vP"
DATA = {"linestyle": "", "marker": ".", "markersize": 3, "color": "0.3", "zorder": 1.5}
TRUTH: dict[str, Any] = {"color": "black", "linewidth": 0.8, "linestyle": (0, (2, 1)), "zorder": 3}
MOST_PANELS = 12
MOST_CURVES = 50


def pen(number: int, count: int) -> dict[str, Any]:
    """How to draw one of `count` curves; too many to name are all drawn alike."""
    if count > len(COLOURS):
        return {"color": COLOURS[0], "linewidth": 0.7, "alpha": 0.7}
    return {"color": COLOURS[number], "linestyle": DASHES[number], "linewidth": 1.3}


def panels(ax: Any, count: int, size: tuple[float, float], columns: int = 1, **options: Any) -> list[Axes]:
    """The user's axes, or new ones of this size each."""
    if ax is not None:
        axes = list(np.ravel(ax))
        if len(axes) != count or not all(isinstance(each, Axes) for each in axes):
            raise SeqbayesError(f"this plot has {count} panels, so ax= needs as many Axes; or name fewer variables")
        return axes
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figsize = size[0] * columns, size[1] * rows + 1
    _, grid = plt.subplots(rows, columns, figsize=figsize, squeeze=False, layout="constrained", **options)
    for spare in grid.flat[count:]:
        spare.remove()
    for each in grid.flat[:count]:
        each.spines[["top", "right"]].set_visible(False)
    return list(grid.flat[:count])


def returned(axes: list[Axes]) -> Any:
    return axes[0] if len(axes) == 1 else np.array(axes)


def chosen(names: Any, known: Sequence[Hashable], default: Sequence[Hashable]) -> list[Any]:
    names = list(default) if names is None else [names] if isinstance(names, str) else list(names)
    for name in (name for name in names if name not in known):
        raise SeqbayesError(f"there is no {name!r} to plot; choose from {', '.join(map(str, known))}")
    if not names:
        raise SeqbayesError("there is nothing to plot")
    return names


def check_level(level: Any) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise SeqbayesError(f"level= is a probability such as 0.9, not {level!r}")


def plain(words: Any) -> str:
    """Matplotlib would read what lies between dollar signs as mathematics."""
    return str(words).replace("$", r"\$")


def titled(name: Hashable, variable: xr.DataArray) -> str:
    units = variable.attrs.get("units")
    return plain(f"{name} [{units}]" if units else name)


def named(labels: Labels) -> str:
    """For a legend, in which a method's name speaks for itself."""
    method = [text(labels["method"])] if "method" in labels else []
    others = describe({name: label for name, label in labels.items() if name != "method"})
    return plain(", ".join(filter(None, [*method, others])))


def legend(ax: Axes) -> None:
    """Above the panel, where it hides nothing; each label once."""
    handles, labels = ax.get_legend_handles_labels()
    if entries := dict(zip(labels, handles, strict=True)):
        columns = max(1, int(ax.bbox.width / ax.figure.dpi * 14 / (max(map(len, entries)) + 8)))
        place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.1}
        ax.legend(entries.values(), entries.keys(), ncols=columns, frameon=False, fontsize="small", **place)


def note(ax: Axes, words: str) -> None:
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    ax.text(0.99, 0.98, words, transform=ax.transAxes, ha="right", va="top", fontsize="small", bbox=box)


def on_axis(times: Any) -> Any:
    """Times as Matplotlib can place them."""
    if times.dtype.kind == "m":
        return times / np.timedelta64(1, "s")
    if hasattr(times[0], "calendar"):
        return xr.DataArray(times, dims="time").dt.decimal_year.values
    return times


def label_time(ax: Axes, layout: Layout) -> None:
    times = layout.times
    unit = " [s]" if times.dtype.kind == "m" else " [year]" if hasattr(times[0], "calendar") else ""
    ax.set_xlabel(titled(layout.dim, layout.result[layout.dim]) + unit)
    if times.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
