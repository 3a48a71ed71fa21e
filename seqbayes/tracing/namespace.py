"""What a function refers to besides its arguments: its globals, its closure and the helpers that it calls."""

import math
import random
import sys
from collections.abc import Callable
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import scipy
from numba.extending import is_jitted
from scipy import special, stats
from scipy.stats.distributions import rv_frozen

from seqbayes.tracing.densities import FAMILIES, Family, frozen_for_symbols
from seqbayes.tracing.symbols import FLOATS, Symbol, SymbolArray, Untraceable, apply, is_symbolic

_LIBRARIES = {"numpy", "scipy", "pandas", "xarray", "numba", *sys.stdlib_module_names}
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def draws_random_numbers(function: Any, seen: set[int] | None = None) -> bool:
    """Whether a function can reach a source of randomness other than its arguments.

    Trial calls would miss a function that jumps only once in a hundred.
    """
    seen = set() if seen is None else seen
    if id(function) in seen:
        return False
    seen.add(id(function))
    function = _unwrapped(function)
    if isinstance(getattr(function, "__self__", function), _GENERATORS):
        return True
    if isinstance(function, partial):
        reachable = [function.func, *function.args, *function.keywords.values()]
    elif isinstance(function, MethodType):
        reachable = [function.__func__, function.__self__]
    elif not _is_users(function):
        return False
    elif isinstance(function, FunctionType):
        names = _names(function.__code__)
        if names & {"random", "rvs", "default_rng"}:
            return True
        reachable = [*_globals(function).values(), *map(_content, function.__closure__ or ())]
        reachable += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    else:
        reachable = [type(function).__call__, *getattr(function, "__dict__", {}).values()]
    return any(draws_random_numbers(each, seen) for each in reachable)


def accepting_symbols(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """A copy of a function in which `math.sin(x)` and `np.zeros(n)[0] = x` work on symbols too."""
    copies = {} if copies is None else copies
    value = _unwrapped(value)
    if id(value) in _STAND_INS or id(value) in copies:
        return _STAND_INS.get(id(value)) or copies[id(value)]
    if isinstance(value, rv_frozen):
        return frozen_for_symbols(value)
    if isinstance(value, MethodType):
        return MethodType(accepting_symbols(value.__func__, copies), value.__self__)
    if isinstance(value, partial):
        return partial(accepting_symbols(value.func, copies), *value.args, **value.keywords)
    # A function with handlers may rely on `math` raising where NumPy gives NaN.
    if not (isinstance(value, FunctionType) and _is_users(value)) or value.__code__.co_exceptiontable:
        return value
    cells = tuple(CellType() for _ in value.__closure__ or ())
    copy = copies[id(value)] = FunctionType(
        value.__code__, dict(_BUILTINS), value.__name__, value.__defaults__, cells
    )
    copy.__kwdefaults__ = value.__kwdefaults__
    copy.__globals__.update({name: accepting_symbols(each, copies) for name, each in _globals(value).items()})
    for cell, original in zip(cells, value.__closure__ or (), strict=True):
        cell.cell_contents = accepting_symbols(_content(original), copies)
    return copy


def _unwrapped(value: Any) -> Any:
    return value.py_func if is_jitted(value) else value


def _is_users(value: Any) -> bool:
    owner = value if isinstance(value, FunctionType) else type(value)
    return (owner.__module__ or "").partition(".")[0] not in _LIBRARIES


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _globals(function: FunctionType) -> dict[str, Any]:
    return {name: function.__globals__[name] for name in function.__globals__.keys() & _names(function.__code__)}


def _content(cell: CellType) -> Any:
    return None if cell == CellType() else cell.cell_contents


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._module, name)
        return _STAND_INS.get(id(member), member)


def _scalar_function(original: Callable[..., Any], ufunc: np.ufunc) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        recordable = len(arguments) == ufunc.nin and is_symbolic(arguments)
        return apply(ufunc, *arguments) if recordable else original(*arguments)

    return call


def _blank_array(original: Callable[..., Any]) -> Callable[..., Any]:
    def create(*arguments: Any, **options: Any) -> Any:
        array = original(*arguments, **options)
        return array.astype(object).view(SymbolArray) if array.dtype == np.float64 else array

    return create


def _converted_array(original: Callable[..., Any]) -> Callable[..., Any]:
    def create(values: Any, dtype: Any = None, **options: Any) -> Any:
        if not is_symbolic(values):
            return original(values, dtype, **options)
        if dtype is not None and dtype not in FLOATS:
            raise Untraceable
        array = original(values, object, **options).view(SymbolArray)
        return array if dtype is None or isinstance(values, SymbolArray) else array.astype(dtype)

    return create


def _type_test(original: Callable[..., bool]) -> Callable[..., bool]:
    def test(value: Any, *kinds: Any) -> bool:
        if type(value) is Symbol:  # it may stand for a float, a whole number or a truth
            raise Untraceable
        return original(value, *kinds)

    return test


class _ConvertsToFloat(type):
    """Stands in for `float`: as a conversion, as a `dtype` and in `isinstance`."""

    dtype = np.dtype(float)

    def __call__(cls, value: Any = 0.0) -> Any:
        return value.astype(float) if type(value) is Symbol else float(value)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, float)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is float

    __hash__ = type.__hash__


_BUILTINS = {"isinstance": _type_test(isinstance), "float": _ConvertsToFloat("float", (), {})}

_SAME_IN_NUMPY = (
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "hypot", "sqrt", "pow", "exp",
    "expm1", "log", "log1p", "log2", "log10", "fabs", "fmod", "copysign", "degrees", "radians", "isnan",
)  # fmt: skip
_UFUNCS = {name: getattr(np, name) for name in _SAME_IN_NUMPY}
_UFUNCS |= {"erf": special.erf, "erfc": special.erfc, "lgamma": special.gammaln}

_STAND_INS: dict[int, Any] = {
    **{id(module): _Module(module) for module in (math, np, scipy, stats)},
    **{id(family): Family(family) for family in FAMILIES},
    id(np.isscalar): lambda value: type(value) is Symbol or np.isscalar(value),
    **{id(vars(math)[name]): _scalar_function(vars(math)[name], ufunc) for name, ufunc in _UFUNCS.items()},
    **{id(create): _blank_array(create) for create in (np.zeros, np.ones, np.eye, np.identity)},
    id(np.empty): _blank_array(np.zeros),
    **{id(create): _converted_array(create) for create in (np.array, np.asarray)},
}
