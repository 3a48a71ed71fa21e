"""Tracing a function again for each row, with that row's inputs as constants.

A function that looks something up by a label or an index, or hands `dt` to SciPy, cannot be traced once for all
rows. Within one row it is often plain arithmetic, and with many points a tape repays its making.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from seqbayes.kernels.compiled import Indices, Matrix, Vector
from seqbayes.tracing.arguments import CONSTANT, Argument
from seqbayes.tracing.symbols import ROW, Untraceable

# What tracing costs, in plain calls. The choice rests on the number of points alone, so that no chunking of the
# data can change a number's last digit.
_CALLS_TO_START, _CALLS_PER_OPERATION = 200, 6
_MOST_TAPES = 64


class RowTapes:
    def __init__(
        self, trace: Callable[[list[Argument]], Any], arguments: list[Argument], slots: Indices, example: Vector
    ) -> None:
        """`trace` makes a traced function of given arguments, and `example` is a row."""
        self.trace, self.arguments, self.slots, self.example = trace, arguments, slots, example
        self.traced_at = functools.lru_cache(_MOST_TAPES)(self._trace_at)

    def play(self, points: Matrix, row: Vector, rng: Any, out: Matrix) -> bool:
        """False if plain calls are needed: they are faster, or may raise where the tape gave NaN."""
        count = out.shape[1]
        if count < _CALLS_TO_START or count < self._enough_points:
            return False
        if (traced := self.traced_at(row[self.slots].tobytes())) is None:
            return False
        traced.evaluate(points, row, rng, out)
        return not np.isnan(out).any()

    @functools.cached_property
    def _enough_points(self) -> float:
        traced = self.traced_at(self.example[self.slots].tobytes())
        return np.inf if traced is None else _CALLS_TO_START + _CALLS_PER_OPERATION * len(traced.tape.point_code)

    def _trace_at(self, values: bytes) -> Any:
        row = self.example.copy()
        row[self.slots] = np.frombuffer(values)
        with contextlib.suppress(Untraceable, Exception), np.errstate(all="ignore"):
            return self.trace([_fixed(each, row) if each.source == ROW else each for each in self.arguments])
        return None


def _fixed(argument: Argument, row: Vector) -> Argument:
    value = argument.in_row(row)
    if isinstance(value, np.ndarray):
        value.flags.writeable = False  # each branch of the function is given the same array
    return Argument(CONSTANT, value=value)
