"""What every sampler is handed: functions of a point, counts and a seed."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqbayes.errors import SeqbayesError
from seqbayes.kernels.compiled import Vector
from seqbayes.kernels.random import Random
from seqbayes.tracing.vectorized import Vectorized

Array = NDArray[Any]
Function = Callable[[Any], Any]
Seed = int | np.random.Generator | None


def generator(rng: Seed) -> Random:
    if isinstance(rng, Random):
        return rng
    try:
        entropy = np.random.default_rng(rng).integers(2**63, size=4)
    except (TypeError, ValueError):
        raise SeqbayesError(f"rng must be a seed of 0 or more, or a NumPy Generator, not {rng!r}") from None
    return Random(np.random.SeedSequence(entropy.tolist()))


def check_count(name: str, count: int, least: int) -> None:
    if not isinstance(count, Integral) or count < least:
        raise SeqbayesError(f"{name} must be an integer of at least {least}, not {count!r}")


def values_at(points: Array, function: Function | None) -> Array:
    """The quantity whose mean is wanted, at each point. Without a function it is the point itself."""
    if function is None:
        return points.astype(float)
    values = _call(function, points, "the function")
    _refuse(~np.isfinite(values), points, "the function is not finite")
    return values


def log_density_at(points: Array, function: Function, name: str) -> Vector:
    """One log density for each point, −inf where it is impossible."""
    values = _call(function, points, name)
    if values.ndim != 1:
        raise SeqbayesError(f"{name} must give one number for a point, not shape {values.shape[:-1]}")
    _refuse(~(values < np.inf), points, f"{name} must be finite, or -inf where impossible, but is NaN or +inf")
    return values


def _call(function: Function, points: Array, name: str) -> Array:
    if not callable(function):
        raise SeqbayesError(f"{name} must be a function of a point, not {function!r}")
    # The copies keep the sample safe from a function that writes to its argument or reuses its result.
    if isinstance(function, Vectorized):
        values = _numbers(function.function(points.copy()), name)
        if values.shape[-1:] != points.shape[-1:]:
            raise SeqbayesError(
                f"{name} is declared vectorized, so its result must have the {points.shape[-1]} points on "
                f"the last axis; from shape {points.shape} it gave shape {values.shape}"
            )
        return values
    results = [_numbers(function(point), name) for point in np.moveaxis(points, -1, 0).copy()]
    return np.moveaxis(_numbers(results, name), 0, -1)


def _numbers(result: Any, name: str) -> Array:
    if result is None:
        raise SeqbayesError(f"{name} returned None")
    try:
        return np.array(result, float)
    except (TypeError, ValueError) as error:
        raise SeqbayesError(f"{name} must give numbers, of the same shape at every point: {error}") from None


def _refuse(faulty: Array, points: Array, complaint: str) -> None:
    if faulty.any():
        raise SeqbayesError(f"{complaint} at the point {points[..., np.argwhere(faulty)[0, -1]]}")
