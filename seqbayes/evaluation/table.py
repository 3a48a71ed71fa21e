"""A comparison's scores as a table."""

import html
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqbayes.evaluation.scores import LEVEL


class Comparison(xr.Dataset):
    """A Dataset that prints as its table of scores. Whatever is derived from it is a plain Dataset."""

    __slots__ = ()

    @classmethod
    def _construct_direct(cls, *arguments: Any, **options: Any) -> Any:
        return xr.Dataset._construct_direct(*arguments, **options)

    def __repr__(self) -> str:
        return as_text(self) if score_names(self) else super().__repr__()

    def _repr_html_(self) -> str:
        table = f"<pre>{html.escape(as_text(self))}</pre>" if score_names(self) else ""
        return table + self.copy()._repr_html_()


def score_names(comparison: xr.Dataset) -> list[str]:
    scores = comparison.data_vars.items()
    return [str(name) for name, each in scores if each.dims == ("method",) and _is_score(str(name))]


def headline_names(comparison: xr.Dataset) -> list[str]:
    """Scores against the truth, where there are any, say more than those of the forecasts."""
    names = score_names(comparison)
    of_truth = [name for name in names if "_forecast_" not in name]
    return of_truth if any(name.endswith("_rmse") for name in of_truth) else names


def as_frame(comparison: xr.Dataset) -> pd.DataFrame:
    columns = {name: comparison[name].values for name in score_names(comparison)}
    return pd.DataFrame(columns, comparison.get_index("method"))


def ideal(name: str) -> float | None:
    """The right value of a score of calibration."""
    return LEVEL if name.endswith("_coverage") else 1.0 if name == "nees" else None


def as_text(comparison: xr.Dataset) -> str:
    rows = [["", *(f"{name}  " for name in comparison["method"].values)]]
    for name in headline_names(comparison):
        values = comparison[name].values
        aim = "" if ideal(name) is None else f" (ideal {_number(name, ideal(name))})"
        cells = [_number(name, value) for value in values]
        best = cells[np.nan_to_num(_badness(name, values), nan=np.inf).argmin()] if len(set(cells)) > 1 else None
        rows.append([name + aim, *(cell + (" *" if cell == best else "  ") for cell in cells)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows]
    sizes = ", ".join(f"{dim}: {size}" for dim, size in comparison.sizes.items() if "unknown" not in str(dim))
    return "\n".join([*lines, f"* best in its row. The estimates are in this Dataset ({sizes})."])


def _is_score(name: str) -> bool:
    return name in ("log_evidence", "seconds", "nees") or name.endswith(("_rmse", "_crps", "_coverage"))


def _badness(name: str, values: Any) -> Any:
    if name == "nees":
        return abs(np.log(np.maximum(values, 1e-300)))
    return -values if name == "log_evidence" else abs(values - (ideal(name) or 0))


def _number(name: str, value: Any) -> str:
    if np.isnan(value):
        return "-"
    if name.endswith("_coverage"):
        return f"{value:.0%}"
    if name == "log_evidence" and abs(value) < 1e9:
        return f"{value:.1f}"
    return f"{value:.0f}" if 99.95 <= value < 1e6 else f"{value:#.3g}"
