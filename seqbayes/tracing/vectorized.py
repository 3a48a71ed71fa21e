"""The declaration that a function takes all points at once."""

import functools
from collections.abc import Callable
from typing import Any


class Vectorized:
    """A function whose unknowns, and whose results, carry all the points on their last axis."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


def vectorized(function: Callable[..., Any]) -> Vectorized:
    """Declare that a function takes all points at once, on the last axis of each unknown.

    Use it for code that cannot be traced, such as SciPy routines or a simulator that draws from `rng`, which
    would otherwise be called once for each point.
    """
    return Vectorized(function)
