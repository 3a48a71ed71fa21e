"""The exponential, the logarithm and the angle, in arithmetic that vectorises.

NumPy's own are vectorised only for AVX-512, and elsewhere took half of a particle filter's time. These are within
a few units of the last place. Each `_of_ordinary` function holds on a stated range, and each `_each` everywhere.
"""

import math

import numpy as np

from seqbayes.kernels.compiled import Vector, inlined, simd

LARGEST_EXPONENT = 700.0
TINY = float(np.finfo(float).tiny)

_LOG_TWO = math.log(2)
_LOG_TWO_HEAD, _LOG_TWO_TAIL = 0.693147180369123816490, 1.90821492927058770002e-10  # the head has 32 bits
_ROUNDER = 1.5 * 2.0**52  # added to a number, it leaves the nearest integer in the last bits
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_TAN_EIGHTH, _TAN_SIXTEENTH, _TAN_THREE_SIXTEENTHS = (math.tan(math.pi * k / 16) for k in (2, 1, 3))

# Taylor coefficients, in pairs from the highest power down.
_EXP = np.array([1 / math.factorial(k) for k in range(13, 1, -1)]).reshape(-1, 2)
_ATANH = np.array([1 / k for k in range(21, 1, -2)]).reshape(-1, 2)
_ATAN = np.array([(-1) ** (k // 2) / k for k in range(21, 1, -2)]).reshape(-1, 2)


@inlined
def _polynomial(pairs: np.ndarray, x: float) -> float:
    """Horner's rule in x², which halves the chain of dependent steps."""
    result = 0.0
    for k in range(len(pairs)):
        result = result * (x * x) + (pairs[k, 0] * x + pairs[k, 1])
    return result


@inlined
def exp_of_ordinary(x: float) -> float:
    """For |x| up to `LARGEST_EXPONENT`: eˣ = 2ᵏeʳ, with |r| ≤ ½ log 2."""
    rounded = x * (1 / _LOG_TWO) + _ROUNDER
    k = rounded - _ROUNDER
    r = (x - k * _LOG_TWO_HEAD) - k * _LOG_TWO_TAIL
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return (1 + (r + r * r * _polynomial(_EXP, r))) * power


@inlined
def log_of_ordinary(x: float) -> float:
    """For finite x from `TINY` up: x = 2ᵏm with m near one, and log m = 2 artanh((m − 1)/(m + 1))."""
    bits = np.float64(x).view(np.int64)
    whole = (bits - _ROOT_HALF_BITS) >> 52
    m = np.int64(bits - (whole << 52)).view(np.float64)
    k, s = np.int64(whole + _ROUNDER_BITS).view(np.float64) - _ROUNDER, (m - 1) / (m + 1)
    return k * _LOG_TWO_HEAD + (2 * s + (2 * s * s * s * _polynomial(_ATANH, s * s) + k * _LOG_TWO_TAIL))


@inlined
def _angle_of_ordinary(y: float, x: float) -> float:
    """Fold the point into the first octant, and turn it back by the nearest multiple of π/8."""
    steep = abs(y) > abs(x)
    long, short = (abs(y), abs(x)) if steep else (abs(x), abs(y))
    far, middling = short > _TAN_THREE_SIXTEENTHS * long, short > _TAN_SIXTEENTH * long
    slope = 1.0 if far else _TAN_EIGHTH if middling else 0.0
    turn = math.pi / 4 if far else math.pi / 8 if middling else 0.0
    t = (short - slope * long) / (long + slope * short)
    angle = turn + (t + t * t * t * _polynomial(_ATAN, t * t))
    angle = math.pi / 2 - angle if steep else angle
    return math.copysign(math.pi - angle if x < 0 else angle, y)


@simd
def exp_each(values: Vector, out: Vector, size: int) -> None:
    extremes = 0
    for p in range(size):
        out[p] = exp_of_ordinary(values[p])
        extremes += not abs(values[p]) <= LARGEST_EXPONENT
    for p in range(size if extremes else 0):
        if not abs(values[p]) <= LARGEST_EXPONENT:
            out[p] = math.exp(values[p])


@simd
def log_each(values: Vector, out: Vector, size: int) -> None:
    extremes = 0
    for p in range(size):
        out[p] = log_of_ordinary(values[p])
        extremes += not ((values[p] >= TINY) & (values[p] < np.inf))
    for p in range(size if extremes else 0):
        if not TINY <= values[p] < np.inf:
            out[p] = math.log(values[p])


@simd
def arctan2_each(y: Vector, x: Vector, out: Vector, size: int) -> None:
    extremes = 0
    for p in range(size):
        out[p] = _angle_of_ordinary(y[p], x[p])
        extremes += _is_extreme(abs(y[p]) + abs(x[p]))
    for p in range(size if extremes else 0):
        if _is_extreme(abs(y[p]) + abs(x[p])):
            out[p] = math.atan2(y[p], x[p])


@simd
def hypot_each(a: Vector, b: Vector, out: Vector, size: int) -> None:
    """Pythagoras as it stands is ten times faster than `hypot`, and as good unless a square overflows."""
    extremes = 0
    for p in range(size):
        out[p] = math.sqrt(a[p] * a[p] + b[p] * b[p])
        extremes += _is_extreme(out[p])
    for p in range(size if extremes else 0):
        if _is_extreme(out[p]):
            out[p] = math.hypot(a[p], b[p])


@inlined
def _is_extreme(length: float) -> bool:
    return not ((length > 1e-150) & (length < 1e150))
