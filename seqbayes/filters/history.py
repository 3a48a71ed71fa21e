"""What a smoother needs to know of the steps that the filter took."""

import copy
from typing import Any

import numpy as np

from seqbayes.kernels.compiled import Indices, Matrix, Struct, Vector, compiled, pack, unpack
from seqbayes.kernels.vectors import assign
from seqbayes.model.row import INTERVAL, Row

FILTERED, PREDICTED = range(2)


class History(Struct):
    """The beliefs before and after each prediction. Step k leads from node k to k + 1, or to another series."""

    recording: bool
    count: int  # of the steps so far
    first: int  # the oldest step that is still held
    held: int  # for each step: the filtered belief, and the predicted one if the backward step reads it
    beliefs: Matrix  # packed
    values: Matrix  # the model's row at each step
    nodes: Indices  # for each row of the table, the latest node at or before it
    leads: Vector  # and how far past that node it lies; negative before its series' start
    horizon: int  # where the backward pass set out from
    node: int  # and where it is
    end: int  # the last node of the series that it is in,
    searched: int  # as far back as that has been looked for

    def __init__(self, rows: int = 0, belief_length: int = 0, row_length: int = 0, held: int = 2) -> None:
        self.held = held
        self.recording, self.nodes, self.leads = rows > 0, np.empty(rows, np.int64), np.empty(rows)
        self.beliefs, self.values = np.empty((0, belief_length)), np.empty((0, row_length))

    def make_room(self, oldest: int, steps: int) -> None:
        """Forget the steps before `oldest`, and be ready for `steps` more."""
        start, stop = oldest - self.first, self.count - self.first
        self.beliefs = _shifted(self.beliefs, self.held * start, self.held * stop, self.held * steps)
        self.values, self.first = _shifted(self.values, start, stop, steps), oldest

    @compiled
    def slot(self, step: int, which: int) -> int:
        return self.held * (step - self.first) + which

    @compiled
    def depart(self, belief: Any, row: Row) -> None:
        assign(self.values[self.count - self.first], row.values)
        pack(belief, self.beliefs[self.slot(self.count, FILTERED)])

    @compiled
    def arrive(self, belief: Any) -> None:
        if self.held > PREDICTED:
            pack(belief, self.beliefs[self.slot(self.count, PREDICTED)])
        self.count += 1

    @compiled
    def end_series(self, belief: Any) -> None:
        self.values[self.count - self.first, INTERVAL] = np.nan
        pack(belief, self.beliefs[self.slot(self.count, FILTERED)])
        self.count += 1

    @compiled
    def end_after(self, node: int) -> int:
        """The last node of the same series. Ask for the latest nodes first."""
        while self.searched > node:
            self.searched -= 1
            if np.isnan(self.values[self.searched - self.first, INTERVAL]):
                self.end = self.searched
        return self.end

    @compiled
    def recall(self, step: int, which: int, spare: Any) -> Any:
        if which < self.held:
            unpack(spare, self.beliefs[self.slot(step, which)])
        return spare

    @compiled
    def place(self, index: int, lead: float) -> None:
        self.nodes[index], self.leads[index] = self.count, lead

    @compiled
    def set_row(self, step: int, row: Row) -> None:
        assign(row.values, self.values[step - self.first])
        row.serial += 1


class ObjectHistory(History):
    """The same for beliefs that only Python can hold."""

    def __init__(self, rows: int, row_length: int) -> None:
        super().__init__(rows, 0, row_length)
        self.objects: list[list[Any]] = []

    def make_room(self, oldest: int, steps: int) -> None:
        self.objects = self.objects[oldest - self.first : self.count - self.first]
        super().make_room(oldest, steps)

    def depart(self, belief: Any, row: Row) -> None:
        self.values[self.count - self.first] = row.values
        self.objects.append([copy.deepcopy(belief)])

    def arrive(self, belief: Any) -> None:
        self.objects[-1].append(copy.deepcopy(belief))
        self.count += 1

    def recall(self, step: int, which: int, spare: Any) -> Any:
        return copy.deepcopy(self.objects[step - self.first][which])


def _shifted(held: Matrix, start: int, stop: int, more: int) -> Matrix:
    """With `held[start:stop]` at its front, and at least `more` rows after that."""
    length = stop - start + more
    result = held if len(held) >= length else np.empty((length, held.shape[1]))
    result[: stop - start] = held[start:stop]
    return result


NO_HISTORY = History()
