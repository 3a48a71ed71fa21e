"""Which series of a table to filter, along which rows, and at what pace."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from seqbayes.errors import warn
from seqbayes.kernels.compiled import Flags, Indices, Matrix, compiled
from seqbayes.streams.arrangement import Arrangement
from seqbayes.streams.limits import require_few_steps
from seqbayes.streams.observations import Observations
from seqbayes.streams.timeline import Pace


class Leg(NamedTuple):
    """The rows that one series has in a table."""

    series: int
    pace: Pace
    rows: Indices


@dataclass(frozen=True)
class Legs:
    """Many of those, in arrays: an object for each would cost more than filtering a short series."""

    series: Indices
    lengths: Indices
    rows: Indices  # of one leg after another
    pace_numbers: Indices
    paces: list[Pace]  # each once
    blank: bool = False  # a lone series of nothing but gaps, which asks for the prior's forecast

    def __len__(self) -> int:
        return len(self.series)

    def __iter__(self) -> Iterator[Leg]:
        start, numbers = 0, (self.series.tolist(), self.pace_numbers.tolist(), self.lengths.tolist())
        for series, pace, length in zip(*numbers, strict=True):
            yield Leg(series, self.paces[pace], self.rows[start : (start := start + length)])

    def where(self, kept: Flags) -> "Legs":
        return self if kept.all() else self._part(kept, kept.repeat(self.lengths))

    def pieces(self, count: int) -> list["Legs"]:
        """At most so many runs of neighbours, with about as many rows each."""
        ends = np.append(0, self.lengths.cumsum())
        cuts = np.unique(ends.searchsorted(np.linspace(0, ends[-1], count + 1))).tolist()
        return [self._part(slice(*pair), slice(*ends[list(pair)])) for pair in pairwise(cuts)]

    def _part(self, legs: Any, rows: Any) -> "Legs":
        series, lengths, paces = self.series[legs], self.lengths[legs], self.pace_numbers[legs]
        return replace(self, series=series, lengths=lengths, rows=self.rows[rows], pace_numbers=paces)


def plan(observations: Observations, paces: list[Pace], used: Any, lone: bool) -> Legs:
    """The series to filter, numbered by their place in `used`. Among several, one not in use stays NaN."""
    numbers: dict[Pace, int] = {}
    of_group = np.array([numbers.setdefault(pace, len(numbers)) for pace in paces])
    series, cells = np.arange(used.size), np.arange(0, observations.rows, observations.length)
    groups, rows = series % len(paces), np.add.outer(cells, observations.by_group).ravel()
    blank = lone and not used.any()
    legs = Legs(series, observations.group_sizes[groups], rows, of_group[groups], list(numbers), blank)
    return legs if lone else legs.where(used.ravel())


def paces_of(rows: Arrangement) -> list[Pace]:
    """For each group of rows, how often the transition is applied."""
    paces = rows.timeline.paces(rows.by_group, rows.group_sizes)
    require_few_steps(rows, paces)
    steps = sorted(pace for pace in set(paces) if pace.step)
    if steps and steps[-1].step > steps[0].step * 1.001:
        warn(
            f"the series' smallest spacings differ, from {steps[0].step:g} to {steps[-1].step:g}, and each "
            "takes its own as the transition's step; give Transition(step=) if they share one"
        )
    return paces


def in_use(observations: Observations, lone: bool) -> Any:
    """By cell and group, whether a series has an observation or, if it is alone, an input that moves it."""
    table, used = observations.table, np.zeros(observations.series_count, bool)
    for values in (table.y, table.inputs[:, table.events].copy()) if lone and len(table.events) else (table.y,):
        _mark_series_with_values(values, observations.codes, len(observations.group_sizes), used)
    return used.reshape(-1, len(observations.group_sizes))


@compiled
def _mark_series_with_values(values: Matrix, codes: Indices, groups: int, marks: Flags) -> None:
    for cell in range(len(marks) // groups):
        for position in range(len(codes)):
            for value in values[cell * len(codes) + position]:
                if not np.isnan(value):
                    marks[cell * groups + codes[position]] = True
