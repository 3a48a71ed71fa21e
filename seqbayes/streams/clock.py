"""Where one series stands in time, and how many steps its next row is away."""

import numpy as np

from seqbayes.errors import DataError
from seqbayes.kernels.compiled import Indices, Struct, Vector, compiled, interpreted
from seqbayes.model.bound import BoundModel
from seqbayes.model.row import DEPARTURE, FIRST_INPUT, INTERVAL, NOW, Row
from seqbayes.streams.table import Table
from seqbayes.streams.timeline import CALENDAR, CONTINUOUS, EVERY_ROW, STATIC, TOLERANCE, Pace, Timeline

MOST_STEPS = 100_000_000  # between two rows
_SHORTEST_MONTH = 27 * 86_400  # less a day, for the hours


class Clock(Struct):
    """Times are a timeline's ticks, in two parts."""

    kind: int
    step: float
    unit: float
    rounding: float
    dated: bool
    started: bool
    origin: float  # where t is zero
    origin_part: float
    time: float  # where the belief is
    time_part: float
    month: float
    latest: float  # the latest row seen, which a forecast puts ahead of the belief
    latest_part: float
    gap: float  # from the belief to the row in hand
    held: Vector  # each input's last value

    def __init__(self, timeline: Timeline, pace: Pace, inputs: int) -> None:
        self.kind, self.step = pace
        self.unit, self.rounding, self.dated = timeline.unit, timeline.rounding, timeline.dated
        self.latest, self.held = -np.inf, np.full(inputs, np.nan)

    def start_at(self, timeline: Timeline, position: int) -> None:
        time, part = timeline.ticks[position].tolist()
        self.start(time, part, float(timeline.months[position]) if self.kind == CALENDAR else 0.0)

    @compiled
    def start(self, time: float, part: float, month: float) -> None:
        self.started, self.time, self.time_part, self.month = True, time, part, month
        if self.dated:
            self.origin, self.origin_part = time, part

    @compiled
    def start_at_row(self, table: Table, index: int) -> None:
        position = table.position(index)
        month = table.months[position] if self.kind == CALENDAR else 0.0
        self.start(table.ticks[position, 0], table.ticks[position, 1], month)

    @compiled
    def reset(self, table: Table, index: int) -> None:
        """For another series at the same pace, which has this row first."""
        self.started, self.latest, self.latest_part = False, -np.inf, 0.0
        for k in range(len(self.held)):
            self.held[k] = table.inputs[index, k] if len(table.start) else np.nan
        if len(table.start):
            self.start(table.start[0], table.start[1], table.start[2])

    def most_steps(self, table: Table, indices: Indices) -> int:
        """No more predictions, and changes of series, than these lead through the coming rows."""
        firsts = table.firsts[indices] if len(table.firsts) else np.zeros(len(indices), bool)
        if self.kind in (CONTINUOUS, EVERY_ROW):
            return len(indices) + int(firsts.sum())
        if self.kind == STATIC or not self.step:
            return int(firsts.sum())
        ticks = np.vstack([(self.time, self.time_part), table.ticks[indices % len(table.ticks)]])
        before = np.where(firsts[:, None], table.start[:2] if len(table.start) else ticks[1:], ticks[:-1])
        gaps = np.maximum((ticks[1:] - before) @ np.ones(2), 0)
        steps = np.floor(gaps / (self.step * (_SHORTEST_MONTH if self.kind == CALENDAR else 1)) + 0.6)
        return int(steps.sum() + firsts.sum())

    @compiled
    def passes_by(self, table: Table, index: int, observed: bool) -> bool:
        """Whether a row must leave the belief untouched: in continuous time, stopping would change the result."""
        return self.kind == CONTINUOUS and not observed and not table.has_event(index)

    @compiled
    def see(self, table: Table, index: int) -> None:
        time, part = table.ticks[table.position(index), 0], table.ticks[table.position(index), 1]
        if (time - self.latest) + (part - self.latest_part) < 0:
            self.refuse_going_back()
        self.latest, self.latest_part = time, part

    @compiled
    def steps_to(self, table: Table, index: int, model: BoundModel) -> int:
        """How often to predict before this row; sets the row's time."""
        self.see(table, index)
        row = model.row
        self.gap = gap = (self.latest - self.time) + (self.latest_part - self.time_part)
        row.values[NOW] = ((self.latest - self.origin) + (self.latest_part - self.origin_part)) / self.unit
        row.values[INTERVAL] = gap / self.unit
        if gap < 0:
            self.refuse_early_row()
        if gap == 0 or self.kind == STATIC:
            return 0
        for k in range(row.inputs):
            row.values[FIRST_INPUT + row.inputs + k] = self.held[k]
        if not model.transition.has_inputs(row):
            self.refuse_missing_input(model)
        if self.kind == CONTINUOUS or self.kind == EVERY_ROW:
            return 1
        if self.kind == CALENDAR:
            steps, slack = (table.months[table.position(index)] - self.month) / self.step, 0.0
        else:
            steps, slack = (
                gap / self.step,
                2 * self.rounding * max(abs(self.time), abs(self.latest)) / self.step,
            )
        whole = np.rint(steps)
        if whole < 1 or whole > MOST_STEPS or abs(steps - whole) > (TOLERANCE + slack) * whole:
            self.refuse_spacing(steps)
        return int(whole)

    @compiled
    def depart(self, row: Row, step: int, steps: int) -> None:
        """Set the row for one of the steps toward it."""
        along = self.gap * step / steps
        if self.kind == CALENDAR and step > 0:
            along = self.along_calendar(step, along)
        row.values[DEPARTURE] = (
            (self.time - self.origin) + (self.time_part - self.origin_part) + along
        ) / self.unit
        row.values[INTERVAL] = self.gap / steps / self.unit
        if step & 15 == 15:
            self.let_python_interrupt()

    @compiled
    def arrive(self, table: Table, index: int) -> None:
        self.time, self.time_part = self.latest, self.latest_part
        if self.kind == CALENDAR:
            self.month = table.months[table.position(index)]
        for k in range(len(self.held)):
            if not np.isnan(table.inputs[index, k]):
                self.held[k] = table.inputs[index, k]

    @interpreted
    def along_calendar(self, step: int, evenly: float) -> float:
        """Seconds to where an absent row would have been: the same day of its month, or the same last day."""
        time = np.datetime64(int(self.time), "s")
        month = time.astype("datetime64[M]")
        if month.astype(int) != self.month:  # another calendar than NumPy's
            return evenly
        month = (time + np.timedelta64(1, "D")).astype("datetime64[M]")  # after a last day, the next month
        later = month + np.timedelta64(int(step * self.step), "M")
        return float((later - month.astype("datetime64[s]")).astype(float))

    @interpreted
    def let_python_interrupt(self) -> None:
        pass

    @interpreted
    def refuse_going_back(self) -> None:
        raise DataError("time runs backwards; sort the rows by time, and name interleaved series with series=")

    @interpreted
    def refuse_early_row(self) -> None:
        raise DataError("the row is earlier than the model's start=")

    @interpreted
    def refuse_missing_input(self, model: BoundModel) -> None:
        columns = [name for name, column in model.schema.inputs.items() for _ in range(column.size)]
        missing = {name for name, value in zip(columns, self.held, strict=True) if np.isnan(value)}
        names = ", ".join(map(repr, sorted(missing & model.declared.transition_names)))
        raise DataError(
            f"the transition needs {names}, which has had no value before this row; give the first row one"
        )

    @interpreted
    def refuse_spacing(self, steps: float) -> None:
        step = f"{self.step:g} months" if self.kind == CALENDAR else f"{self.step:g}{' s' * self.dated}"
        fault = f"more than the limit of {MOST_STEPS:,}" if steps > MOST_STEPS else "no whole number"
        raise DataError(
            f"the spacing from the row before is {steps:.7g} steps of {step}, which is {fault}; let the transition "
            "take dt, or give Transition(step=) the true step, or 'row' for one step a row"
        )
