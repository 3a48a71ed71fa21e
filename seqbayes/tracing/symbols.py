"""Symbolic numbers, which record the arithmetic that a function does with them.

Whatever they cannot represent exactly they refuse, and the function then runs as Python.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np

from seqbayes.kernels.compiled import ufunc_loop
from seqbayes.tracing.recipes import RECIPES, STRUCTURAL, Untraceable

MOST_OPERATIONS = 60_000
MOST_PATHS = 64

UNKNOWN, ROW, WHERE = "unknown", "row", "where"

_COMPARISONS = {np.less, np.less_equal, np.equal, np.not_equal}


_FEWEST_COMBINED = 6  # terms; fewer are as quick one by one


class Combination(tuple[float, ...]):
    """The operation that adds up its operands with these weights: a row of a constant matrix times a vector."""


def _refuse(*_: Any) -> NoReturn:
    raise Untraceable


class Symbol:
    """One number of a computation: an `operation` on `operands`, which are symbols or floats."""

    __slots__ = ("boolean", "graph", "number", "operands", "operation", "varies")
    shape, ndim, size = (), 0, 1

    def __init__(self, graph: "Graph", operation: Any, operands: tuple[Any, ...], varies: bool) -> None:
        self.graph, self.operation, self.operands = graph, operation, operands
        self.varies = varies  # from point to point, rather than only from row to row
        self.number = len(graph.symbols)
        self.boolean = type(operation) is np.ufunc and operation in _COMPARISONS

    def __bool__(self) -> bool:
        return self.graph.decide(self if self.boolean else apply(np.not_equal, self, 0.0))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(isinstance(each, _NUMBERS) for each in operands):
            return apply(ufunc, *operands)
        if ufunc is np.matmul and not options:
            return _as_symbols(_matrix_product(*operands))
        if ufunc in (np.logical_and, np.logical_or) and method == "reduce":  # `any` and `all`
            operands, options["dtype"] = (np.frompyfunc(_true, 1, 1)(_as_objects(operands[0])),), None
        if ufunc.signature or ufunc.nout != 1 or options.get("dtype") not in (None, object):
            raise Untraceable
        if ufunc is np.add and method != "__call__":  # a sum counts booleans, where + would be `or`
            operands = (_each(np.float64)(_as_objects(operands[0])), *operands[1:])
        if "out" in options:
            options["out"] = tuple(_as_objects(out) if is_symbolic(out) else _refuse() for out in options["out"])
        return _as_symbols(getattr(_each(ufunc), method)(*map(_as_objects, operands), **options))

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function is np.where:
            return _as_symbols(np.frompyfunc(_where, 3, 1)(*map(_as_objects, arguments)))
        if function is np.dot and not options and sorted(map(np.ndim, arguments)) == [1, 2]:
            return _as_symbols(_matrix_product(*arguments))
        if function in RECIPES:
            arguments = [_as_symbols(_as_objects(each)) if is_symbolic(each) else each for each in arguments]
            return _as_symbols(RECIPES[function](*arguments, **options))
        if function not in STRUCTURAL:
            arguments = [np.array(each, float) if is_symbolic(each) else each for each in arguments]
        return _as_symbols(np.empty(0).__array_function__(function, (np.ndarray,), arguments, options))

    def __getattr__(self, name: str) -> Any:
        # NumPy computes exp(objects) by calling each object's own `exp`.
        ufunc = vars(np).get(name)
        if isinstance(ufunc, np.ufunc):
            return partial(apply, ufunc, self)
        raise AttributeError(name)

    def astype(self, dtype: Any) -> Any:
        return _number(self) if dtype in FLOATS else _refuse()

    def __round__(self) -> Any:
        return apply(np.rint, self)

    __float__ = __int__ = __index__ = __complex__ = __hash__ = __reduce_ex__ = __repr__ = _refuse


class SymbolArray(np.ndarray):
    """An array of objects on which NumPy's functions record, rather than compare and convert."""

    __array_ufunc__: Any = Symbol.__array_ufunc__
    __array_function__: Any = Symbol.__array_function__

    def astype(self, dtype: Any, *rest: Any, **options: Any) -> Any:
        if dtype in FLOATS:
            return _as_symbols(_each(np.float64)(_as_objects(self)))
        return np.asarray(self).astype(dtype, *rest, **options)


FLOATS = (float, np.float64, "float", "float64")
_NUMBERS = (Symbol, float, int, np.floating, np.integer, np.bool_)


