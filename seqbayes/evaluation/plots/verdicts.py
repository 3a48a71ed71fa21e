"""Pictures of a run's diagnostics, and of a comparison's scores."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import special

from seqbayes.errors import SeqbayesError
from seqbayes.evaluation import table
from seqbayes.evaluation.checks import FEWEST_PARTICLES, Finding, Rows
from seqbayes.evaluation.diagnosis import diagnose
from seqbayes.evaluation.innovations import innovations_of
from seqbayes.evaluation.layout import Layout
from seqbayes.evaluation.plots import style
from seqbayes.evaluation.plots.curves import draw_points
from seqbayes.evaluation.plots.style import COLOURS, DATA, MARKERS, on_axis, plain

_LAGS = 20
_SHADES = {"too large": COLOURS[1], "too small": COLOURS[5], "correlated": COLOURS[2], "biased": COLOURS[3]}
_HATCHES = {"too large": "//", "too small": "\\\\", "correlated": "..", "biased": "--"}


def plot_diagnostics(layout: Layout, data: Any, ax: Any) -> Any:
    if "method" in layout.result.dims:
        raise SeqbayesError("choose one method first, as in comparison.sel({'method': name})")
    innovations, findings = innovations_of(layout, data), diagnose(layout, data).findings
    rows = [Rows(layout, name, each.forecast, each.scores) for name, each in innovations.items()]
    rows = [each for each in rows if len(each.values)]
    has_ess = "ess" in layout.result and bool(layout.result["ess"].notnull().any())
    if layout.dim is None or not (rows or has_ess):
        raise SeqbayesError("there are no innovations along time to plot; see diagnose(data)")
    axes = style.panels(ax, 2 * len(rows) + has_ess, (4.8, 1.8), columns=2, **_widths(bool(rows)))
    times = on_axis(layout.times)

    for own, left, right in zip(rows, axes[::2], axes[1::2], strict=False):
        order, reach = own.positions.argsort(kind="stable"), special.ndtri(0.95)
        draw_points(left, times[own.positions[order]], own.values[order], **DATA)
        left.axhspan(
            -reach,
            reach,
            color="0.88",
            zorder=0,
            label=f"90% expected, {np.mean(abs(own.values) < reach):.0%} found",
        )
        left.update_datalim([(left.convert_xunits(end), 0) for end in (times.min(), times.max())])
        left.set_ylabel(plain(f"{own.name}\ninnovation [sd]"))
        _shade(left, [each for each in findings if each.variable == own.name and each.kind in _SHADES])
        style.label_time(left, layout)
        style.legend(left)
        _draw_autocorrelation(right, own)
    if has_ess:
        own = Rows(layout, "ess", layout.result["ess"], None)
        order = own.positions.argsort(kind="stable")
        draw_points(axes[-1], times[own.positions[order]], own.values[order], **DATA)
        axes[-1].axhline(FEWEST_PARTICLES, color=COLOURS[1], linestyle="--", label="collapsed below this")
        axes[-1].set(yscale="log", ylabel="effective\nparticles")
        style.label_time(axes[-1], layout)
        style.legend(axes[-1])
    return style.returned(axes)


def _widths(two_columns: bool) -> dict[str, Any]:
    return {"width_ratios": (3, 1)} if two_columns else {}


def _shade(ax: Axes, findings: list[Finding]) -> None:
    """A strip for each kind of finding along the foot of the panel, so that none hides another."""
    kinds = list(dict.fromkeys(each.kind for each in findings))
    low, high = ax.get_ylim()
    ax.set_ylim(low - 0.08 * len(kinds) * (high - low), high)
    for number, kind in enumerate(kinds):
        look = {"facecolor": _SHADES[kind], "hatch": _HATCHES[kind] * 2, "edgecolor": "white", "linewidth": 0}
        for each in [each for each in findings if each.kind == kind][: style.MOST_CURVES]:
            start, end = on_axis(np.array([each.start, each.end]))
            ax.axvspan(start, end, 0.06 * number, 0.06 * number + 0.055, label=kind, **look)


def _draw_autocorrelation(ax: Axes, rows: Rows) -> None:
    scores, lags = rows.values, np.arange(1, min(_LAGS, np.diff(rows.edges).max() - 1) + 1)
    sequence = np.repeat(rows.edges[:-1], np.diff(rows.edges))
    products = [np.sum((scores[lag:] * scores[:-lag])[sequence[lag:] == sequence[:-lag]]) for lag in lags]
    ax.axhspan(*np.array([-2, 2]) / np.sqrt(len(scores)), color="0.88", zorder=0)
    ax.bar(lags, np.divide(products, scores @ scores or 1), color=COLOURS[0], width=0.6)
    ax.set(xlabel="lag [observations]", ylabel="autocorrelation")
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def plot_scores(layout: Layout, names: Any, ax: Any) -> Any:
    comparison = layout.result
    if not (known := table.score_names(comparison)):
        raise SeqbayesError("this result has no scores; they come from sb.compare")
    headlines = table.headline_names(comparison)
    names = style.chosen(names, known, [*headlines[:-3][: style.MOST_PANELS - 3], *headlines[-3:]])
    methods = [plain(name) for name in comparison["method"].values]
    axes = style.panels(ax, len(names), (2.8, 0.5 + 0.2 * len(methods)), columns=3, sharey=True)
    for each, name in zip(axes, names, strict=True):
        values = comparison[name].values
        for number, value in enumerate(values):
            each.plot(value, number, MARKERS[number % len(MARKERS)], color=COLOURS[number % len(COLOURS)])
        if (aim := table.ideal(name)) is not None:
            each.axvline(aim, color="0.4", linestyle="--", linewidth=0.8)
        finite = values[np.isfinite(values)]
        if len(finite) and 0 < 30 * finite.min() < finite.max():
            each.set_xscale("log")
        else:
            each.xaxis.set_major_locator(MaxNLocator(3))
            each.ticklabel_format(axis="x", useOffset=False)
            if name != "log_evidence":  # from zero, so that a small difference looks small
                each.update_datalim([(0, 0), (name.endswith("_coverage"), 0)])
        source = name.rpartition("_")[0].replace("_forecast", "_predicted")
        has_units = name.endswith(("_rmse", "_crps")) and source in comparison
        each.set_xlabel(style.titled(name, comparison[source if has_units else name]))
        each.set_yticks(range(len(methods)), methods)
        each.set_ylim(len(methods) - 0.5, -0.5)
        each.margins(x=0.06)
        each.grid(axis="y", color="0.9")
    return style.returned(axes)
