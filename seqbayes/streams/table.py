"""Rows of numbers, as the time loop reads them."""

import numpy as np

from seqbayes.kernels.compiled import Flags, Indices, Matrix, Struct, Vector, compiled
from seqbayes.model.bound import BoundModel
from seqbayes.model.row import FIRST_INPUT
from seqbayes.streams.timeline import Timeline

_NO_FLAGS = np.empty(0, bool)


class Table(Struct):
    """Row i is at the timeline's position `i % len(ticks)`: series along a dimension share their times."""

    ticks: Matrix
    months: Vector  # filled in only if some series steps by the calendar
    y: Matrix
    inputs: Matrix
    events: Indices  # the inputs whose arrival moves the belief on, though nothing is observed
    ignored: Indices  # for each row, how many values went unused for want of their sensor's input
    firsts: Flags  # if not empty, the rows at which the loop itself starts a new series,
    prior: Vector  # from this packed belief,
    start: Vector  # and at these ticks and this month, if the model has a start

    def __init__(self, timeline: Timeline, y: Matrix, inputs: Matrix, events: Indices) -> None:
        self.timeline, self.ticks, self.months = timeline, timeline.ticks, np.empty(0)
        self.y, self.inputs, self.events, self.ignored = y, inputs, events, np.zeros(len(y), np.int64)
        self.firsts, self.prior, self.start = _NO_FLAGS, self.months, self.months

    @compiled
    def position(self, index: int) -> int:
        return index if index < len(self.ticks) else index % len(self.ticks)

    @compiled
    def load(self, index: int, model: BoundModel) -> bool:
        """Put a row's inputs and observations into the model's row; true if anything is observed."""
        row, observed, ignored = model.row, False, 0
        row.serial, row.failed = row.serial + 1, 0
        for k in range(row.inputs):
            row.values[FIRST_INPUT + k] = self.inputs[index, k]
        for sensor in model.sensors:
            usable = sensor.has_inputs(row)
            for k in range(sensor.first, sensor.first + sensor.size):
                present = not np.isnan(self.y[index, k])
                row.y[k] = self.y[index, k] if usable else np.nan
                observed |= present and usable
                ignored += present and not usable
        if ignored:
            self.ignored[index] = ignored
        return observed

    @compiled
    def has_event(self, index: int) -> bool:
        for k in self.events:  # noqa: SIM110 (no generators in compiled code)
            if not np.isnan(self.inputs[index, k]):
                return True
        return False