class Graph:
    """The symbols of one function, each distinct computation once, operands before their results."""

    def __init__(self) -> None:
        self.symbols: dict[tuple[Any, ...], Symbol] = {}
        self.budget = math.inf
        self.decisions: dict[int, tuple[Symbol, bool]] = {}

    def leaves(self, kind: str, start: int, shape: tuple[int, ...]) -> Any:
        """Symbols for the unknowns, or the row's values, that begin at `start`."""
        slots = range(start, start + math.prod(shape))
        leaves = [self.record(kind, (slot,), kind == UNKNOWN) for slot in slots]
        return _as_symbols(np.fromiter(leaves, object).reshape(shape)) if shape else leaves[0]

    def record(self, operation: Any, operands: tuple[Any, ...], varies: bool) -> Symbol:
        self.budget -= 1
        if self.budget < 0:
            raise Untraceable
        key = (operation, *map(name_of, operands))
        if (symbol := self.symbols.get(key)) is None:
            symbol = self.symbols[key] = Symbol(self, operation, operands, varies)
        return symbol

    def decide(self, condition: Symbol) -> bool:
        """Which way the path being followed goes at a branch."""
        if len(self.decisions) >= MOST_PATHS:
            raise Untraceable
        return self.decisions.setdefault(condition.number, (condition, True))[1]

    def follow_every_path(self, run: Callable[[], list[Any]]) -> list[Any]:
        """Call `run` once for each way through its branches, and join the results with `where`."""
        paths = 0

        def follow(fixed: dict[int, tuple[Symbol, bool]]) -> list[Any]:
            nonlocal paths
            if (paths := paths + 1) > MOST_PATHS:
                raise Untraceable
            self.decisions = dict(fixed)
            results, taken = run(), list(self.decisions.items())
            for depth in reversed(range(len(fixed), len(taken))):
                number, (condition, _) = taken[depth]
                otherwise = follow(dict(taken[:depth]) | {number: (condition, False)})
                results = [_where(condition, *pair) for pair in zip(results, otherwise, strict=True)]
            return results

        self.budget = MOST_OPERATIONS
        results = follow({})
        self.budget = math.inf
        return results


def name_of(value: Any) -> Any:
    """What tells a symbol or a number from any other in its graph: NaN must equal itself, and −0 not 0."""
    return (value.number,) if type(value) is Symbol else value if abs(value) > 0 else repr(value)


def apply(operation: Any, *operands: Any) -> Any:
    """One elementwise operation on symbols and numbers."""
    graph, varies, all_boolean, converted = None, False, True, []
    for each in operands:
        if type(each) is Symbol:
            graph, varies, all_boolean = each.graph, varies or each.varies, all_boolean and each.boolean
        elif isinstance(each, _NUMBERS):
            all_boolean, each = all_boolean and isinstance(each, bool | np.bool_), float(each)
        elif any(type(other) is Symbol for other in operands):
            raise Untraceable
        converted.append(each)
    if graph is None:
        return operation(*operands)
    if all_boolean:
        operation = _ON_BOOLEANS.get(operation) or _refuse()
    if operation in _REWRITES and (rewritten := _REWRITES[operation](*converted)) is not None:
        return rewritten
    if operation not in _COMPARISONS and not (len(operands) <= 3 and ufunc_loop(operation)):
        raise Untraceable
    return graph.record(operation, tuple(converted), varies)


def is_symbolic(value: Any) -> bool:
    """Whether this is, or holds, a symbol or an array of objects."""
    if isinstance(value, list | tuple):
        return any(map(is_symbolic, value))
    return value.dtype == object if isinstance(value, np.ndarray) else type(value) is Symbol


def _as_objects(value: Any) -> Any:
    return np.asarray(value, object)


