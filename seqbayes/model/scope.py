"""Giving functions their arguments by name."""

import difflib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from seqbayes.errors import ModelError
from seqbayes.model.declarations import Linear
from seqbayes.model.labelled import NamedLayout
from seqbayes.model.signatures import name_of, names_taken, parameters_of
from seqbayes.tracing.arguments import CONSTANT, Argument
from seqbayes.tracing.function import NO_RNG, TRACED, Function, Probe, trace
from seqbayes.tracing.layout import Layout, Misshapen
from seqbayes.tracing.namespace import draws_random_numbers
from seqbayes.tracing.symbols import UNKNOWN
from seqbayes.tracing.vectorized import Vectorized

_LARGEST_TRACED_MATRIX = 2_000  # entries that are not zero; past that, one matrix product is faster


@dataclass(frozen=True)
class Scope:
    """The names that one part of a model may ask for."""

    arguments: dict[str, Argument]
    probe: Probe
    states: int
    observed: tuple[str, ...]
    available: tuple[Any, ...]
    checks: list[Callable[[], bool]]  # for each function bound so far, whether it still does the same

    def including(self, **arguments: Argument) -> "Scope":
        return replace(self, arguments=self.arguments | arguments)

    def resolve(self, owner: str, name: str, default: Any = inspect.Parameter.empty) -> Argument:
        if name in self.arguments:
            return self.arguments[name]
        if default is not inspect.Parameter.empty:
            return Argument(CONSTANT, value=default)
        if name in self.observed:
            raise ModelError(f"{owner} asks for {name!r}, which is observed, and so is never an input")
        known = list(dict.fromkeys([*self.arguments, *map(str, self.available)]))
        guess = "".join(f" Did you mean {each!r}?" for each in difflib.get_close_matches(name, known, n=1))
        raise ModelError(
            f"{owner} asks for {name!r}, which is not among the known names: {', '.join(known)}.{guess}"
        )

    def positional(self, owner: str, given: Any) -> tuple[Callable[..., Any], list[Argument]]:
        """A function, a name, or nested lists of numbers and names, as a call with arguments in order."""
        if not callable(given):
            names = sorted(names_taken(given))
            arguments = [self.resolve(owner, name) for name in names]
            return lambda *values: _substitute(given, dict(zip(names, values, strict=True))), arguments
        parameters = parameters_of(given)
        arguments = [self.resolve(owner, each.name, each.default) for each in parameters]
        keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
        if not keywords:
            return given, arguments
        split = len(parameters) - len(keywords)

        def call(*values: Any) -> Any:
            return given(*values[:split], **dict(zip(keywords, values[split:], strict=True)))

        return Vectorized(call) if isinstance(given, Vectorized) else call, arguments

    def example(self, owner: str, given: Any) -> Any:
        """What a function returns for typical arguments."""
        call, arguments = self.positional(owner, given)
        point = self.probe.points[:, :1], self.probe.row, NO_RNG
        try:
            if isinstance(call, Vectorized):
                return call(*(each.for_all(*point) for each in arguments))
            return call(*(next(iter(each.for_each(*point, 1))) for each in arguments))
        except Exception as error:
            raise ModelError(f"{owner} raised {type(error).__name__}: {error}") from error

    def function(self, owner: str, given: Any, layout: Layout) -> Function:
        """Bind a function, a `Linear`, or a setting."""
        label = owner if not callable(given) or name_of(given) == "<lambda>" else f"{owner} `{name_of(given)}`"
        function = self._bind(label, given, layout)
        self.checks.append(partial(self._is_unchanged, function, given, layout))
        return function

    def _bind(self, label: str, given: Any, layout: Layout) -> Function:
        if isinstance(given, Linear) and (large := self._large_linear(label, given, layout)):
            return large
        call, arguments = self._as_call(label, given, layout)
        if callable(given) or any(argument.source != CONSTANT for argument in arguments):
            return Function.of(label, call, arguments, layout, self.probe)
        try:
            return Function.constant(label, layout.flatten(call(*(each.value for each in arguments))))
        except Misshapen as error:
            raise ModelError(f"{label} is {error}") from None

    def _is_unchanged(self, function: Function, given: Any, layout: Layout) -> bool:
        """A function's globals and arrays may have changed since, which only tracing it again can tell."""
        if function.route > TRACED:
            return False
        call, arguments = self._as_call(function.label, given, layout)
        if function.record is None:
            return np.array_equal(layout.flatten(call(*(each.value for each in arguments))), function.value[:, 0])
        return not draws_random_numbers(call) and trace(call, arguments, layout)[1] == function.record

    def _as_call(self, owner: str, given: Any, layout: Layout) -> tuple[Callable[..., Any], list[Argument]]:
        if not isinstance(given, Linear):
            return self.positional(owner, given)
        matrix_of, matrix_takes = self.positional(f"the matrix of {owner}", given.matrix)
        offset_of, offset_takes = self.positional(f"the offset of {owner}", given.offset)
        matrix_layout, offset_layout = self._linear_layouts(layout)

        def apply(x: Any, *values: Any) -> Any:
            matrix = matrix_layout.flatten(matrix_of(*values[: len(matrix_takes)]))
            return matrix.reshape(-1, len(x)) @ x + offset_layout.flatten(offset_of(*values[len(matrix_takes) :]))

        return apply, [Argument(UNKNOWN, 0, (self.states,)), *matrix_takes, *offset_takes]

    def _linear_layouts(self, layout: Layout) -> tuple[Layout, Layout]:
        return Layout({"matrix": (layout.size, self.states)}), NamedLayout(layout.shapes, broadcast=True)

    def _large_linear(self, owner: str, linear: Linear, layout: Layout) -> Function | None:
        """Check a `Linear`, and bind it as one matrix product if it is constant and too large to trace."""
        if not self.states:
            raise ModelError(f"{owner} is Linear, which acts on the state, but the model has none; use a function")
        pieces = zip(("matrix", "offset"), self._linear_layouts(layout), strict=True)
        bound = [self.function(f"the {key} of {owner}", getattr(linear, key), each) for key, each in pieces]
        if any(each.arguments or each.random for each in bound):
            return None
        matrix, offset = (each(*self.probe)[:, 0] for each in bound)
        matrix = matrix.reshape(layout.size, -1)
        if np.count_nonzero(matrix) <= _LARGEST_TRACED_MATRIX and matrix.size <= 10 * _LARGEST_TRACED_MATRIX:
            return None
        operator = sparse.csr_array(matrix) if np.count_nonzero(matrix) < matrix.size / 20 else matrix
        product = Vectorized(lambda x: operator @ x + offset[:, None])
        function = Function.of(owner, product, [Argument(UNKNOWN, 0, (self.states,))], layout, self.probe)
        function.matrix = matrix
        return function


def _substitute(setting: Any, values: dict[str, Any]) -> Any:
    if isinstance(setting, str):
        return values[setting]
    if isinstance(setting, dict):
        return {name: _substitute(each, values) for name, each in setting.items()}
    return (
        [_substitute(each, values) for each in setting] if values and isinstance(setting, list | tuple) else setting
    )
