"""One series of a stream: its track, and what it takes to fit a late row in."""

import bisect
import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqbayes.errors import DataError
from seqbayes.filters.report import Report
from seqbayes.kernels.compiled import Indices, Matrix, Vector
from seqbayes.model.model import Model
from seqbayes.streams.clock import Clock
from seqbayes.streams.live.variables import Variables, defaults_of, stretches
from seqbayes.streams.runner import Runner, Track
from seqbayes.streams.table import Table
from seqbayes.streams.timeline import CALENDAR, FIXED, Timeline

_SETTLED_TOGETHER = 32  # rows; each settling has a fixed cost


@dataclass(slots=True)
class Series:
    """With lateness, `track` is what `settled` becomes after the `recent` rows."""

    variables: Variables  # by which its rows and held inputs are encoded
    track: Track
    settled: Track | None = None  # shared between copies, so never changed in place
    recent: list[Vector] = field(default_factory=list)  # in order: two ticks, the observations, the inputs

    def copy(self, variables: Variables, model: Model, random: bool) -> "Series":
        """A series to work on, whose rows are encoded by `variables`."""
        twin = Series(variables, _copied(self.track, random), self.settled, self.recent.copy())
        if variables is not self.variables:
            old, new = self.variables.schema, variables.schema
            twin.settled = self.settled and _copied(self.settled, random)
            for clock in (track.clock for track in (twin.track, twin.settled) if track):
                clock.held = variables.recoded(clock.held[None], old.inputs, new.inputs)[0]
                for name, _, slots in stretches(new.inputs):
                    default = None if name in old.inputs else defaults_of(model).get(name)
                    if isinstance(default, int | float | str) and clock.started:  # it has held until now
                        clock.held[slots] = variables.code(name, default) if isinstance(default, str) else default
            if self.recent:
                ticks, y, inputs = _split(self.recent, old.observed_size)
                y = variables.recoded(y, old.observed, new.observed)
                twin.recent = list(np.hstack([ticks, y, variables.recoded(inputs, old.inputs, new.inputs)]))
        return twin

    def advance(self, runner: Runner, table: Table, rows: Indices, out: Report, lateness: float | None) -> None:
        """Filter these rows, each of which may be `lateness` ticks behind the latest."""
        if lateness is None:
            _advance(runner, self.track, table, rows, out)
            return
        self.settled = self.settled or _copied(self.track, runner.method.random)
        for row in rows[:, None]:
            out.index = index = row[0]
            record = np.concatenate([table.ticks[index % len(table.ticks)], table.y[index], table.inputs[index]])
            if (behind := self._age(record)) > lateness:
                unit = " s" * table.timeline.dated
                raise DataError(f"the row is {behind:g}{unit} late, and lateness= allows {lateness:g}{unit}")
            self._settle(runner, table, out, lateness, least=1 if behind > 0 else _SETTLED_TOGETHER)
            place = bisect.bisect_right(self.recent, -behind, key=lambda each: -self._age(each))
            if behind > 0:
                self.track = self._replayed(self.settled, self.recent[:place], runner, table, out)
            _advance(runner, self.track, table, row, out)
            if behind > 0:
                self.track = self._replayed(self.track, self.recent[place:], runner, table, out)
            self.recent.insert(place, record)

    def _age(self, record: Vector) -> float:
        clock = self.track.clock
        return (clock.latest - record[0]) + (clock.latest_part - record[1])

    def _settle(self, runner: Runner, table: Table, out: Report, lateness: float, least: int) -> None:
        """Let go of the rows before which none can come any more."""
        count = bisect.bisect_left(self.recent, -lateness, key=lambda each: -self._age(each))
        if count >= least and self.settled:
            self.settled = self._replayed(self.settled, self.recent[:count], runner, table, out)
            del self.recent[:count]

    def _replayed(self, track: Track, records: list[Vector], runner: Runner, like: Table, out: Report) -> Track:
        track = _copied(track, runner.method.random)
        if records:
            ticks, y, inputs = _split(records, like.y.shape[1])
            unread = Report(runner.model, len(y), ["predicted"] * bool(out.predicted.size), out.health_names)
            table = Table(like.timeline.at(ticks), y, inputs, like.events)
            _advance(runner, track, table, np.arange(len(y)), unread)
        return track


def awaits_step(clock: Clock) -> bool:
    return clock.kind == FIXED and not clock.step


def _advance(runner: Runner, track: Track, table: Table, rows: Indices, out: Report) -> None:
    if awaits_step(track.clock):
        _take_first_spacing(track.clock, table.timeline, table.ticks[rows % len(table.ticks)])
    runner.advance(track, table, rows, out, lambda _: None)


def _take_first_spacing(clock: Clock, timeline: Timeline, ticks: Matrix) -> None:
    first: Any = ticks[0] if timeline.start is None else timeline.start.ticks[0]
    first = [clock.time, clock.time_part] if clock.started else first
    later = ticks[(ticks - first).sum(axis=1) > 0]
    if len(later):
        pair = timeline.at(np.array([first, later[0]]))
        clock.kind, clock.step = pair.pace(np.arange(2))
        if clock.kind == CALENDAR:
            clock.month = pair.months[0]


def _copied(track: Track, random: bool) -> Track:
    if random:
        return copy.deepcopy(track)
    return Track(copy.deepcopy(track.clock), track.rng, track.spare_rng, copy.deepcopy(track.belief))


def _split(records: list[Vector], observed: int) -> list[Matrix]:
    return np.hsplit(np.array(records), [2, 2 + observed])
