"""Where each argument of a function comes from."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from seqbayes.kernels.compiled import Matrix, Vector
from seqbayes.tracing.layout import Shape
from seqbayes.tracing.symbols import ROW, UNKNOWN, Graph, Untraceable

CONSTANT, RNG = "constant", "rng"


@dataclass(frozen=True)
class Argument:
    """A stretch of the unknowns, a stretch of the row's values, a constant, or the random generator."""

    source: str
    start: int = 0
    shape: Shape = ()
    value: Any = None
    integer: bool = False
    labels: list[Any] | None = None  # a row holds text, or a date, as its position in this list

    @property
    def slots(self) -> range:
        return range(self.start, self.start + math.prod(self.shape))

    def symbolic(self, graph: Graph) -> Any:
        if self.source == RNG or self.labels is not None:
            raise Untraceable
        return self.value if self.source == CONSTANT else graph.leaves(self.source, self.start, self.shape)

    def for_all(self, points: Matrix, row: Vector, rng: np.random.Generator) -> Any:
        """The argument of a function that takes all points at once."""
        if self.source == UNKNOWN:
            return points[self.start : self.slots.stop].reshape(*self.shape, -1).copy()
        if self.source == ROW:
            return self.in_row(row)
        return rng if self.source == RNG else self.value

    def in_row(self, row: Vector) -> Any:
        value: Any = row[self.start]
        if self.shape:
            value = row[self.start : self.slots.stop].reshape(self.shape).copy()
        if self.labels is not None:
            return np.array(self.labels)[value.astype(int)] if self.shape else self.labels[int(value)]
        return value.astype(np.int64) if self.integer else value

    def for_each(self, points: Matrix, row: Vector, rng: np.random.Generator, count: int) -> Iterable[Any]:
        """The argument of a function of one point, for each of them."""
        if self.source == UNKNOWN and not self.shape:
            return points[self.start]
        value = self.for_all(points, row, rng)
        if self.source == UNKNOWN:
            return np.moveaxis(value, -1, 0).copy()
        return (value.copy() for _ in range(count)) if self.shape else repeat(value, count)
