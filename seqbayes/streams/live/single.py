"""One row at a time without xarray: a table and a report of one row, used again and again."""

import copy
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from seqbayes.filters.report import NUMBERS_BY_ROW, Report
from seqbayes.kernels.compiled import specialised
from seqbayes.model.declarations import Sensor
from seqbayes.model.schema import Column
from seqbayes.streams.columns import impossible
from seqbayes.streams.live.series import Series
from seqbayes.streams.live.values import NUMBERS, as_array, as_stamp, as_time, is_missing
from seqbayes.streams.live.variables import MOST_LABELS, Variables, stretches
from seqbayes.streams.loop import back_up, filter_rows
from seqbayes.streams.results import fields
from seqbayes.streams.runner import Runner
from seqbayes.streams.table import Table
from seqbayes.streams.timeline import CALENDAR, CONTINUOUS, EVERY_ROW, STATIC, Timeline

FIRST = np.zeros(1, np.int64)
Result = dict[str, Any]

_EXACT = 2**53  # whole numbers below it are floats too
_NANOSECOND_YEARS = range(1678, 2262)


class SingleRow:
    """It takes only values that fit what is known of the variables; any others need a chunk's closer look."""

    def __init__(self, runner: Runner, variables: Variables, timeline: Timeline, keep: Collection[str]) -> None:
        model, schema = runner.model.declared, variables.schema
        self.runner, self.variables, self.keep, self.kind = runner, variables, keep, timeline.kind
        self.backup: tuple[Any, Any] | None = None
        self.out = out = Report(runner.model, 1, keep, runner.method.health)
        self.record = np.full(2 + schema.observed_size + schema.input_size, np.nan)
        ticks, y, inputs = np.hsplit(self.record[None], [2, 2 + schema.observed_size])
        self.table = table = Table(timeline.at(timeline.ticks[:1]), y, inputs, variables.events(model))
        table.ticks, self.ticks = ticks, ticks[0].data

        sensors = {name: sensor for sensor in model.sensors for name in sensor.names}
        self.writers = {
            name: self._writer(name, column, row[slots], sensors.get(name))
            for row, columns in ((y[0], schema.observed), (inputs[0], schema.inputs))
            for name, column, slots in stretches(columns)
            if name not in schema.guessed
        }
        self.numbers = _gathered(out)
        self.health = dict(zip(out.health_names, out.healths.T, strict=True))
        self.ignored, self.failures = table.ignored.data, out.failures.data
        cleared = [self.record, self.numbers, *[table.ignored] * bool(inputs.size)]
        cleared += [out.rejections] * any(sensor.gate for sensor in model.sensors)
        self.blanks = [(each.data.cast("B"), each.tobytes()) for each in cleared]
        self._find_results()

    def fill(self, time: Any, values: dict[str, Any]) -> bool:
        """Put a row into the table, and clear the report; false if the row needs a closer look."""
        for memory, blank in self.blanks:
            memory[:] = blank
        writers, ticks = self.writers, self.ticks
        for name, value in values.items():
            if name not in writers or not (writers[name](value) or is_missing(value)):
                return False
        if type(time) in NUMBERS and self.kind == "numbers" and -_EXACT < time < _EXACT:
            ticks[0], ticks[1] = time, 0.0
        elif self.kind == "dates" and (stamp := as_stamp(time)) is not None and stamp.year in _NANOSECOND_YEARS:
            seconds, nanoseconds = divmod(stamp.value, 10**9)
            ticks[0], ticks[1] = seconds, nanoseconds / 1e9
        elif (timeline := Timeline([as_time(time)], self.runner.model.declared)).kind == self.kind:
            self.table.ticks[:] = timeline.ticks
        else:
            return False
        return True

    def fresh_table(self) -> Table:
        """The row with a timeline of its own, for the steps that ask it about the calendar."""
        table = Table(self.table.timeline.at(self.table.ticks), self.table.y, self.table.inputs, self.table.events)
        table.ignored = self.table.ignored
        return table

    def goes_in_place(self, series: Series, lateness: float | None) -> bool:
        """Whether the row simply follows on a compiled filter's running track, which then need not be copied."""
        clock = series.track.clock
        running = clock.started and (clock.step or clock.kind in (CONTINUOUS, EVERY_ROW, STATIC))
        in_order = lateness is None or series.age(self.record) <= 0
        return bool(running) and in_order and self.runner.compiled and series.variables is self.variables

    def filter_in_place(self, series: Series, lateness: float | None, doubt: Callable[[], None]) -> Result:
        """Take the series through the row, and put it back if anything fails, be it only the warning."""
        runner, track, table, out = self.runner, series.track, self.table, self.out
        belief, clock, rng, spare_rng = track.belief, track.clock, track.rng, track.spare_rng
        if self.backup is None:
            runner.spare, backup = copy.deepcopy(belief), copy.deepcopy((belief, clock))
            examples = runner.steps, belief, belief, rng, rng, clock, runner.model, table, FIRST, out
            self.filter_quietly = np.errstate(all="ignore")(specialised(filter_rows, *examples))
            self.back_up, self.backup = specialised(back_up, belief, belief, clock, clock), backup
        if self.kind != "numbers" and clock.kind == CALENDAR:
            table.months = table.timeline.at(table.ticks).months
        if lateness is not None:
            with np.errstate(all="ignore"):
                series.settle(runner, table, out, lateness)
        draws = [(each, each.snapshot()) for each in {rng, spare_rng}] if runner.method.random else ()
        (spare_belief, spare_clock), recent, fresh = self.backup, len(series.recent), series.fresh
        self.back_up(belief, spare_belief, clock, spare_clock)
        try:
            track.belief = self.filter_quietly(
                runner.steps, belief, runner.spare, rng, spare_rng, clock, runner.model, table, FIRST, out
            )
            if lateness is not None:
                series.recent.append(self.record.copy())
                series.fresh = 1
            return self.result(doubt)
        except BaseException:
            back_up(spare_belief, belief, spare_clock, clock)
            track.belief, series.recent[recent:], series.fresh = belief, [], fresh
            for each, snapshot in draws:
                each.restore(snapshot)
            raise

    def result(self, doubt: Callable[[], None]) -> Result:
        """Calls `doubt` if there is a reason to distrust the row."""
        suspect = self.failures[0] or self.ignored[0]
        for rows in self.runner.method.reservations(self.health).values():
            suspect = suspect or rows[0]
        if suspect:
            doubt()
        if self.failures[0] or "members" in self.keep:  # the report has more than it had at first
            return first_row(self.runner, self.out, self.keep)
        result = self.template.copy()
        result.update(zip(self.scalars, self.numbers[self.places].tolist(), strict=False))
        for name, read in self.readers:
            result[name] = read()
        return result

    def _find_results(self) -> None:
        """The fields are views of the report, so they can be read again without asking where they lie."""
        blank, self.numbers[:] = self.numbers.copy(), np.arange(len(self.numbers))
        views = {field.name: field.values for field in fields(self.runner.model, self.out, self.keep)}
        views.pop("failed", None)
        self.template = dict.fromkeys(views)
        self.scalars = [name for name, view in views.items() if view.ndim == 1 and view.dtype == float]
        self.places = np.array([views.pop(name).item() for name in self.scalars], np.intp)
        self.readers = [(name, view.item if view.ndim == 1 else view[0].copy) for name, view in views.items()]
        self.numbers[:] = blank

    def _writer(self, name: str, column: Column, slots: Any, sensor: Sensor | None) -> Callable[[Any], bool]:
        """A function that writes a value into its slots, and says whether it fitted."""
        memory, integer, labels = slots.data, column.integer, column.labels

        def write_label(value: Any) -> bool:
            if fits := isinstance(value, str | np.datetime64) and value == value and not column.shape:
                memory[0] = self.variables.code(name, value)
            return fits and len(labels or ()) <= MOST_LABELS + 1

        def write_array(value: Any) -> bool:
            # A DataArray's dimensions and labels may be in another order.
            labelled, value = getattr(value, "dims", None), as_array(name, value)
            if labelled or value.shape != column.shape or value.dtype.kind not in "fiub":
                return False
            slots[:] = value.ravel()
            return not impossible(slots, sensor)[0].any() and not (integer and (slots % 1 > 0).any())

        def write_number(value: Any) -> bool:
            if type(value) in NUMBERS and -_EXACT < value < _EXACT and not (integer and value % 1):
                memory[0] = value
                return True
            return not is_missing(value) and write_array(value)

        if labels is not None:
            return write_label
        return write_array if column.shape or impossible(np.array([-0.5]), sensor)[0].any() else write_number


def first_row(runner: Runner, out: Report, keep: Collection[str]) -> Result:
    rows = ((field.name, field.values[0]) for field in fields(runner.model, out, keep))
    return {name: row.copy() if row.ndim else row.item() for name, row in rows}


def _gathered(out: Report) -> Any:
    """Move a report's numbers into one vector, so that one call clears or reads them all."""
    arrays = {name: getattr(out, name) for name in NUMBERS_BY_ROW}
    numbers, start = np.concatenate([each.ravel() for each in arrays.values()]), 0
    for name, each in arrays.items():
        setattr(out, name, numbers[start : (start := start + each.size)].reshape(each.shape))
    return numbers
