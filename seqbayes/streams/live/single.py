"""One row at a time without xarray: a table and a report of one row, used again and again."""

import copy
import datetime
import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from seqbayes.errors import DataError
from seqbayes.filters.report import Report
from seqbayes.model.declarations import Sensor
from seqbayes.model.schema import Column
from seqbayes.streams.columns import impossible
from seqbayes.streams.live.variables import MOST_LABELS, Variables, stretches
from seqbayes.streams.loop import back_up, filter_rows
from seqbayes.streams.results import fields
from seqbayes.streams.runner import Runner, Track
from seqbayes.streams.table import Table
from seqbayes.streams.timeline import CALENDAR, Timeline

FIRST = np.zeros(1, np.int64)
_NUMBERS = {float, int, np.float64, np.int64}
_EXACT = 2**53  # whole numbers below it are floats too


class SingleRow:
    """It takes only values that fit what is known of the variables; any others need a chunk's closer look."""

    def __init__(self, runner: Runner, variables: Variables, timeline: Timeline, keep: Collection[str]) -> None:
        model, schema = runner.model.declared, variables.schema
        self.runner, self.variables, self.keep, self.kind = runner, variables, keep, timeline.kind
        y, inputs = np.full((1, schema.observed_size), np.nan), np.full((1, schema.input_size), np.nan)
        self.table = table = Table(timeline.at(timeline.ticks[:1]), y, inputs, variables.events(model))
        self.ticks = table.ticks[0].data
        self.out = out = Report(runner.model, 1, keep, runner.method.health)
        self.health = dict(zip(out.health_names, out.healths.T, strict=True))
        self.backup: tuple[Any, Any] | None = None

        sensors = {name: sensor for sensor in model.sensors for name in sensor.names}
        self.writers = {
            name: self._writer(name, column, row[slots], sensors.get(name))
            for row, columns in ((y[0], schema.observed), (inputs[0], schema.inputs))
            for name, column, slots in stretches(columns)
            if name not in variables.guessed
        }
        reported = [each for each in vars(out).values() if isinstance(each, np.ndarray) and each.size]
        rewritten = (out.means, out.sds, out.covariances, out.log_likelihoods, out.failures, out.slopes)
        stale = [each for each in (y, inputs, table.ignored, *reported) if not any(each is a for a in rewritten)]
        self.blanks = [(each.data.cast("B"), each.tobytes()) for each in stale if each.size]
        # Results that are views of the report can be read again without asking where they lie.
        views = [(field.name, field.values) for field in fields(runner.model, out, keep)]
        viewed = all(any(np.may_share_memory(view, each) for each in reported) for _, view in views)
        self.readers = [(name, view.item if view.ndim == 1 else view[0].copy) for name, view in views]
        self.readable = viewed and "members" not in keep

    def fill(self, time: Any, values: dict[str, Any]) -> bool:
        """Put a row into the table; false if it needs a closer look."""
        for memory, blank in self.blanks:
            memory[:] = blank
        writers = self.writers
        for name, value in values.items():
            if not (name in writers and writers[name](value)) and not (name in writers and is_missing(value)):
                return False
        if type(time) in _NUMBERS and self.kind == "numbers" and -_EXACT < time < _EXACT:
            self.ticks[0], self.ticks[1] = time, 0.0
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

    def clear_report(self) -> None:
        """For a row that may come before its series starts, and so be given no estimate."""
        out = self.out
        out.means[:], out.sds[:], out.covariances[:], out.log_likelihoods[:] = np.nan, np.nan, np.nan, 0.0
        out.failures[:] = 0.0

    def filter_in_place(self, track: Track, check: Callable[[], None]) -> None:
        """Take a compiled filter's running track through the row, and put it back if that or `check` fails."""
        runner, belief, clock, rng, spare_rng = self.runner, track.belief, track.clock, track.rng, track.spare_rng
        if self.backup is None:
            self.backup, runner.spare = copy.deepcopy((belief, clock)), copy.deepcopy(belief)
        if clock.kind == CALENDAR:
            self.table.months = self.table.timeline.at(self.table.ticks).months
        draws = [(each, each.snapshot()) for each in (rng, spare_rng)] if runner.method.random else ()
        back_up(belief, self.backup[0], clock, self.backup[1])
        try:
            track.belief = filter_rows(
                runner.steps, belief, runner.spare, rng, spare_rng, clock, runner.model, self.table, FIRST, self.out
            )
            check()
        except BaseException:
            back_up(self.backup[0], belief, self.backup[1], clock)
            track.belief = belief
            for each, snapshot in draws:
                each.restore(snapshot)
            raise

    def result(self) -> dict[str, Any]:
        if self.readable and not self.out.failures.item():
            return {name: read() for name, read in self.readers}
        return first_row(self.runner, self.out, self.keep)

    def _writer(self, name: str, column: Column, slots: Any, sensor: Sensor | None) -> Callable[[Any], bool]:
        """A function that writes a value into its slots, and says whether it fitted."""
        memory, integer, labels = slots.data, column.integer, column.labels

        def write_label(value: Any) -> bool:
            if fits := isinstance(value, str | np.datetime64) and value == value and not column.shape:
                memory[0] = self.variables.code(name, value)
            return fits and len(labels or ()) <= MOST_LABELS + 1

        def write_array(value: Any) -> bool:
            value = as_array(name, value)
            if value.shape != column.shape or value.dtype.kind not in "fiub":
                return False
            slots[:] = value.ravel()
            return not impossible(slots, sensor)[0].any() and not (integer and (slots % 1 > 0).any())

        def write_number(value: Any) -> bool:
            if type(value) in _NUMBERS and -_EXACT < value < _EXACT and not (integer and value % 1):
                memory[0] = value
                return True
            return write_array(value)

        any_number = not impossible(np.array([-0.5]), sensor)[0].any()
        return (
            write_label if labels is not None else write_number if any_number and not column.shape else write_array
        )


def first_row(runner: Runner, out: Report, keep: Collection[str]) -> dict[str, Any]:
    rows = ((field.name, field.values[0]) for field in fields(runner.model, out, keep))
    return {name: row.copy() if row.ndim else row.item() for name, row in rows}


def is_missing(value: Any) -> bool:
    return value is None or (pd.api.types.is_scalar(value) and pd.isna(value))


def as_array(name: str, value: Any) -> Any:
    """Among numbers, `None` and masked values are missing."""
    try:
        array = np.ma.filled(value.astype(float), np.nan) if np.ma.is_masked(value) else np.asarray(value)
        numbers = array.dtype == object and all(each is None or type(each) in _NUMBERS for each in array.flat)
        return array.astype(float) if numbers else array
    except ValueError:
        raise DataError(f"{name!r} is no array, since its rows differ in length: {value!r}") from None


def as_time(time: Any) -> Any:
    """A date, also one in ISO 8601 text, as NumPy's in UTC. Any other time stays as it is."""
    if isinstance(time, datetime.date) or (isinstance(time, str) and re.match(r"\d{4}-\d\d", time)):
        try:
            return pd.Timestamp(time).to_datetime64()
        except ValueError as error:
            raise DataError(f"{time!r} is no time: {error}") from None
    if isinstance(time, str) or time is None or np.ndim(time):
        raise DataError(f"a time is one number, date or duration, or text such as 2024-01-31T12:00; not {time!r}")
    return np.asarray(time)[()] if hasattr(time, "dims") else time
