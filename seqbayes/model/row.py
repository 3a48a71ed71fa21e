"""What the model's functions may know of the present row."""

import numpy as np

from seqbayes.kernels.compiled import Struct, Vector

NOW, DEPARTURE, INTERVAL, FIRST_INPUT = range(4)


class Row(Struct):
    """One object, which the time loop refills for each row and each step between rows.

    `values` holds the time, the step's start and length, the row's inputs, the inputs held from earlier rows,
    the parameters that `fit` and `sample` give, and room for the observations.
    """

    values: Vector
    y: Vector  # the observations, NaN where missing
    nothing: Vector  # the same for a step at which there is no row
    inputs: int  # how many values the inputs take
    serial: int  # changes with every row, so that a filter can tell whether work that it kept is current
    rejected: bool  # whether a gate skipped an update in this row
    failed: int  # the most points at which a function failed in this row
    complaint: str = ""  # about the latest such point

    def __init__(self, inputs: int, observed: int, given: int = 0) -> None:
        self.inputs, self.values = inputs, np.zeros(FIRST_INPUT + 2 * inputs + given + observed)
        self.y, self.nothing = np.full((2, observed), np.nan)

    def give(self, parameters: Vector) -> None:
        start = FIRST_INPUT + 2 * self.inputs
        self.values[start : start + len(parameters)] = parameters

    @property
    def t(self) -> float:
        return float(self.values[NOW])

    @property
    def dt(self) -> float:
        return float(self.values[INTERVAL])
