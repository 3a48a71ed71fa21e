"""One series of a stream: its track, and what it takes to fit a late row in, or to smooth."""

import bisect
import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqbayes.errors import DataError
from seqbayes.filters.report import Report
from seqbayes.kernels.compiled import Indices, Matrix, Vector, duplicate
from seqbayes.model.model import Model
from seqbayes.streams.clock import Clock
from seqbayes.streams.live.variables import Variables, defaults_of, stretches
from seqbayes.streams.runner import Runner, Track
from seqbayes.streams.table import Table
from seqbayes.streams.timeline import CALENDAR, CONTINUOUS, FIXED, Timeline

_SETTLED_TOGETHER = 64  # rows; each settling has a fixed cost


@dataclass(slots=True)
class Series:
    """With lateness or a lag, `track` is what `settled` becomes after the `recent` rows."""

    variables: Variables  # by which its rows and held inputs are encoded
    track: Track
    settled: Track | None = None  # shared between copies, so never changed in place
    recent: list[Vector] = field(default_factory=list)  # in order: two ticks, the observations, the inputs
    lag: int | None = None
    fresh: int = 0  # how many of the recent rows there are from the earliest of the latest call

    def copy(self, variables: Variables, model: Model, random: bool) -> "Series":
        """A series to work on, whose rows are encoded by `variables`."""
        twin = Series(
            variables, _copied(self.track, random), self.settled, self.recent.copy(), self.lag, self.fresh
        )
        if variables is not self.variables:
            twin.settled = self.settled and _copied(self.settled, random)
            twin._recode(self.variables, model)
        return twin

    def advance(self, runner: Runner, table: Table, rows: Indices, out: Report, lateness: float | None) -> None:
        """Filter these rows, each of which may be `lateness` ticks behind the latest."""
        if lateness is None:
            _advance(runner, self.track, table, rows, out)
            return
        self.settled, self.fresh = self.settled or _copied(self.track, runner.method.random), 0
        records = np.hstack([table.ticks[rows % len(table.ticks)], table.y[rows], table.inputs[rows]])
        turns = np.flatnonzero(np.diff(records[:, :2], axis=0).sum(axis=1) < 0) + 1
        for start, end in zip([0, *turns], [*turns, len(rows)], strict=True):
            while start < end and self.age(records[start]) > 0:
                self._fit_in(records[start].copy(), runner, table, rows[start : start + 1], out, lateness)
                start += 1
            if start < end:
                _advance(runner, self.track, table, rows[start:end], out)
                self.recent.extend(records[start:end])
                self.fresh += end - start
                self.settle(runner, table, out, lateness)

    def age(self, record: Vector) -> float:
        """By how many ticks a row is behind the latest."""
        clock = self.track.clock
        return (clock.latest - record.item(0)) + (clock.latest_part - record.item(1))

    def settle(
        self, runner: Runner, like: Table, out: Report, lateness: float, least: int = _SETTLED_TOGETHER
    ) -> None:
        """Let go of the rows before which none can come any more, if there are enough. No result changes."""
        spare = len(self.recent) - (0 if self.lag is None else self.fresh + self.lag)
        if spare >= least and self.age(self.recent[least - 1]) > lateness and self.settled:
            count = bisect.bisect_left(self.recent, -lateness, key=lambda each: -self.age(each))
            if self.lag is not None:
                count = self.window_start(min(count, len(self.recent) - self.fresh))
            settled = _replayed(self.settled, self.recent[:count], runner, like, out)
            self.settled, self.recent = settled, [each.copy() for each in self.recent[count:]]

    def window_start(self, place: int | None = None) -> int:
        """The first recent row that one at this place revises; by default, that the latest call did."""
        recent, kind, observed = self.recent, self.track.clock.kind, self.variables.schema.observed_size
        place, steps = len(recent) - self.fresh if place is None else place, 0
        counted = recent[min(place, len(recent) - 1)][:2].tolist()
        while place > 0:
            record = recent[place - 1]
            if (time := record[:2].tolist()) != counted:
                if steps == self.lag:
                    break
                if kind != CONTINUOUS or not np.isnan(record[2 : 2 + observed]).all():  # else it may take no step
                    counted, steps = time, steps + 1
            place -= 1
        return place

    def smooth(self, runner: Runner, smoother: Runner, table: Table, rows: Indices, out: Report) -> None:
        """Put the latest rows, which the latest call revised, into these of the table, and smooth them."""
        earlier, window = self.recent[: -len(rows)], self.recent[-len(rows) :]
        _, table.y[rows], table.inputs[rows] = split(window, table.y.shape[1])
        _advance(smoother, _replayed(self.settled or self.track, earlier, runner, table, out), table, rows, out)

    def _fit_in(self, record: Vector, runner: Runner, table: Table, row: Indices, out: Report, most: float) -> None:
        out.index, behind, unit = row[0], self.age(record), " s" * table.timeline.dated
        if behind > most:
            if not most:
                self.track.clock.refuse_going_back()
            raise DataError(f"the row is {behind:g}{unit} late, and lateness= allows {most:g}{unit}")
        self.settle(runner, table, out, most, least=1)
        place = bisect.bisect_right(self.recent, -behind, key=lambda each: -self.age(each))
        track = _replayed(self.settled or self.track, self.recent[:place], runner, table, out)
        _advance(runner, track, table, row, out)
        self.track = _replayed(track, self.recent[place:], runner, table, out)
        self.recent.insert(place, record)
        self.fresh = max(self.fresh + 1, len(self.recent) - place)

    def _recode(self, earlier: Variables, model: Model) -> None:
        variables, old, new = self.variables, earlier.schema, self.variables.schema
        for clock in (track.clock for track in (self.track, self.settled) if track):
            clock.held = variables.recoded(clock.held[None], old.inputs, new.inputs)[0]
            for name, _, slots in stretches(new.inputs):
                default = None if name in old.inputs else defaults_of(model).get(name)
                if isinstance(default, int | float | str) and clock.started:  # it has held until now
                    clock.held[slots] = variables.code(name, default) if isinstance(default, str) else default
        if self.recent:
            ticks, y, inputs = split(self.recent, old.observed_size)
            y = variables.recoded(y, old.observed, new.observed)
            self.recent = list(np.hstack([ticks, y, variables.recoded(inputs, old.inputs, new.inputs)]))


def awaits_step(clock: Clock) -> bool:
    return clock.kind == FIXED and not clock.step


def _advance(runner: Runner, track: Track, table: Table, rows: Indices, out: Report) -> None:
    if awaits_step(track.clock):
        _take_first_spacing(track.clock, table.timeline, table.ticks[rows % len(table.ticks)])
    runner.advance(track, table, rows, out, lambda _: None)


def _replayed(track: Track, records: list[Vector], runner: Runner, like: Table, out: Report) -> Track:
    """A copy of the track, after these rows."""
    track = _copied(track, runner.method.random)
    if records:
        ticks, y, inputs = split(records, like.y.shape[1])
        unread = Report(runner.model, len(y), ["predicted"] * bool(out.predicted.size), out.health_names)
        _advance(runner, track, Table(like.timeline.at(ticks), y, inputs, like.events), np.arange(len(y)), unread)
    return track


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
    return Track(duplicate(track.clock, None), track.rng, track.spare_rng, duplicate(track.belief, None))


def split(records: Any, observed: int) -> list[Matrix]:
    """Their ticks, observations and inputs."""
    return np.hsplit(np.array(records), [2, 2 + observed])
