"""What a model must know of its data before it can be bound to flat arrays."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from seqbayes.tracing.layout import Shape


@dataclass(frozen=True)
class Column:
    """A variable of the data, as one row of one series has it."""

    dims: tuple[Hashable, ...] = ()
    shape: Shape = ()
    example: Any = None  # of an input: a value that it takes, flattened
    integer: bool = False
    labels: list[Any] | None = None  # of text and dates, which rows hold as positions in this list
    timed: bool = True  # false for an input that never changes within a series
    units: str | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Schema:
    """Observed variables in the model's order, and inputs in the order in which rows hold them."""

    observed: dict[str, Column]
    inputs: dict[str, Column] = field(default_factory=dict)
    sizes: Mapping[Hashable, int] = field(default_factory=dict)
    available: tuple[Hashable, ...] = ()  # all that could be an input, for messages
    given: dict[str, Column] = field(default_factory=dict)  # parameters whose values are set between runs
    guessed: tuple[str, ...] = ()  # in a stream, what no row has shown yet, and so is taken for a number
    # The dimensions and values of the coordinates that lie within a row, and so can say where its values are.
    coords: Mapping[Hashable, tuple[tuple[Hashable, ...], Any]] = field(default_factory=dict)

    @property
    def observed_size(self) -> int:
        return sum(column.size for column in self.observed.values())

    @property
    def input_size(self) -> int:
        return sum(column.size for column in self.inputs.values())

    @property
    def given_size(self) -> int:
        return sum(column.size for column in self.given.values())
