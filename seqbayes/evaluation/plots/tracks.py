"""Tracks in a plane, with ellipses of uncertainty."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.patches import Ellipse

from seqbayes.errors import DataError, SeqbayesError
from seqbayes.evaluation.layout import Layout
from seqbayes.evaluation.plots import style
from seqbayes.evaluation.plots.curves import curves_of
from seqbayes.evaluation.plots.style import COLOURS, DATA, TRUTH, named, titled
from seqbayes.montecarlo.arguments import check_count

_MOST_POINTS = 20_000


def plot_track(
    layout: Layout, x: str | None, y: str | None, data: Any, truth: Any, level: float, ellipses: int, ax: Any
) -> Any:
    style.check_level(level)
    check_count("ellipses", ellipses, least=0)
    components = _components(layout)
    if len(components) < 2 or layout.dim is None:
        raise SeqbayesError("a track needs time and two unknowns; use plot()")
    x = x or next(label for label in components if label != y)
    y = y or next(label for label in components if label != x)
    picks = [components[label] for label in style.chosen([x, y], list(components), ())]
    like = layout.result[picks[0][0]].isel(picks[0][1])

    def pair(source: Any, match: Any = layout.matched) -> Any:
        if source is None:
            return None
        source, found = layout.as_dataset(source), []
        for name, index in picks:
            if name not in source:
                raise DataError(f"there is no {name!r} to draw with the track")
            whole = layout.result[name]
            values = whole.copy(data=match(source, name, whole)).isel(index)
            found.append(layout.along_time(values))
        return np.stack(found, axis=-1)

    means, seen, actual = pair(layout.result), pair(data), pair(truth, layout.true_values)
    covariances = None
    if ellipses:
        if "covariance" not in layout.result:
            raise SeqbayesError("ellipses need the covariance: run with 'covariance' in keep=, or pass ellipses=0")
        block = layout.result["covariance"].sel(unknown=[x, y], unknown_2=[x, y])
        entries = [layout.along_time(block.isel(unknown=i, unknown_2=j)) for i in (0, 1) for j in (0, 1)]
        covariances = np.stack(entries, axis=-1).reshape(*means.shape, 2)

    (ax,) = style.panels(ax, 1, (6.5, 5))
    curves, drawn = curves_of(ax, layout, like), set()
    for number, (labels, _, (place, positions)) in enumerate(curves):
        positions = positions[np.isfinite(means[place, positions, 0])]
        index = place, positions[:: len(positions) // _MOST_POINTS + 1]
        pen, few = style.pen(number, len(curves)), len(curves) <= len(COLOURS)
        ax.plot(*means[index].T, label=(few and named(labels)) or "estimate", **pen)
        ax.plot(*means[place, positions[-1]], "o", markersize=4, color=pen["color"], label="end" * (not number))
        for row in np.unique(np.linspace(len(positions) - 1, 0, ellipses).astype(int)):
            assert covariances is not None
            shape = _ellipse(means[place, positions[row]], covariances[place, positions[row]], level)
            shape.set(facecolor=(pen["color"], 0.15), edgecolor=pen["color"], linewidth=0.6)
            ax.add_artist(shape)  # unlike add_patch this leaves the limits alone, which a vague start would swamp
        if (series := named(labels | {"method": ""})) not in drawn:
            drawn.add(series)
            for values, label, look in ((seen, "data", DATA), (actual, "truth", TRUTH)):
                if values is not None:
                    ax.plot(*values[index][np.isfinite(values[index]).all(axis=1)].T, label=label, **look)
    if ellipses:
        ax.fill([], [], facecolor=(COLOURS[0], 0.15), edgecolor=COLOURS[0], label=f"{100 * level:g}% region")
    first, second = (layout.result[name] for name, _ in picks)
    ax.set(xlabel=titled(x, first), ylabel=titled(y, second))
    ax.margins(0.08)
    extents = ax.dataLim.size
    if first.attrs.get("units") == second.attrs.get("units") and extents.max() < 30 * extents.min():
        ax.set_aspect("equal", adjustable="datalim")
    style.legend(ax)
    return ax


def _components(layout: Layout) -> dict[str, tuple[str, dict[Any, int]]]:
    """Each scalar unknown under its label in the covariance, as a variable and an index into it."""
    result, found = layout.result, {}
    rows = result.get("log_likelihood", xr.DataArray()).dims or (layout.dim, "method")
    for name in layout.unknowns:
        own = {dim: size for dim, size in result[name].sizes.items() if dim not in rows}
        for index in np.ndindex(*own.values()):
            label = f"{name}[{','.join(map(str, index))}]" if own else name
            found[label] = name, dict(zip(own, index, strict=True))
    return found


def _ellipse(mean: Any, covariance: Any, level: float) -> Ellipse:
    variances, directions = np.linalg.eigh(covariance)
    width, height = 2 * np.sqrt(-2 * np.log1p(-level) * np.maximum(variances, 0))
    return Ellipse(mean, width, height, angle=np.degrees(np.arctan2(directions[1, 0], directions[0, 0])))