def _as_symbols(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(SymbolArray) if value.ndim else value.item()
    return type(value)(map(_as_symbols, value)) if isinstance(value, list | tuple) else value


def _each(operation: Any) -> np.ufunc:
    count, identity = getattr(operation, "nin", 1), getattr(operation, "identity", None)
    return np.frompyfunc(partial(apply, operation), count, 1, identity=identity)


def _matrix_product(left: Any, right: Any) -> Any:
    matrix, vector = (right.T, left) if isinstance(right, np.ndarray) and right.ndim == 2 else (left, right)
    constant = type(matrix) is np.ndarray and matrix.dtype == float and matrix.ndim == 2 and matrix.size
    if not (constant and np.shape(vector) == matrix.shape[1:] and all(type(each) is Symbol for each in vector)):
        return np.matmul(_as_objects(left), _as_objects(right))
    vector = np.array([_number(each) for each in vector], object)
    may_overflow = np.array([each.operation is not UNKNOWN for each in vector])  # then zero times it is not zero

    def combine(weights: Any) -> Any:
        kept = (weights != 0) | may_overflow
        weights, terms = weights[kept].tolist(), vector[kept].tolist()
        if len(terms) < _FEWEST_COMBINED:
            return sum((weight * term for weight, term in zip(weights, terms, strict=True)), 0.0)
        terms[0].graph.budget -= len(terms) / 8
        return terms[0].graph.record(Combination(weights), tuple(terms), any(term.varies for term in terms))

    return np.fromiter(map(combine, matrix), object)


def _where(condition: Any, yes: Any, no: Any) -> Any:
    if type(condition) is not Symbol:
        return yes if condition else no
    truths = [getattr(each, "boolean", isinstance(each, bool | np.bool_)) for each in (yes, no)]
    yes, no = (each if type(each) is Symbol else float(each) for each in (yes, no))
    if yes is no or (type(yes) is type(no) is float and yes == no):
        chosen = yes
    else:
        varies = any(type(each) is Symbol and each.varies for each in (condition, yes, no))
        chosen = condition.graph.record(WHERE, (condition, yes, no), varies)
    return _true(chosen) if all(truths) else chosen


def _true(value: Any) -> Any:
    return value if getattr(value, "boolean", False) else apply(np.not_equal, value, 0.0)


def _number(value: Any) -> Any:
    return value.graph.record(np.absolute, (value,), value.varies) if value.boolean else value


def _is(value: Any, constant: float) -> bool:
    return type(value) is float and value == constant


def _product(a: Any, b: Any) -> Any:
    symbol, other = (a, b) if type(a) is Symbol else (b, a)
    if _is(other, 1):
        return _number(symbol)
    return 0.0 if _is(other, 0) and symbol.operation is UNKNOWN else None  # an unknown is never infinite or NaN


# Operations in terms of fewer or cheaper ones; `None` leaves the operation as it is.
_REWRITES: dict[Any, Callable[..., Any]] = {
    np.add: lambda a, b: _number(b) if _is(a, 0) else _number(a) if _is(b, 0) else None,
    np.multiply: _product,
    np.divide: lambda a, b: _number(a) * (1 / b) if type(b) is float and b in (2, -2, 4) else None,  # exactly
    np.power: lambda a, b: _number(a) * a if _is(b, 2) else _number(a) if _is(b, 1) else None,
    np.square: lambda a: a * a,
    np.positive: lambda a: a,
    np.conjugate: lambda a: a,
    np.float64: _number,
    np.degrees: lambda a: a * (180 / np.pi),
    np.rad2deg: lambda a: a * (180 / np.pi),
    np.radians: lambda a: a * (np.pi / 180),
    np.deg2rad: lambda a: a * (np.pi / 180),
    np.greater: lambda a, b: apply(np.less, b, a),
    np.greater_equal: lambda a, b: apply(np.less_equal, b, a),
    np.isnan: lambda a: a != a,
    np.isinf: lambda a: abs(a) == np.inf,
    np.isfinite: lambda a: abs(a) < np.inf,
    np.logical_not: lambda a: a == 0.0,
    np.logical_and: lambda a, b: _where(a, _true(b), False),
    np.logical_or: lambda a, b: _where(a, True, _true(b)),
}

# Between NumPy's booleans, arithmetic is logic. A sum is refused, since in an array of floats it would count.
_ON_BOOLEANS: dict[Any, Any] = {
    **{same: same for same in (np.logical_and, np.logical_or, np.logical_not, np.float64, *_COMPARISONS)},
    **dict.fromkeys((np.bitwise_and, np.multiply, np.minimum), np.logical_and),
    **dict.fromkeys((np.bitwise_or, np.maximum), np.logical_or),
    np.invert: np.logical_not,
    np.bitwise_xor: np.not_equal,
}


def _operator(ufunc: np.ufunc, reflected: bool) -> Callable[..., Any]:
    def operate(*operands: Any) -> Any:
        operands = operands[::-1] if reflected else operands
        direct = isinstance(operands[0], _NUMBERS) and isinstance(operands[-1], _NUMBERS)
        return apply(ufunc, *operands) if direct else ufunc(*operands)

    return operate


for _name, _ufunc in {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
    "floor": np.floor, "ceil": np.ceil,
}.items():  # fmt: skip
    setattr(Symbol, f"__{_name}__", _operator(_ufunc, reflected=False))
    setattr(Symbol, f"__r{_name}__", _operator(_ufunc, reflected=True))
