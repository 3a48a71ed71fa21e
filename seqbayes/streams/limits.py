"""Refusing work that cannot fit in memory, or that would never end, before any of it is done."""

import math
import os
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from seqbayes.errors import DataError, SeqbayesError
from seqbayes.filters.protocol import Filter
from seqbayes.filters.report import QUANTILES
from seqbayes.model.model import Model
from seqbayes.model.names import Names
from seqbayes.model.schema import Schema
from seqbayes.streams.arrangement import Arrangement
from seqbayes.streams.clock import MOST_STEPS
from seqbayes.streams.results import what_to_keep
from seqbayes.streams.runner import count_points, require_method
from seqbayes.streams.timeline import FIXED, Pace

MOST_STEPS_IN_ALL = 10_000_000_000  # between the rows of one series


def require_room(
    model: Model, schema: Schema, method: Filter, rows: int, keep: Collection[str] | None, series: int = 1
) -> None:
    """Refuse to report `rows` rows, holding `series` beliefs at once, if even a low estimate exceeds the memory."""
    require_method(method)
    size, observed, points = _count_unknowns(model, schema), schema.observed_size, count_points(method)
    keep, name = what_to_keep(keep, size), type(method).__name__
    fewer_rows = "take fewer rows at a time, with sb.Stream or smaller Dask chunks"

    needs = {("the estimates of {rows:,} rows", fewer_rows): rows * (2 * size + 2 + len(method.health))}
    if "predicted" in keep:
        needs["the forecasts of {rows:,} rows", f"leave 'predicted' out of keep=, or {fewer_rows}"] = (
            2 * rows * observed
        )
    for kept, what, numbers in (
        ("covariance", "the covariance of {size:,} unknowns", size**2),
        ("quantiles", "the quantiles of {size:,} unknowns", size * len(QUANTILES)),
        ("members", "{points:,} members of {size:,} unknowns", (size + 1) * points),
    ):
        if kept in keep:
            needs[what + " in each of {rows:,} rows", f"leave {kept!r} out of keep=, or {fewer_rows}"] = (
                rows * numbers
            )

    belief = size * points if points else size**2 * method.gaussian
    if points:
        needs["{name}'s {points:,} points of {size:,} unknowns", "use fewer"] = 3 * belief + (observed + 4) * points
    elif method.gaussian:
        what = "{name}'s covariances of {size:,} unknowns and {observed:,} observed values"
        remedy = "use an ensemble method, or leave independent places out of dims= so that they are separate series"
        needs[what, remedy] = 8 * belief + 4 * size * observed
    needs["the beliefs of {series:,} series", "take fewer series at a time"] = (series - 1) * belief

    if (total := 8 * sum(needs.values())) > memory():
        what, remedy = max(needs, key=needs.__getitem__)
        what = what.format(name=name, rows=rows, size=size, observed=observed, points=points, series=series)
        raise SeqbayesError(
            f"this needs at least {_in_units(total)} of memory and there is {_in_units(memory())}, "
            f"above all for {what}; {remedy}"
        )


def require_room_for_history(steps: int, numbers_each: int) -> None:
    if (total := 8 * steps * numbers_each) > memory():
        raise SeqbayesError(
            f"smoothing needs {_in_units(total)} of memory for the beliefs at {steps:,} steps, and there is "
            f"{_in_units(memory())}; look fewer steps ahead, with lag="
        )


def require_few_steps(rows: Arrangement, paces: list[Pace]) -> None:
    """Refuse a fixed step that is tiny beside the time that it must cross."""
    steps = [pace.step for pace in paces if pace.kind == FIXED and pace.step]
    times = rows.timeline.ticks[:, 0]
    if not steps or times.max() - times.min() + rows.timeline.dated <= MOST_STEPS * min(steps):
        return
    for positions, (kind, step) in zip(rows.groups, paces, strict=True):
        if kind == FIXED and step and len(positions) > 1:
            counts = np.diff(rows.timeline.ticks[positions], axis=0).sum(axis=1) / step
            if counts.max() > MOST_STEPS or counts.sum() > MOST_STEPS_IN_ALL:
                raise DataError(
                    f"at {rows.locate(positions[counts.argmax() + 1])}: the spacing from the row before is "
                    f"{counts.max():.7g} steps of {step:g}{' s' * rows.timeline.dated} and the series has "
                    f"{counts.sum():.3g}, which is more than the limit of {MOST_STEPS:,} between rows or "
                    f"{MOST_STEPS_IN_ALL:,} in all; let the transition take dt, or give Transition(step=) the "
                    "true step, or 'row' for one step a row"
                )


@cache
def memory() -> float:
    """The bytes that the machine has, or that its container may use if those are fewer."""
    limits = [math.inf]
    with suppress(AttributeError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def _count_unknowns(model: Model, schema: Schema) -> int:
    if any(callable(prior) or model.variables[name].dims for name, prior in model.priors.items()):
        with np.errstate(all="ignore"):
            return sum(unknown.prior.size for unknown in Names(model, schema).unknowns)
    return sum(prior.size for prior in model.priors.values())


def _in_units(size: float) -> str:
    power = min(int(math.log10(size)) // 3, 6)
    return f"{size / 1000**power:,.1f} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB', 'EB')[power]}"
