"""Showing a model, its pieces and the methods much as they were written."""

import inspect
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.stats.distributions import rv_frozen

_MOST_SHOWN = 9  # items of an array or a list


class Described:
    """A dataclass that shows itself as a call, without the settings that were left empty."""

    def __init_subclass__(cls) -> None:
        if cls.__repr__ is Described.__repr__:
            cls.__repr__ = Described.__repr__  # type: ignore[method-assign]  # `dataclass` spares only a class's own

    def __repr__(self) -> str:
        names: list[str] = [each.name for each in fields(self)] if is_dataclass(self) else []
        given = {name: getattr(self, name) for name in names}
        return _call(type(self).__name__, **{name: value for name, value in given.items() if not _empty(value)})


def brief(value: Any) -> str:
    """One short line for a prior, a function, an array or any other setting."""
    if isinstance(value, rv_frozen):
        return _call(value.dist.name, *value.args, **value.kwds)
    if isinstance(value, type(stats.multivariate_normal())):
        return _call("multivariate_normal", value.mean, value.cov)
    if type(value).__module__.startswith("scipy.stats") and type(value).__repr__ is object.__repr__:
        return f"<{type(value).__name__}>"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {brief(each)}" for key, each in value.items()) + "}"
    if isinstance(value, np.ndarray | np.number):
        return brief(value.tolist()) if value.size <= _MOST_SHOWN else f"<array of shape {value.shape}>"
    if isinstance(value, list | tuple):
        return "[" + ", ".join([*map(brief, value[:_MOST_SHOWN]), *["…"] * (len(value) > _MOST_SHOWN)]) + "]"
    if callable(value) and hasattr(value, "__name__") and not isinstance(value, np.ufunc):
        names = inspect.signature(getattr(value, "py_func", value)).parameters
        return f"{value.__name__.strip('<>')}({', '.join(names)})"
    return f"{value:.7g}" if isinstance(value, float) else repr(value)


def _call(name: str, /, *arguments: Any, **keywords: Any) -> str:
    return f"{name}({', '.join([*map(brief, arguments), *(f'{k}={brief(v)}' for k, v in keywords.items())])})"


def _empty(value: Any) -> bool:
    return value is None or (isinstance(value, tuple | dict) and not value)
