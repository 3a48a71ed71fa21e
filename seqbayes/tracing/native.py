"""Calling a user's `njit` function from compiled code, by address, so that nothing else is compiled anew."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from seqbayes.kernels.compiled import IndexTable, Indices, Matrix, Struct, Vector, call_native, compiled
from seqbayes.kernels.random import Random
from seqbayes.tracing.arguments import CONSTANT, RNG, Argument
from seqbayes.tracing.layout import Layout
from seqbayes.tracing.symbols import ROW, UNKNOWN


class Native(Struct):
    """A C function from one flat vector of arguments to one of results."""

    address: int
    arguments: Vector
    row_loads: IndexTable  # (position in `arguments`, slot)
    point_loads: IndexTable
    returned: Vector
    results: Indices  # where in `returned` each output is

    def __init__(self, function: Any, arguments: list[Argument], layout: Layout, example: Any) -> None:
        """`example` is something that the function returned."""
        loads: dict[str, list[tuple[int, int]]] = {ROW: [], UNKNOWN: []}
        values: list[float] = []
        expressions = []
        for argument in arguments:
            if argument.source == RNG or argument.labels is not None:
                raise TypeError("only numbers can be passed by address")
            if argument.source == CONSTANT:
                given = np.asarray(argument.value)
            else:
                given = np.zeros(argument.shape, int if argument.integer else float)
                loads[argument.source] += enumerate(argument.slots, start=len(values))
            expressions.append(_unpack(len(values), given))
            values += given.astype(float, casting="safe").ravel().tolist()

        parts = [np.asarray(part) for part in (example if isinstance(example, tuple) else [example])]
        starts = np.cumsum([0] + [part.size for part in parts]).tolist()
        positions = [start + np.arange(p.size).reshape(p.shape) for start, p in zip(starts, parts, strict=False)]
        gather = getattr(example, "_make", tuple)  # a named tuple keeps its names
        self.results = layout.flatten(gather(positions) if isinstance(example, tuple) else positions[0])
        self.arguments, self.returned = np.array(values), np.empty(starts[-1])
        self.row_loads, self.point_loads = (np.array(loads[kind]).reshape(-1, 2) for kind in (ROW, UNKNOWN))

        lines = [f"result = function({', '.join(expressions)})"]
        for number, (start, part) in enumerate(zip(starts, parts, strict=False)):
            lines += _pack(f"result[{number}]" if isinstance(example, tuple) else "result", start, part)
        self.entry = _compile(function, tuple(lines), len(values))
        self.address = self.entry.address

    @compiled
    def play(self, points: Matrix, row: Vector, out: Matrix) -> bool:
        """False if the function raised, or returned another shape."""
        for p in range(out.shape[1]):
            for k in range(len(self.row_loads)):
                self.arguments[self.row_loads[k, 0]] = row[self.row_loads[k, 1]]
            for k in range(len(self.point_loads)):
                self.arguments[self.point_loads[k, 0]] = points[self.point_loads[k, 1], p]
            if call_native(self.address, self.arguments, self.returned) != 0:
                return False
            for k in range(len(out)):
                out[k, p] = self.returned[self.results[k]]
        return True


def with_python_errors(function: Any) -> Callable[..., Any]:
    """An `njit` function that is replayed as Python when it fails, so that users see their own traceback."""
    fastest = function

    def call(*arguments: Any) -> Any:
        nonlocal fastest
        try:
            return fastest(*map(_for_numba, arguments))
        except numba.core.errors.NumbaError:
            fastest = function.py_func
        except Exception:
            pass
        return function.py_func(*arguments)

    return call


def _for_numba(argument: Any) -> Any:
    """Numba knows NumPy's own `Generator`, and no subclass of it."""
    return np.random.Generator(argument.bit_generator) if type(argument) is Random else argument


def _unpack(start: int, given: Any) -> str:
    if not given.shape:
        return f"np.{given.dtype.type.__name__.replace('bool', 'bool_')}(flat[{start}])"
    values = f"flat[{start}:{start + given.size}].reshape({given.shape})"
    return values if given.dtype == float else f"{values}.astype(np.dtype('{given.dtype}'))"


def _pack(expression: str, start: int, example: Any) -> list[str]:
    if not example.shape:
        return [f"out[{start}] = {expression}"]
    return [
        f"if np.shape({expression}) != {example.shape}: return 1",
        f"for k, value in enumerate(np.asarray({expression}).flat): out[{start} + k] = value",
    ]


@functools.lru_cache(maxsize=64)
def _compile(function: Any, lines: tuple[str, ...], size: int) -> Any:
    """The source holds nothing of the user's but sizes."""
    source = [
        "def call(flat, out):",
        *(f"    {line}" for line in lines),
        "    return 0",
        "call = numba.njit(call)",
        "def entry(arguments, out):",
        f"    try: return call(numba.carray(arguments, {size}), out)",
        "    except Exception: return 1",
    ]
    namespace = {"function": function, "np": np, "numba": numba}
    exec("\n".join(source), namespace)
    pointer = types.CPointer(types.float64)
    return numba.cfunc(types.int64(pointer, pointer))(namespace["entry"])
