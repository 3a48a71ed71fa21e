"""From what a function returns to a flat vector, refusing any shape that was not expected."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqbayes.tracing.symbols import Symbol

Shape = tuple[int, ...]


class Misshapen(ValueError):
    """Says what came and what was expected, to follow the words "… returned"."""


@dataclass
class Layout:
    """Named values in order. If `broadcast`, one number may stand for a whole value, or for all of them."""

    shapes: dict[str, Shape]
    broadcast: bool = False
    advice: str = ""  # for an array where each value should be one number
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = sum(map(math.prod, self.shapes.values()))
        self._plain: set[Shape] = set()  # shapes of results that need only be raveled

    def flatten(self, result: Any, points: Shape = ()) -> Any:
        """A vector of `size`, or with `points=(count,)` a matrix, from a tuple or a value alone."""
        shapes = list(self.shapes.values())
        if hasattr(result, "toarray"):  # one of SciPy's sparse matrices
            result = result.toarray()
        several = isinstance(result, list | tuple) or np.ndim(result) > len(points)
        if several and len(result) == len(shapes):
            parts = [self._fit(value, shape, points) for value, shape in zip(result, shapes, strict=True)]
            if all(part is not None for part in parts) and (len(parts) > 1 or isinstance(result, tuple)):
                return np.concatenate(parts)
        for shape in [*shapes[: len(shapes) == 1], (self.size,)]:
            if (whole := self._fit(result, shape, points)) is not None:
                return whole
        expected = ", ".join(name + (f" of shape {shape}" if shape else "") for name, shape in self.shapes.items())
        plural = f"{len(shapes)} values: " * (len(shapes) > 1)
        axis = f", each with a last axis of {points[0]} points" if points else ""
        advice = self.advice * (self.size == len(shapes) and "shape" in _describe(result))
        raise Misshapen(f"{_describe(result)}; expected {plural}{expected}{axis}{advice}")

    def stack(self, results: list[Any]) -> Any:
        """The results of many points, side by side."""
        stacked = _numbers(results)
        if stacked is not None and stacked.shape[1:] in self._plain:
            return stacked.reshape(len(results), -1).T
        if stacked is not None and stacked[0].size == self.size:
            self.flatten(results[0])
            self._plain.add(stacked.shape[1:])
            return self.stack(results)
        return np.transpose([self.flatten(result) for result in results])

    def _fit(self, value: Any, shape: Shape, points: Shape) -> Any:
        if points and isinstance(value, list | tuple):
            value = [np.full(points, each) if np.isscalar(each) else each for each in value]
        array = _numbers(value)
        if array is None:
            return None
        size, own = math.prod(shape), array.shape[: array.ndim - len(points)]
        if array.ndim and array.shape[len(own) :] != points:
            return None
        if not own and (self.broadcast or size == 1):
            return np.full((size, *points), array) if size > 1 or points else array.reshape(1)
        if own == shape or (len(own) != len(shape) and _squeezed(own) == _squeezed(shape)):
            return array.reshape(size, *points)
        return None


def _numbers(value: Any) -> Any:
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        return None
    if array.dtype == object:
        return array if all(isinstance(each, Symbol | int | float | np.number) for each in array.flat) else None
    return array if array.dtype.kind in "fiub" else None


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _describe(value: Any) -> str:
    if (array := _numbers(value)) is not None and not isinstance(value, tuple):
        return f"an array of shape {array.shape}" if array.ndim else "one number"
    if isinstance(value, list | tuple):
        return f"{len(value)} values ({', '.join(map(_describe, value[:6]))}{', …' * (len(value) > 6)})"
    return "None" if value is None else f"a {getattr(value, 'dtype', type(value).__name__)}"
