"""NumPy's array functions, for symbols: those that work as they are, and others in terms of simpler ones.

A call that a recipe has no arguments for fails, and the function that made it then runs as Python.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

# These do to an array of objects just what they do to floats. Others, such as `nansum`, quietly do something else.
STRUCTURAL = {
    getattr(np, name)
    for name in (
        "all", "amax", "amin", "any", "append", "array_split", "atleast_1d", "atleast_2d", "average", "block",
        "broadcast_arrays", "broadcast_to", "column_stack", "concatenate", "copy", "cross", "cumprod", "cumsum",
        "delete", "diag", "diagonal", "diff", "dot", "einsum", "empty_like", "expand_dims", "flip", "full_like",
        "hstack", "inner", "insert", "kron", "max", "mean", "min", "moveaxis", "ndim", "ones_like", "outer",
        "polyval", "prod", "ravel", "repeat", "reshape", "roll", "shape", "size", "split", "squeeze", "stack",
        "sum", "swapaxes", "take", "tensordot", "tile", "trace", "transpose", "trapezoid", "tril", "triu",
        "vstack", "zeros_like",
    )
}  # fmt: skip

_LARGEST_SYSTEM = 8  # beyond which LAPACK, point by point, is as fast


class Untraceable(BaseException):
    """Not an `Exception`, so that a function's own handlers let it pass."""


def _clip(a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    a = a if a_min is None else np.maximum(a, a_min)
    return a if a_max is None else np.minimum(a, a_max)


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    if not np.all(np.diff(np.array(xp, float)) > 0):
        raise Untraceable
    result = fp[0]
    for k in range(len(xp) - 1):
        slope = (fp[k + 1] - fp[k]) / (xp[k + 1] - xp[k])
        result = np.where(x < xp[k], result, slope * (x - xp[k]) + fp[k])
    return np.where(x >= xp[-1], fp[-1], result)


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def _round(a: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


def _norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    if ord is None or (ord == 2 and x.ndim == 1):
        return np.sqrt(np.sum(1.0 * x * x, axis))
    if x.ndim != 1 or ord not in (1, np.inf):
        raise Untraceable
    return np.sum(abs(x), axis) if ord == 1 else np.max(abs(x), axis)


def _variance(a: Any, *, ddof: int = 0) -> Any:
    return np.sum((a - np.mean(a)) ** 2) / (np.size(a) - ddof)


def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0.0) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise Untraceable
    positions = np.pad(np.arange(1, array.size + 1).reshape(array.shape), pad_width, mode)  # type: ignore[call-overload]
    return np.concatenate([[1.0 * constant_values], array.ravel()])[positions]


def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    longer, shorter = (a, v) if len(a) >= len(v) else (v, a)
    extra = len(shorter) - 1
    paddings: dict[str, Any] = {"full": extra, "same": (extra - extra // 2, extra // 2), "valid": 0}
    padded = np.pad(longer, paddings[mode])
    return sum(weight * padded[extra - k : len(padded) - k] for k, weight in enumerate(shorter))


def _solve(a: Any, b: Any) -> Any:
    """Gauss-Jordan elimination, with the pivots chosen point by point."""
    size = len(a)
    if np.shape(a) != (size, size) or np.ndim(b) > 2 or size > _LARGEST_SYSTEM:
        raise Untraceable
    rows = list(np.column_stack([a, b]))
    for k in range(size):
        for i in range(k + 1, size):
            larger = abs(rows[i][k]) > abs(rows[k][k])
            rows[k], rows[i] = np.where(larger, rows[i], rows[k]), np.where(larger, rows[k], rows[i])
        pivot = rows[k] / rows[k][k]
        rows = [pivot if i == k else row - row[k] * pivot for i, row in enumerate(rows)]
    return np.stack(rows)[:, size:].reshape(np.shape(b))


RECIPES: dict[Any, Callable[..., Any]] = {
    np.clip: _clip,
    np.convolve: _convolve,
    np.interp: _interp,
    np.linalg.inv: lambda a: _solve(a, np.eye(len(a))),
    np.linalg.norm: _norm,
    np.linalg.solve: _solve,
    np.pad: _pad,
    np.round: _round,
    np.select: _select,
    np.sinc: lambda x: np.where(x == 0, 1.0, np.sin(np.pi * x) / (np.pi * x)),
    np.std: lambda a, **options: np.sqrt(_variance(a, **options)),
    np.var: _variance,
}
